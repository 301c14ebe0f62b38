"""TextVQA: questions on the text in a photograph, with ten votes each."""

from typing import Any

from hopscope.core.sample import Sample
from hopscope.data.tables import Table
from hopscope.tasks.benchmarks.vqav2 import Vqav2Task


class TextvqaTask(Vqav2Task):
    """The TextVQA benchmark. The prompt has no OCR tokens."""

    name = "textvqa"
    description = "TextVQA: reading the text in photographs"
    metric = "textvqa"
    groups = ()
    images_beside_file = True
    max_tokens = None
    hub_dataset = "lmms-lab-encoder/textvqa"

    @classmethod
    def recognizes(cls, table: Table) -> bool:
        if not table.has_columns("question_id", "image_id"):
            return False
        if table.has_columns("image"):
            return table.has_columns("question_tokens") or table.has_columns("ocr_tokens")
        return "data" in table.header

    def get_image_name(self, record: dict[str, Any]) -> str:
        return f"{record['image_id']}.jpg"

    def format_question(self, sample: Sample) -> str:
        return super().format_question(sample).capitalize()
