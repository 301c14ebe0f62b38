"""Expand a suite's output directory into its latest runs and the history that the report plots."""

from collections.abc import Sequence
from pathlib import Path

from hopscope.errors import InputError
from hopscope.eval.suite.history import HISTORY_NAME, History
from hopscope.runtime.run_directory import ROWS_NAME
from hopscope.ui.records import HistoryView


def expand_suites(sources: Sequence[Path]) -> tuple[dict[Path, str], list[HistoryView]]:
    """Replace each suite's directory among a report's sources with its latest runs.

    Args:
        sources: The report's sources.

    Returns:
        The name of each distinct source by its path, and the history of each suite.

    Raises:
        InputError: If no invocation of a suite has results.
    """
    names_by_source = {}
    views = []
    for source in dict.fromkeys(sources):
        if not (source / HISTORY_NAME).is_file():
            names_by_source[source] = source.resolve().name
            continue
        history = History(source)
        invocations = [invocation for invocation in history.invocations if invocation.runs]
        latest_runs = _find_latest_runs(history)
        if not latest_runs:
            raise InputError(f"{source}: no invocation of the suite has results yet")
        names_by_source |= latest_runs
        serialized = [invocation.model_dump(mode="json") for invocation in invocations]
        views.append(HistoryView(name=source.resolve().name, invocations=serialized))
    return names_by_source, views


def _find_latest_runs(history: History) -> dict[Path, str]:
    """Return the runs of the latest invocation that has rows, each with a name that shows its invocation."""
    for invocation in reversed(history.invocations):
        names = {
            history.get_directory(invocation.number, run.key): f"{run.key} #{invocation.number}"
            for run in invocation.runs
        }
        row_files = [directory / ROWS_NAME for directory in names]
        directories = [file.parent for file in row_files if file.is_file() and file.stat().st_size]
        if directories:
            return {directory: names[directory] for directory in directories}
    return {}
