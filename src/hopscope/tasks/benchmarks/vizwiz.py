"""VizWiz: questions from blind photographers. Each has its own image, whose name is its id."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hopscope.core.sample import Sample
from hopscope.data.embedded_images import is_embedded
from hopscope.data.tables import Table
from hopscope.tasks.benchmarks.base import ABSTAIN_INSTRUCTION, Benchmark

_NAME_PREFIX = "VizWiz_"


class VizwizTask(Benchmark):
    """The VizWiz-VQA benchmark."""

    name = "vizwiz"
    description = "VizWiz: questions from blind photographers, some unanswerable"
    metric = "vizwiz"
    groups = ("answer_type", "category")
    instruction = ABSTAIN_INSTRUCTION
    submission_file = "submission.json"
    hub_dataset = "lmms-lab-encoder/VizWiz-VQA"

    @classmethod
    def recognizes(cls, table: Table) -> bool:
        if not table.has_columns("image", "question") or table.has_columns("id") or table.has_columns("answer"):
            return False
        names = (table.first_record.get(column) for column in ("image", "question_id"))
        return any(isinstance(name, str) and name.startswith(_NAME_PREFIX) for name in names)

    def sample(self, record: dict[str, Any]) -> Sample:
        sample = super().sample(record)
        return replace(sample, id=sample.id or sample.image)

    def format_question(self, sample: Sample) -> str:
        return super().format_question(sample).capitalize()

    def normalize_id(self, sample_id: str) -> str:
        """Remove the file extension, which the Hugging Face copy's ids lack."""
        return sample_id.removesuffix(".jpg")

    def submission(self, answers: Sequence[tuple[Sample, str]]) -> Any:
        return [
            {"image": f"{sample.id}.jpg" if is_embedded(sample.image) else sample.image, "answer": answer}
            for sample, answer in answers
        ]
