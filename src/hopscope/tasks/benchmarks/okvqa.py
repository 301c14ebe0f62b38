"""OK-VQA: VQAv2's layout and scorer, with knowledge categories as its question types."""

from typing import Any

from hopscope.core.sample import Sample
from hopscope.data.tables import Table
from hopscope.tasks.benchmarks.base import ABSTAIN_INSTRUCTION
from hopscope.tasks.benchmarks.vqav2 import Vqav2Task

_HUB_COLUMNS = {"question_id", "image", "question", "answers", "question_type", "answer_type"}


class OkvqaTask(Vqav2Task):
    """The OK-VQA benchmark."""

    name = "okvqa"
    description = "OK-VQA: questions that need outside knowledge"
    groups = ("question_type",)
    instruction = ABSTAIN_INSTRUCTION
    max_tokens = None
    hub_dataset = "lmms-lab-encoder/OK-VQA"

    @classmethod
    def recognizes(cls, table: Table) -> bool:
        if table.has_columns("image"):
            return table.first_record.keys() == _HUB_COLUMNS
        has_name = table.file.name.startswith("OpenEnded_mscoco") or "OK-VQA" in str(table.header.get("info"))
        return has_name and super().recognizes(table)

    def sample(self, record: dict[str, Any]) -> Sample:
        """Parse `record`, replacing the code of its question type with the name in the annotations' header."""
        type_name = self.header.get("question_types", {}).get(record.get("question_type"))
        return super().sample(record | {"question_type": type_name} if type_name else record)
