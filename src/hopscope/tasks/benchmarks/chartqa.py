"""ChartQA: human-written and machine-generated questions on charts, scored by relaxed accuracy."""

from dataclasses import replace
from typing import Any, ClassVar

from hopscope.core.sample import Sample
from hopscope.data.tables import Table
from hopscope.tasks.benchmarks.base import Benchmark
from hopscope.tasks.extraction import Extraction
from hopscope.tasks.numbers import extract_numbers, parse_number

_HUB_TYPES = ("human_test", "augmented_test")


class ChartqaTask(Benchmark):
    """The ChartQA benchmark."""

    name = "chartqa"
    description = "ChartQA: questions on charts, scored by relaxed accuracy"
    metric = "chartqa"
    groups = ("type", "human_or_machine")
    instruction = "Answer the question with a single word."
    renamed_columns: ClassVar = {"imgname": "image"}
    max_tokens = 16
    hub_dataset = "lmms-lab-encoder/ChartQA"

    @classmethod
    def recognizes(cls, table: Table) -> bool:
        if table.has_columns("imgname", "query") or table.has_columns("query", "label", "human_or_machine"):
            return True
        return table.has_columns("type", "question", "answer") and table.first_record.get("type") in _HUB_TYPES

    def sample(self, record: dict[str, Any]) -> Sample:
        """Parse `record`. A gold answer such as "[Spain, Italy]" is one string, and not a list of accepted answers."""
        sample = super().sample(record)
        gold = record.get("label", record.get("answer"))
        if isinstance(gold, str) and gold.strip() and "answer" not in self.roles.overrides:
            return replace(sample, answers=(gold.strip(),))
        return sample

    @classmethod
    def extract_answer(cls, response: str, sample: Sample, prefer_letter: bool) -> Extraction:
        """Extract the answer, and reduce it to its number if the question has a numeric answer."""
        extraction = super().extract_answer(response, sample, prefer_letter)
        gold_number = parse_number(sample.answer or "")
        numbers = extract_numbers(extraction.answer) if gold_number else []
        if gold_number is None or len(numbers) != 1 or extraction.answer in sample.answers:
            return extraction
        # Gold percentages mostly lack the sign, so the answer takes the gold's notation.
        is_ratio = numbers[0].is_percentage and abs(gold_number.value) <= 1 < abs(numbers[0].value)
        return Extraction(f"{numbers[0].value:.12g}{'%' if gold_number.is_percentage or is_ratio else ''}")

    @classmethod
    def answer_in(cls, reply: str, sample: Sample, prefer_letter: bool) -> str:
        """Return the whole response, with its punctuation, as the official rule compares it."""
        return reply.strip()
