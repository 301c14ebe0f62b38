"""DocVQA: questions on scanned document pages, scored by edit distance."""

from collections.abc import Sequence
from typing import Any

from hopscope.core.sample import Sample
from hopscope.data.tables import Table
from hopscope.tasks.benchmarks.base import Benchmark
from hopscope.tasks.extraction import UNPARSED
from hopscope.tasks.submissions import format_id


class DocvqaTask(Benchmark):
    """The DocVQA benchmark."""

    name = "docvqa"
    description = "DocVQA: reading document pages, scored by ANLS"
    metric = "docvqa"
    groups = ("question_type",)
    max_tokens = 32
    submission_file = "submission.json"
    hub_dataset = "lmms-lab-encoder/DocVQA"

    @classmethod
    def recognizes(cls, table: Table) -> bool:
        has_document = table.has_columns("doc_id") and table.has_columns("data_split")
        return table.has_columns("question_id", "question") and (has_document or table.has_columns("ucsf_document_id"))

    def sample(self, record: dict[str, Any]) -> Sample:
        """Parse `record`, and group it by the first of its question types."""
        question_types = record.get("question_types")
        if isinstance(question_types, list) and question_types:
            record = record | {"question_type": question_types[0]}
        return super().sample(record)

    @classmethod
    def answer_in(cls, reply: str, sample: Sample, prefer_letter: bool) -> str:
        """Return the whole response, with its punctuation.

        The official scorer is an evaluation server, so this follows the MP-DocVQA framework's `metrics.py`. That takes
        "none" for an abstention, which scores 0 even if it is the gold answer.
        """
        answer = reply.strip()
        return UNPARSED if answer.lower() == "none" else answer

    def submission(self, answers: Sequence[tuple[Sample, str]]) -> Any:
        return [{"questionId": format_id(sample.id), "answer": answer} for sample, answer in answers]
