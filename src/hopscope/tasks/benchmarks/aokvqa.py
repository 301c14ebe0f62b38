"""A-OKVQA: questions that need world knowledge, in the direct-answer or the multiple-choice setting."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field, field_validator

from hopscope.core.sample import Sample
from hopscope.data.cells import parse_list, parse_metadata
from hopscope.data.embedded_images import extract_image_names
from hopscope.data.files import InputRecord
from hopscope.data.tables import Table
from hopscope.tasks.benchmarks.base import Benchmark


class AokvqaRecord(InputRecord):
    """One question of the official files, which have `image_id`, or of the Hugging Face copy, which has `image`."""

    question_id: str
    image_id: int | None = None
    image: Any = None
    question: str = Field(min_length=1)
    choices: tuple[str, ...] = Field(min_length=1)
    correct_choice_idx: int | None = Field(None, ge=0)
    direct_answers: tuple[str, ...] | None = None
    difficult_direct_answer: bool = False

    @field_validator("direct_answers", mode="before")
    @classmethod
    def _parse_serialized_list(cls, value: Any) -> Any:
        """Parse the Hugging Face copy's cell, which holds the list as a string."""
        return parse_list(value) if isinstance(value, str) else value


class AokvqaTask(Benchmark):
    """The A-OKVQA benchmark. `--multiple-choice` selects the setting."""

    name = "aokvqa"
    description = "A-OKVQA: world knowledge, as direct answers or with --multiple-choice"
    metric = "votes"
    images_beside_file = False
    choice_index_base = 0
    submission_file = "submission.json"
    hub_dataset = "HuggingFaceM4/A-OKVQA"
    requires_same_setting = True

    @classmethod
    def recognizes(cls, table: Table) -> bool:
        if table.has_columns("answer") or not table.has_columns("question_id", "choices"):
            return False
        if table.has_columns("image"):
            return table.has_columns("difficult_direct_answer", "direct_answers")
        return table.kind == "JSON" and table.has_columns("image_id")

    def sample(self, record: dict[str, Any]) -> Sample:
        entry = AokvqaRecord(**record)
        image = self._get_image(entry)
        metadata = {
            name: parse_metadata(cell) for name, cell in record.items() if name not in AokvqaRecord.model_fields
        }
        if not self.multiple_choice:
            votes = entry.direct_answers or ()
            is_counted = not entry.difficult_direct_answer
            return Sample(entry.question_id, image, entry.question, votes, counted=is_counted, metadata=metadata)
        gold_index = entry.correct_choice_idx
        if gold_index is not None and gold_index >= len(entry.choices):
            raise ValueError(f"correct_choice_idx is {gold_index}, past the last choice")
        answers = () if gold_index is None else (entry.choices[gold_index],)
        return Sample(entry.question_id, image, entry.question, answers, entry.choices, metadata=metadata)

    def finalize_samples(self, samples: list[Sample]) -> list[Sample]:
        """Return `samples` unchanged, since their gold answers are already texts."""
        return samples

    def get_default_metric(self, samples: Sequence[Sample]) -> str:
        return "choice" if self.multiple_choice else "votes"

    def is_submission(self, table: Table) -> bool:
        return table.is_keyed_by_id and (table.has_columns("direct_answer") or table.has_columns("multiple_choice"))

    def get_prediction_columns(self) -> Sequence[str]:
        return ("multiple_choice" if self.multiple_choice else "direct_answer",)

    def submission(self, answers: Sequence[tuple[Sample, str]]) -> Any:
        if not self.multiple_choice:
            return {sample.id: {"direct_answer": answer} for sample, answer in answers}
        return {sample.id: {"multiple_choice": _coerce_to_choice(sample, answer)} for sample, answer in answers}

    def _get_image(self, entry: AokvqaRecord) -> str:
        if entry.image is not None:
            return next(iter(extract_image_names(entry.image, self.keep_images)), "")
        if entry.image_id is None:
            raise ValueError("has neither image_id nor image")
        return f"{entry.image_id:012d}.jpg"


def _coerce_to_choice(sample: Sample, answer: str) -> str:
    """Replace an answer that is not a choice with a wrong choice, since the official scorer rejects the file for it."""
    choices = sample.choices or ()
    if answer in choices:
        return answer
    return next((text for text in choices if text not in sample.answers), choices[0])
