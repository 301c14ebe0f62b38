"""Convert the rows of a run into the question and result records that the pages display."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from hopscope.core.diagnosis import get_failed_probe
from hopscope.data.files import InputRecord, validate_record
from hopscope.ui.records import DiagnosisView, QuestionView, ResultView


class _QuestionFields(InputRecord):
    """The fields of a row that the pages rely on. `score` is only validated."""

    id: str
    image: str
    more_images: list[str] = Field(default_factory=list)
    question: str
    gold: str | None = None
    hops: int | None = None
    type: str | None = None
    score: float | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)
    choices: list[str] | None = None


def build_question_view(row: Mapping[str, Any], file: Path) -> QuestionView:
    """Build the card of a row's question, without results.

    Args:
        row: A row of a run.
        file: The row's file, for error messages.

    Returns:
        The question, whose results, annotations, groups and image references are empty.
    """
    fields = validate_record(_QuestionFields, row, file, f"question {row['id']}")
    return QuestionView(
        id=fields.id,
        image=fields.image,
        images=[fields.image, *fields.more_images] if fields.image else [],
        question=fields.question,
        gold=fields.gold,
        hops=fields.hops,
        type=fields.type,
        choices=fields.choices,
        metadata=fields.metadata,
        results={},
        annotations=[],
        groups={},
        files=[],
        digests=[],
        imageIds=[],
    )


def build_result_view(row: Mapping[str, Any]) -> ResultView:
    """Select the fields of an evaluation's row that a card shows."""
    view = ResultView(
        answer=row.get("answer"),
        score=row.get("score"),
        error=row.get("error"),
        truncated=row.get("truncated"),
        path=row.get("path"),
        calls=row.get("calls"),
        firstAnswer=row.get("outputs", {}).get("first_answer"),
    )
    diagnosis = row.get("diagnosis")
    if diagnosis:
        view["diagnosis"] = DiagnosisView(
            cause=row.get("cause"),
            reason=diagnosis["reason"],
            failedProbe=get_failed_probe(diagnosis, row.get("failed_hop")),
            probes=diagnosis["probes"],
        )
    return view
