"""Execute a grid of programs, back ends and data sets, and compare its runs. Both `run` and `sweep` do so here."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, cast

import dspy

from hopscope.backends.concurrency import parallel_map
from hopscope.backends.models import clear_server_capabilities, keep_server_engines, unload_models
from hopscope.config import Config
from hopscope.core.records import EvaluationSummary
from hopscope.errors import CostLimitError, HopscopeError, RunDirectoryError, ServerDownError, format_error
from hopscope.eval.comparison import ScoredRun, compare_scored_runs
from hopscope.eval.evaluation import evaluate
from hopscope.eval.suite.naming import RunKey
from hopscope.runtime.interleaving import run_interleaved
from hopscope.runtime.program_io import Program, load_program
from hopscope.runtime.session import describe_model
from hopscope.tasks.dataset import Dataset

logger = logging.getLogger(__name__)


@dataclass
class GridRun:
    """One run of a grid.

    Attributes:
        options: The other arguments of `evaluate`.
        state: A saved program that is loaded into `program`.
        summary: The result, once the run has finished.
        error: Why the run stopped before that.
    """

    key: RunKey
    directory: Path
    dataset: Dataset
    program: Program
    config: Config
    options: Mapping[str, Any]
    state: str | None = None
    summary: EvaluationSummary | None = None
    error: str | None = None


def execute_grid(runs: Sequence[GridRun], isolate_errors: bool = False) -> None:
    """Evaluate each run, and set its `summary` or `error`.

    The runs of one back end are interleaved, so that they share its prefix cache and it never idles between them. A
    server is probed once. A local model is loaded once, and unloaded when no later back end names it.

    Args:
        runs: The runs, ordered by back end and then by data set.
        isolate_errors: Whether a failure of a program or back end stops only its own runs, instead of being raised.
    """
    backends = [list(backend_runs) for _, backend_runs in groupby(runs, key=lambda run: run.key.backend)]
    _probe_servers([backend_runs[0].config for backend_runs in backends])
    for index, backend_runs in enumerate(backends):
        with keep_server_engines():
            run_interleaved([partial(_evaluate_run, run, backend_runs, isolate_errors) for run in backend_runs])
        later_configs = [later_runs[0].config for later_runs in backends[index + 1 :]]
        if later_configs:
            unload_models(keep=[model for config in later_configs for model in config.get_models().values()])


def compute_change(baseline: ScoredRun, run: ScoredRun, by: Iterable[str], comparison_count: int) -> dict[str, Any]:
    """Return the result of `compare_scored_runs` without its lists of questions."""
    comparison = compare_scored_runs(baseline, run, by, comparison_count)
    return {key: value for key, value in comparison.items() if key not in ("fixed_questions", "broken_questions")}


def _probe_servers(configs: Sequence[Config]) -> None:
    """Probe the servers concurrently, since each probe is a series of round trips. The runs report any error."""
    clear_server_capabilities()
    # One model for each URL, since a server may have to swap its models.
    configs_by_url = {config.vlm.url: config for config in reversed(configs) if config.vlm.url and not config.ray}

    def probe_server(config: Config) -> None:
        with suppress(HopscopeError):
            describe_model(config.vlm, config.engine)

    if len(configs_by_url) > 1:
        with dspy.context(num_threads=len(configs_by_url)):
            parallel_map(probe_server, list(configs_by_url.values()))


def _evaluate_run(run: GridRun, backend_runs: Sequence[GridRun], isolate_errors: bool) -> None:
    if run.error:
        return
    try:
        # Each run loads the program again, so that a user's file has its own imports.
        program = load_program(run.program, run.state) if run.state else run.program
        summary = evaluate(run.dataset, out=run.directory, program=program, config=run.config, **run.options)
        run.summary = cast(EvaluationSummary, dict(summary))  # without its rows
    except HopscopeError as error:
        if not isolate_errors or isinstance(error, RunDirectoryError | CostLimitError):
            raise
        logger.warning("%s stopped: %s", run.key, error)
        # The later runs on a server that is down would each wait for all of its retries.
        for stopped_run in backend_runs if isinstance(error, ServerDownError) else [run]:
            stopped_run.error = None if stopped_run.summary else format_error(error)
        return
    run.error = None  # another run may have found the server down after this one's last request
