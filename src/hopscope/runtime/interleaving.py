"""Execute the samples of several runs in one pool, so that the prefix cache computes each image and question once.

One run after another would find its prefixes evicted as soon as the data set is larger than the cache, on the local
engine and on a server alike. No thread is added for a run: a function that reaches its samples calls the next function
from there, and the last one executes the samples of all. So Ctrl-C closes every open run.
"""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any, TypeVar

import dspy

from hopscope.backends.concurrency import copy_worker_context, parallel_map_unordered
from hopscope.runtime.progress import track_progress
from hopscope.runtime.worker_protocol import WorkItem
from hopscope.user_code import has_sibling_imports

Result = TypeVar("Result")
SortKey = tuple[Any, ...]

_MAX_OPEN_RUNS = 32  # each one keeps its rows, its files and some stack frames


@dataclass(eq=False)
class SampleJob:
    """The unfinished samples of one run.

    Attributes:
        function: Runs one item.
        items: The work items, in order of execution.
        sort_keys: One for each item. Items of other jobs with an equal key are executed next to it.
        record_result: Receives each result of `function`, on the calling thread.
        error: The exception that stopped this job.
    """

    function: Callable[[WorkItem], Any]
    items: Sequence[WorkItem]
    sort_keys: Sequence[SortKey]
    record_result: Callable[[Any], None]
    error: Exception | None = None
    context: Context = field(default_factory=copy_worker_context)
    thread_count: int = field(default_factory=lambda: dspy.settings.num_threads)


class _RunGroup:
    """The functions that have not started yet, and the jobs of those that have."""

    def __init__(self, functions: Sequence[Callable[[], Any]]) -> None:
        self.results: dict[int, Any] = {}
        self.errors: dict[int, Exception] = {}
        self.jobs: list[SampleJob] = []
        self._pending_functions = deque(enumerate(functions))
        self._context = copy_context()

    def call_pending_functions(self) -> None:
        while self._pending_functions:
            index, function = self._pending_functions.popleft()
            context = self._context.copy()
            context.run(_current_group.set, self)
            try:
                self.results[index] = context.run(function)
            except Exception as error:
                self.errors[index] = error


_current_group: ContextVar[_RunGroup | None] = ContextVar("run_group", default=None)


def run_interleaved(functions: Sequence[Callable[[], Result]]) -> list[Result]:
    """Call functions that each make a run, such as `evaluate`, and execute their samples question by question.

    A run on Ray is not interleaved. Nor is one whose user file imports other files of its directory, because loading
    the next user file changes what such an import finds.

    Args:
        functions: They start in order, on this thread. Give them the same data and back end.

    Returns:
        The result of each function.

    Raises:
        Exception: The error of the first function that raised, once the others have finished.
    """
    results = []
    errors = []
    for start in range(0, len(functions), _MAX_OPEN_RUNS):
        group = _RunGroup(functions[start : start + _MAX_OPEN_RUNS])
        group.call_pending_functions()
        results += [group.results[index] for index in sorted(group.results)]
        errors += [group.errors[index] for index in sorted(group.errors)]
    if errors:
        raise errors[0]
    return results


def join_run_group(job: SampleJob) -> bool:
    """Execute `job` together with the other runs of the enclosing `run_interleaved`.

    Args:
        job: Its items must be able to run on threads of this process.

    Returns:
        Whether it was executed. If not, the caller must execute it.
    """
    group = _current_group.get()
    if group is None or not job.items or has_sibling_imports():
        return False
    # A later run of this function, or a run inside its program, is executed alone.
    _current_group.set(None)
    job.context.run(_current_group.set, None)
    group.jobs.append(job)
    group.call_pending_functions()
    if group.jobs:
        jobs = group.jobs
        group.jobs = []
        _execute_jobs(jobs)
    if job.error:
        raise job.error
    return True


def _execute_jobs(jobs: Sequence[SampleJob]) -> None:
    tasks = [(key, job, item) for job in jobs for key, item in zip(job.sort_keys, job.items, strict=True)]
    tasks.sort(key=lambda task: task[0])

    def run_task(task: tuple[SortKey, SampleJob, WorkItem]) -> tuple[SampleJob, Any]:
        _, job, item = task
        try:
            return job, None if job.error else job.context.copy().run(job.function, item)
        except Exception as error:
            job.error = job.error or error
            return job, None

    try:
        thread_count = min(job.thread_count for job in jobs)
        with dspy.context(num_threads=thread_count), closing(parallel_map_unordered(run_task, tasks)) as results:
            for job, result in track_progress(results, "Questions", len(tasks)):
                if result is not None:
                    _record_result(job, result)
    except Exception as error:  # such as `StoppedError`, after which no job is complete
        for job in jobs:
            job.error = job.error or error


def _record_result(job: SampleJob, result: Any) -> None:
    try:
        job.context.copy().run(job.record_result, result)
    except Exception as error:
        job.error = job.error or error
