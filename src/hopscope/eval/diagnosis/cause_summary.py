"""Summarize diagnosed rows: the share of each cause, the accuracy of probes, and what a change did to each cause."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hopscope.core.diagnosis import CAUSES, Cause, CauseChange, CauseShare, ProbeKind, is_correct_score
from hopscope.core.records import AccuracyEstimate, DiagnosisSummary, Usage
from hopscope.eval.diagnosis.advice import list_advice
from hopscope.eval.statistics import estimate_accuracy, estimate_accuracy_by_group

Row = Mapping[str, Any]  # a `SampleResult`


def summarize_causes(rows: Iterable[Row]) -> dict[Cause, CauseShare]:
    """Compute the share of each cause.

    Args:
        rows: Any rows of a run. Those that were not diagnosed are ignored.

    Returns:
        Every cause, with its share of the wrong answers, or for `shortcut` of the correct ones.
    """
    diagnosed_rows = [row for row in rows if "cause" in row]
    return {
        cause: _estimate_share(
            (row, row["cause"] == cause) for row in diagnosed_rows if _is_correct(row) == (cause == "shortcut")
        )
        for cause in CAUSES
    }


def summarize_diagnosis(rows: Sequence[Row], error_count: int, usage: Usage) -> DiagnosisSummary:
    """Summarize the probes of a run.

    Args:
        rows: The diagnosed rows.
        error_count: The number of questions whose probes failed.
        usage: The usage of all probes.

    Returns:
        The figures, with advice on what to try.
    """
    diagnoses = [row["diagnosis"] for row in rows]
    correct_count = sum(map(_is_correct, rows))
    unknown_reasons = Counter(row["diagnosis"]["reason"] for row in rows if row["cause"] == "unknown")
    summary = DiagnosisSummary(
        oracle=True,
        wrong=len(rows) - correct_count,
        correct=correct_count,
        errors=error_count,
        sources=dict(Counter(diagnosis["source"] or "none" for diagnosis in diagnoses).most_common()),
        steps_asked=len(_list_probes(rows, "step")),
        steps_left_out=sum(diagnosis["steps_left_out"] for diagnosis in diagnoses),
        unknown_reasons=dict(unknown_reasons.most_common()),
        steps_by_relation=_estimate_step_accuracy(rows, "relation"),
        steps_by_hop=_estimate_step_accuracy(rows, "hop"),
        composition_gap=_estimate_share((row, row["cause"] == "composition") for row in rows if _passes_all_steps(row)),
        crop_fixes=_estimate_share((row, probe["correct"]) for row, probe in _list_probes(rows, "crop")),
        blind=estimate_accuracy([(_get_cluster(row), probe["correct"]) for row, probe in _list_probes(rows, "blind")]),
        advice=[],
        usage=usage,
    )
    summary["advice"] = list_advice(summarize_causes(rows), summary)
    return summary


def compare_causes(baseline_rows: Iterable[Row], rows: Iterable[Row]) -> dict[Cause, CauseChange] | None:
    """Count what a change did to each cause, on the questions that both runs answered.

    Args:
        baseline_rows: The rows before the change.
        rows: The rows after it. Only one of the two runs has to be diagnosed.

    Returns:
        The counts for every cause, or None if neither run was diagnosed.
    """
    rows_by_key = _index_answered_rows(rows)
    pairs = [(row, rows_by_key[key]) for key, row in _index_answered_rows(baseline_rows).items() if key in rows_by_key]
    reversed_pairs = [(after, before) for before, after in pairs]
    if not any("cause" in row for pair in pairs for row in pair):
        return None
    changes = {}
    for cause in CAUSES:
        before_count, fixed_count = _count_cause(pairs, cause)
        after_count, broken_count = _count_cause(reversed_pairs, cause)
        changes[cause] = CauseChange(before=before_count, after=after_count, fixed=fixed_count, broken=broken_count)
    return changes


def _count_cause(pairs: Sequence[tuple[Row, Row]], cause: Cause) -> tuple[int | None, int | None]:
    """Count the first rows that have `cause`, and those among them whose second row is correct without it."""
    if not any("cause" in row for row, _ in pairs):
        return None, None
    other_rows = [other for row, other in pairs if row.get("cause") == cause]
    if cause == "shortcut" and not any("cause" in other for _, other in pairs):
        return len(other_rows), None
    return len(other_rows), sum(_is_correct(other) and other.get("cause") != cause for other in other_rows)


def _index_answered_rows(rows: Iterable[Row]) -> dict[tuple[str, ...], Row]:
    answered_rows = (row for row in rows if row["score"] is not None and row["answer"] is not None)
    return {(row["id"], row["image"], row["question"], row["gold"]): row for row in answered_rows}


def _is_correct(row: Row) -> bool:
    return is_correct_score(row["score"])


def _get_cluster(row: Row) -> str:
    return row["image"] or row["question"]


def _list_probes(rows: Iterable[Row], kind: ProbeKind) -> list[tuple[Row, Mapping[str, Any]]]:
    return [(row, probe) for row in rows for probe in row["diagnosis"]["probes"] if probe["kind"] == kind]


def _passes_all_steps(row: Row) -> bool:
    diagnosis = row["diagnosis"]
    has_all_steps = diagnosis["step_count"] > 1 and not diagnosis["steps_left_out"]
    return has_all_steps and all(probe["correct"] for _, probe in _list_probes([row], "step"))


def _estimate_step_accuracy(rows: Sequence[Row], key: str) -> dict[str, AccuracyEstimate]:
    return estimate_accuracy_by_group(
        (probe[key], _get_cluster(row), probe["correct"]) for row, probe in _list_probes(rows, "step")
    )


def _estimate_share(outcomes: Iterable[tuple[Row, bool]]) -> CauseShare:
    estimate = estimate_accuracy([(_get_cluster(row), outcome) for row, outcome in outcomes])
    return CauseShare(n=round(estimate["correct"]), share=estimate["accuracy"], interval=estimate["interval"])
