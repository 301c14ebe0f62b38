"""The `run_suite` function: execute one invocation of a suite, apply its gates, and write its result files."""

import logging
from collections.abc import Callable
from pathlib import Path

from hopscope.backends.response_scope import use_response_scope
from hopscope.data.files import format_json
from hopscope.data.output_files import validate_output_path, write_output
from hopscope.errors import RunDirectoryError
from hopscope.eval.suite.analyses import execute_analyses
from hopscope.eval.suite.formats import render_junit, render_markdown
from hopscope.eval.suite.gates import apply_gates
from hopscope.eval.suite.grid import GridRun, execute_grid
from hopscope.eval.suite.history import HISTORY_NAME, History, Invocation
from hopscope.eval.suite.loading import Suite
from hopscope.eval.suite.records import SuiteAnalysis, SuiteResult
from hopscope.eval.suite.results import InvocationResults
from hopscope.runtime.run_directory import lock_directory

logger = logging.getLogger(__name__)
_RENDERERS: dict[str, Callable[[SuiteResult], str]] = {
    "suite.json": format_json,
    "summary.md": render_markdown,
    "junit.xml": render_junit,
}


@use_response_scope()
def run_suite(file: str | Path, *, out: str | Path, resume: bool | None = None) -> SuiteResult:
    """Run each program of a suite on each of its data sets and back ends, and apply its gates.

    Args:
        file: The suite's TOML file.
        out: The directory for the history, each invocation's runs, and the latest `suite.json`, `summary.md` and
            `junit.xml`.
        resume: Whether to continue the latest invocation if it is unfinished. By default it is continued if it started
            in the last 12 hours. A finished invocation is never continued.

    Returns:
        The runs, the gates, and whether all `passed`. A failed gate or a stopped run raises no exception.

    Raises:
        InputError: If the suite is invalid, or `out` is locked or holds files that hopscope did not write.
        CostLimitError: If the cost limit is reached. The invocation can be resumed.
    """
    directory = Path(out)
    if (directory / HISTORY_NAME).exists():  # CI must not publish earlier results, even if the suite is now invalid
        with lock_directory(directory):
            _delete_result_files(directory)
    suite = Suite(Path(file))
    with lock_directory(directory):
        history = History(directory)
        _delete_result_files(directory)
        invocation, runs, analyses = _execute_invocation(suite, history, resume)
        results = InvocationResults(suite, runs)
        gates = apply_gates(results, history)
        result = SuiteResult(
            suite=suite.file.path.name,
            invocation=invocation.number,
            started_at=invocation.started_at.isoformat(),
            finished=all(run.summary for run in runs),
            passed=all(gate["status"] != "failed" for gate in gates),
            rows=results.build_rows(),
            analyses=analyses,
            gates=gates,
        )
        history.record_result(result)
        for name, render in _RENDERERS.items():
            write_output(directory / name, render(result))
    return result


def _delete_result_files(directory: Path) -> None:
    for result_file in [validate_output_path(directory / name) for name in _RENDERERS]:
        result_file.unlink(missing_ok=True)


def _execute_invocation(
    suite: Suite, history: History, resume: bool | None
) -> tuple[Invocation, list[GridRun], list[SuiteAnalysis]]:
    resumed_invocation = history.find_resumable(resume)
    invocation = resumed_invocation or history.start_invocation(suite.file.path)
    directory = history.get_directory(invocation.number)
    runs = suite.build_runs(directory)
    try:
        analyses = execute_analyses(suite, directory, runs)
        execute_grid(runs, isolate_errors=True)
    except RunDirectoryError as error:
        if resume or not resumed_invocation:
            raise
        logger.warning("Starting a new invocation, since invocation %d cannot be resumed: %s", invocation.number, error)
        return _execute_invocation(suite, history, resume=False)
    return invocation, runs, analyses
