"""Locate the repeats of an evaluation, and merge their rows into one row for each question.

The first repeat is the run directory itself. Each later one is a complete run in `repeats/2`, `repeats/3` and so on.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, cast

from hopscope.runtime.run_directory import ResultRow, read_rows
from hopscope.runtime.run_manifest import read_manifest


def get_repeat_directory(directory: Path, repeat_index: int) -> Path:
    """Return the directory of the repeat `repeat_index`, from 0, of the run in `directory`."""
    return directory / "repeats" / str(repeat_index + 1) if repeat_index else directory


def list_repeat_directories(directory: Path) -> list[Path]:
    """List the directories of a run's repeats, starting with `directory`."""
    repeat_count = read_manifest(directory).get("repeats", 1)
    return [get_repeat_directory(directory, index) for index in range(repeat_count)]


def read_merged_rows(directory: Path, with_calls: bool = False) -> list[ResultRow]:
    """Read a run of any command as `read_rows` does, with its repeats merged by `merge_repeat_rows`."""
    return merge_repeat_rows([read_rows(repeat, with_calls) for repeat in list_repeat_directories(directory)])


def merge_repeat_rows(rows_by_repeat: Sequence[Iterable[Mapping[str, Any]]]) -> list[ResultRow]:
    """Merge the rows of several repeats by sample id.

    Args:
        rows_by_repeat: The rows of each repeat, finished or not.

    Returns:
        For each question, its first successful row, with the mean `score` and with `repeats`: the `answer` and `score`
        of each repeat that has run it. The rows of a single repeat are unchanged.
    """
    if len(rows_by_repeat) == 1:
        return cast(list[ResultRow], list(rows_by_repeat[0]))
    rows_by_id: dict[str, list[Mapping[str, Any]]] = {}
    for rows in rows_by_repeat:
        for row in rows:
            rows_by_id.setdefault(row["id"], []).append(row)
    return [_merge_question_rows(rows) for rows in rows_by_id.values()]


def count_complete_rows(rows: Iterable[Mapping[str, Any]], repeat_count: int) -> int:
    """Count the merged rows whose question has run in each of `repeat_count` repeats."""
    return sum(len(row.get("repeats") or [row]) == repeat_count for row in rows)


def count_failed_rows(rows: Iterable[Mapping[str, Any]]) -> int:
    """Count the merged rows whose question failed in any repeat."""
    return sum(any(result["answer"] is None for result in row.get("repeats") or [row]) for row in rows)


def _merge_question_rows(rows: Sequence[Mapping[str, Any]]) -> ResultRow:
    successful_row = next((row for row in rows if row["answer"] is not None), rows[0])
    scores = [row["score"] for row in rows if row["score"] is not None]
    return {
        **successful_row,
        "score": fmean(scores) if scores else None,
        "repeats": [{"answer": row["answer"], "score": row["score"]} for row in rows],
    }
