"""Select one source for the hops of a report's questions, and one for their types."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from hopscope.ui.records import QuestionView

_LABEL_NAMES: dict[Literal["hops", "type"], str] = {"hops": "Hops", "type": "Types"}


@dataclass
class AnalysisLabels:
    """The rows of one analysis, each beside the report's question that it labels."""

    name: str
    unfinished_count: int
    rows: list[tuple[QuestionView, dict[str, Any]]] = field(default_factory=list)


def apply_analysis_labels(questions: Sequence[QuestionView], analyses: Sequence[AnalysisLabels]) -> list[str]:
    """Replace the runs' hops and types with those of an analysis, so that no chart mixes two sources.

    The analysis that covers the most evaluated questions is used, and of equal ones the last. If it lacks some of
    them, it is used only where the runs have no such labels of their own.

    Args:
        questions: The questions with the runs' own labels, which are modified.
        analyses: The analyses among the report's sources.

    Returns:
        Notes that name each source, and the analyses that are unfinished.
    """
    evaluated_questions = [question for question in questions if question["results"]]
    notes = [
        f"The analysis {analysis.name} is unfinished: {analysis.unfinished_count} questions are still to run."
        for analysis in analyses
        if analysis.unfinished_count > 0
    ]
    for key, label_name in _LABEL_NAMES.items():
        candidates = [analysis for analysis in analyses if any(row.get(key) is not None for _, row in analysis.rows)]
        if not candidates:
            continue
        analysis = max(reversed(candidates), key=_count_evaluated)
        missing_count = len(evaluated_questions) - _count_evaluated(analysis)
        shortfall = f"lacks {missing_count} of the {len(evaluated_questions)} questions"
        if missing_count and any(question[key] is not None for question in evaluated_questions):
            notes.append(f"{label_name} are the runs' own, since the analysis {analysis.name} {shortfall}.")
            continue
        for question, row in analysis.rows:
            question[key] = row.get(key)
        caveat = f", which {shortfall}" if missing_count else ""
        notes.append(f"{label_name} are those of the analysis {analysis.name}{caveat}.")
    return notes


def _count_evaluated(analysis: AnalysisLabels) -> int:
    return sum(bool(question["results"]) for question, _ in analysis.rows)
