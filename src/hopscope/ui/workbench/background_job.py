"""Run one stoppable job at a time on a background thread."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from hopscope.backends.concurrency import STOP_EVENT
from hopscope.errors import InputError, format_error
from hopscope.tuning.records import TuningProgress

logger = logging.getLogger(__name__)
JobKind = Literal["trial", "holdout", "diagnosis", "optimization"]
JobStatus = Literal["running", "finished", "stopped", "failed"]
_STOP_TIMEOUT_SECONDS = 1


@dataclass
class Job:
    """The state of one job, which its function updates.

    Attributes:
        kind: What it is doing. An optimization becomes a trial when it runs the tuned program.
        trial: The trial that it works on, if any.
        error: The message of the exception that made it fail.
        stages: The optimizer's stages so far, and `progress` its latest report.
    """

    kind: JobKind
    trial: str | None = None
    status: JobStatus = "running"
    error: str | None = None
    stages: list[str] = field(default_factory=list)
    progress: TuningProgress | None = None

    def record_progress(self, progress: TuningProgress) -> None:
        """Store a report of `optimize`."""
        if progress["stage"] not in self.stages[-1:]:
            self.stages.append(progress["stage"])
        self.progress = progress


class JobRunner:
    """Starts and stops the workbench's jobs.

    Attributes:
        job: The running job, or else the last one.
        job_count: The number of jobs that were started.
        start_lock: Held from the check that no job is running until the next one has started.
    """

    def __init__(self) -> None:
        self.job: Job | None = None
        self.job_count = 0
        self.start_lock = threading.RLock()
        self._thread = threading.Thread()
        self._stop_event = threading.Event()

    def require_idle(self) -> None:
        """Raise `InputError` if a job is running."""
        if self.job and self.job.status == "running":
            raise InputError(f"a job is in progress ({self.job.kind}); stop it first, or wait until it finishes")

    def start(self, job: Job, function: Callable[[], None]) -> None:
        """Call `function` on a new thread, and record its outcome in `job`."""
        with self.start_lock:
            self.require_idle()
            self.job = job
            self.job_count += 1
            self._stop_event = threading.Event()
            self._thread = threading.Thread(
                target=_run_job, args=(job, function, self._stop_event), name="hopscope-workbench", daemon=True
            )
            self._thread.start()

    def stop(self) -> None:
        """Stop the running job. A thread that is blocked in a call is abandoned, and ends when that call returns."""
        with self.start_lock:
            if self.job and self.job.status == "running":
                self._stop_event.set()
                self._thread.join(_STOP_TIMEOUT_SECONDS)
                if self._thread.is_alive():
                    self.job.status = "stopped"


def _run_job(job: Job, function: Callable[[], None], stop_event: threading.Event) -> None:
    STOP_EVENT.set(stop_event)
    try:
        function()
    except (Exception, SystemExit) as error:
        if stop_event.is_set():  # DSPy wraps a `StoppedError` in other types
            job.status = "stopped"
        else:
            job.error = format_error(error)
            job.status = "failed"
            logger.warning("the %s failed: %s", job.kind, job.error)
    else:
        job.status = "finished"
