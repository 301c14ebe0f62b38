"""Summarize each run for the pages' table, compare the runs pairwise, and rank them."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hopscope.core.records import PairedChange, RunManifest
from hopscope.data.json_files import read_json
from hopscope.errors import InputError
from hopscope.eval.comparison import ScoredRun, compare_scored_runs, read_scored_run, score_like_baseline
from hopscope.eval.paired_results import GroupChanges, GroupIndex, compare_groups
from hopscope.runtime.repeats import count_complete_rows, count_failed_rows, read_merged_rows
from hopscope.runtime.run_directory import SUMMARY_NAME
from hopscope.runtime.run_manifest import count_unfinished, read_manifest
from hopscope.ui.records import CausesView, ChangeView, QuestionView, RankingView, RunView
from hopscope.ui.report.groups import estimate_run_accuracy, index_groups
from hopscope.ui.report.sources import ReportContent
from hopscope.ui.report.word_diff import build_diff_view

_MAX_RUNS_FOR_ALL_PAIRS = 6  # the number of pairs is quadratic; with more runs, only three serve as baselines
# A run stores hashes in place of these parts of its program, or names that a saved program does not select.
_UNSAVED_KEYS = {"choice", "code", "attributes_sha256", "demos", "nearest", "lm"}


def build_run_view(name: str, run_directory: Path, manifest: RunManifest, questions: Sequence[QuestionView]) -> RunView:
    """Summarize one run.

    Args:
        name: The run's key in each question's `results`.
        run_directory: Its directory, whose summary is read if the run has finished.
        manifest: Its `run.json`.
        questions: The questions, with its results attached.

    Returns:
        The run's row in the table. `errors` includes failed questions that have no gold answer.
    """
    results = [question["results"][name] for question in questions if name in question["results"]]
    config = manifest.get("config") or {}
    model_settings = config.get("answerer") or config.get("vlm") or {}
    summary_file = run_directory / SUMMARY_NAME
    summary = read_json(summary_file) if summary_file.is_file() else {}
    complete_count = len(results)
    error_count = sum(result["error"] is not None for result in results)
    if "repeats" in manifest:  # a card shows one successful repeat, and the others may be missing or have failed
        rows = read_merged_rows(run_directory)
        complete_count = count_complete_rows(rows, manifest["repeats"])
        error_count = count_failed_rows(rows)
    causes = None
    if "diagnosis" in summary:
        causes = CausesView(shares=summary["by_cause"], advice=summary["diagnosis"]["advice"])
    return {
        **estimate_run_accuracy(questions, name),
        "name": name,
        "program": manifest.get("program_name"),
        "model": model_settings.get("model"),
        "data": _get_data_name(manifest),
        "metric": manifest.get("metric"),
        "unfinished": max(0, count_unfinished(manifest, complete_count)),
        "errors": error_count,
        "tunedOn": summary.get("overlap", {}).get("questions", 0),
        "truncated": sum(bool(result["truncated"]) for result in results),
        "isRunning": False,
        "causes": causes,
        "savedProgram": _extract_saved_program(manifest),
    }


def build_change_view(change: PairedChange, diff: list[str], groups: GroupChanges | None = None) -> ChangeView:
    """Convert a paired comparison for the pages.

    Args:
        change: The overall change.
        diff: The `-` and `+` lines of the programs and back ends.
        groups: The result of `compare_groups`.

    Returns:
        The change, with its word-level diff and its groups' changes.
    """
    view = _select_change_fields(change)
    view["diff"] = build_diff_view(diff)
    view["groups"] = {
        grouping: {name: _select_change_fields(group_change) for name, group_change in changes.items()}
        for grouping, changes in (groups or {}).items()
    }
    return view


def _select_change_fields(change: PairedChange) -> ChangeView:
    return ChangeView(
        n=change["n"],
        before=change["before"],
        after=change["after"],
        difference=change["difference"],
        interval=change["interval"],
        verdict=change["verdict"],
        fixed=change["fixed"],
        broken=change["broken"],
        comparisonCount=change.get("comparison_count", 1),
    )


def rank_runs(runs: Iterable[RunView], changes: Mapping[str, ChangeView], baseline_name: str) -> list[RunView]:
    """Sort runs by their gain over a baseline.

    Args:
        runs: The runs, including the baseline.
        changes: Each other run's change from the baseline, by run name.
        baseline_name: The baseline's name.

    Returns:
        The runs, best first. Those that are unfinished, biased or cover only some of the baseline's questions are last.
    """
    runs = list(runs)
    baseline_size = next((run["n"] for run in runs if run["name"] == baseline_name), 0)
    all_changes = {**changes, baseline_name: ChangeView(difference=0.0, n=baseline_size)}

    def get_sort_key(run: RunView) -> tuple[bool, float]:
        change = all_changes.get(run["name"], ChangeView())
        is_comparable = change.get("n", -1) >= baseline_size and not run["unfinished"] and "biasWarning" not in change
        return not is_comparable, -change.get("difference", 0)

    return sorted(runs, key=get_sort_key)


def build_ranking(content: ReportContent) -> RankingView:
    """Rank the evaluations of a report, and select the best run and the second best for the page's initial view."""
    runs = [
        build_run_view(name, directory, read_manifest(directory), content.questions)
        for name, directory in content.run_directories.items()
    ]
    scored_runs = _read_scored_runs(content.run_directories) if len(runs) > 1 else {}
    first_name = next(iter(scored_runs or content.run_directories), "")
    if len(scored_runs) < 2:
        return RankingView(runs=runs, changes={}, run=first_name, against=None)
    group_index = index_groups(content.questions)
    changes = {first_name: _compare_with_baseline(first_name, scored_runs, group_index)}
    runs = rank_runs(runs, changes[first_name], first_name)
    best_name, second_name = [run["name"] for run in runs if run["name"] in scored_runs][:2]
    baseline_names = list(scored_runs) if len(scored_runs) <= _MAX_RUNS_FOR_ALL_PAIRS else [best_name, second_name]
    for name in baseline_names:
        if name not in changes:
            changes[name] = _compare_with_baseline(name, scored_runs, group_index)
    lead = changes[second_name][best_name]
    is_ahead = lead.get("verdict") == "better" and lead["n"] == runs[0]["n"]
    return RankingView(
        runs=runs, changes=changes, run=best_name, against=second_name, best=best_name if is_ahead else None
    )


def _extract_saved_program(manifest: RunManifest) -> dict[str, Any]:
    """Return the keys of a saved program that a run records in full: its arguments, instructions and settings."""
    description = manifest.get("program") or {}
    if "program" not in description:  # format version 1 describes a program in another form
        return {"program": manifest.get("program_name", "direct")}
    predictors = {}
    for name, state in description.get("predictors", {}).items():
        predictors[name] = {key: value for key, value in state.items() if key not in _UNSAVED_KEYS}
        if "guide" in state:  # the name of its class, or False
            predictors[name]["guide"] = bool(state["guide"])
    return {key: value for key, value in description.items() if key not in _UNSAVED_KEYS} | {"predictors": predictors}


def _get_data_name(manifest: RunManifest) -> str:
    if "data_name" in manifest or "data" not in manifest:
        return manifest.get("data_name", "")
    return f"{manifest['data']['format']} #{manifest['data']['sha256'][:8]}"


def _read_scored_runs(run_directories: Mapping[str, Path]) -> dict[str, ScoredRun]:
    scored_runs = {}
    for name, directory in run_directories.items():
        with suppress(InputError):  # the run has no scored questions
            scored_runs[name] = read_scored_run(directory)
    return scored_runs


def _compare_with_baseline(
    baseline_name: str, runs: Mapping[str, ScoredRun], group_index: GroupIndex
) -> dict[str, ChangeView]:
    baseline = runs[baseline_name]
    comparison_count = len(runs) - 1
    changes = {}
    for name, run in runs.items():
        if name == baseline_name:
            continue
        try:
            comparison = compare_scored_runs(baseline, run, comparison_count=comparison_count)
        except InputError as error:
            changes[name] = ChangeView(error=str(error))
            continue
        unfinished = (baseline.unfinished_count, run.unfinished_count)
        answers = score_like_baseline(run, baseline)
        groups = compare_groups(baseline.answers, answers, group_index, unfinished, comparison_count)
        changes[name] = build_change_view(comparison, comparison["diff"], groups)
    return changes
