"""RealWorldQA: spatial questions on real scenes. Each question contains its choices and its answer instruction."""

from hopscope.core.sample import Sample
from hopscope.data.tables import Table
from hopscope.tasks.benchmarks.base import Benchmark
from hopscope.tasks.extraction import is_letter_gold

_INSTRUCTIONS = (
    "Please answer directly with only the letter of the correct option and nothing else.",
    "Please answer directly with a single word or number.",
)


class RealworldqaTask(Benchmark):
    """The RealWorldQA benchmark, which has no official scorer."""

    name = "realworldqa"
    description = "RealWorldQA: spatial understanding of real scenes"
    metric = "exact"
    instruction = None
    max_tokens = 16
    hub_dataset = "lmms-lab-encoder/RealWorldQA"

    @classmethod
    def recognizes(cls, table: Table) -> bool:
        if not table.has_columns("image", "question", "answer") or table.has_columns("a", "b"):
            return False
        return str(table.first_record.get("question")).strip().endswith(_INSTRUCTIONS)

    @classmethod
    def answer_in(cls, reply: str, sample: Sample, prefer_letter: bool) -> str:
        """Return the selected letter of a multiple-choice question, or else the whole response, as lmms-eval does."""
        if is_letter_gold(sample):
            return cls.extract_answer(reply, sample, prefer_letter).answer
        return super().answer_in(reply, sample, prefer_letter)
