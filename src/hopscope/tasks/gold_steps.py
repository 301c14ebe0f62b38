"""Parse the `steps` column of a question file, in any task's layout, into `Sample.question_steps`."""

import re
from dataclasses import asdict, replace
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationError, field_validator

from hopscope.core.box import Box
from hopscope.core.paths import StepType
from hopscope.core.sample import Sample
from hopscope.core.steps import QuestionStep
from hopscope.data.cells import is_blank, parse_list, parse_text
from hopscope.data.files import InputRecord
from hopscope.errors import format_validation_error
from hopscope.tasks.column_roles import ColumnResolver

STEPS_COLUMN_NAMES = ("steps", "Steps", "STEPS")
STEPS_FORMAT = '[{"question": ..., "answer": ...}, ...]'
MAX_STEP_COUNT = 50
_OBJECT_LIST_START = re.compile(r"\s*\[\s*\{")

_Text = Annotated[str, BeforeValidator(parse_text)]
_TextList = Annotated[tuple[_Text, ...], BeforeValidator(parse_list)]


class _StepRecord(InputRecord):
    question: _Text
    answer: _Text | None
    box: Annotated[Box, BeforeValidator(parse_list)] | None = None
    relation: _Text | None = None
    type: StepType | None = None
    remaining_question: _Text | None = None
    other_answers: _TextList = ()
    object_names: _TextList = ()

    @field_validator("box")
    @classmethod
    def _validate_box(cls, box: Box) -> Box:
        left, top, right, bottom = box
        if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
            raise ValueError(f"must be left, top, right and bottom, from 0 to 1, got {list(box)}")
        return box


def attach_question_steps(sample: Sample, record: dict[str, Any], resolver: ColumnResolver) -> Sample:
    """Move a record's `steps` from its sample's metadata, which a program can receive, to `question_steps`.

    Args:
        sample: The sample that the task parsed from `record`.
        record: The cells by column name. A `steps` column of other content, such as a count, stays metadata.
        resolver: Records that the column was used.

    Returns:
        The sample with its steps.

    Raises:
        ValueError: If a step is invalid, or there are more than `MAX_STEP_COUNT`.
    """
    column = next((name for name in STEPS_COLUMN_NAMES if name in record), None)
    steps = column and _parse_steps(record[column])
    if not column or not steps:
        return sample
    resolver.mark_used("steps", [column])
    metadata = {name: value for name, value in sample.metadata.items() if name != column}
    return replace(sample, question_steps=steps, metadata=metadata)


def serialize_step(step: QuestionStep) -> dict[str, Any]:
    """Return `step` as an item of a record's `steps`, without the optional keys that have no value."""
    return {key: value for key, value in asdict(step).items() if value or key == "answer"}


def _parse_steps(cell: Any) -> tuple[QuestionStep, ...]:
    items = parse_list(cell)
    if isinstance(cell, str) and items == [cell] and _OBJECT_LIST_START.match(cell):
        raise ValueError(f"its steps are not valid JSON; write them as {STEPS_FORMAT}")
    if not any(isinstance(item, dict) and item.keys() & {"question", "answer"} for item in items):
        return ()
    if len(items) > MAX_STEP_COUNT:
        raise ValueError(f"has {len(items)} steps, but the maximum is {MAX_STEP_COUNT}")
    return tuple(_parse_step(item, hop) for hop, item in enumerate(items, start=1))


def _parse_step(item: Any, hop: int) -> QuestionStep:
    if not isinstance(item, dict):
        raise ValueError(f"step {hop} is a {type(item).__name__}; write the steps as {STEPS_FORMAT}")
    # A table gives every step the keys of all steps, with nulls. Only a null answer has a meaning.
    values = {key: value for key, value in item.items() if not is_blank(value)}
    if "answer" in item:
        values.setdefault("answer", None)
    try:
        return QuestionStep(**dict(_StepRecord.model_validate(values)))
    except ValidationError as error:
        raise ValueError(f"step {hop}: {format_validation_error(error)}") from None
