"""VQAv2: open questions on COCO images with ten votes each. `--answers` names the official annotations file."""

from collections.abc import Sequence
from typing import Any, ClassVar

from hopscope.core.sample import Sample
from hopscope.data.tables import Table
from hopscope.tasks.benchmarks.base import Benchmark
from hopscope.tasks.submissions import format_id


class Vqav2Task(Benchmark):
    """The VQAv2 benchmark, and the base of the benchmarks that share its layout."""

    name = "vqav2"
    description = "VQAv2: open questions on COCO images"
    metric = "vqa"
    groups: ClassVar[Sequence[str]] = ("answer_type", "question_type")
    images_beside_file = False
    max_tokens: ClassVar[int | None] = 16
    submission_file = "submission.json"
    hub_dataset = "lmms-lab-encoder/VQAv2"

    @classmethod
    def recognizes(cls, table: Table) -> bool:
        if not table.has_columns("question_id", "image_id"):
            return False
        if table.has_columns("image"):
            return table.has_columns("multiple_choice_answer", "answers", "answer_type")
        return "questions" in table.header

    def get_image_name(self, record: dict[str, Any]) -> str:
        split = str(self.header.get("data_subtype", "val2014")).replace("test-dev", "test")
        return f"COCO_{split}_{int(record['image_id']):012d}.jpg"

    def submission(self, answers: Sequence[tuple[Sample, str]]) -> Any:
        return [{"question_id": format_id(sample.id), "answer": answer} for sample, answer in answers]
