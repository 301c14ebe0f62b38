"""POPE: yes/no questions on whether an object is in the image, which measure hallucination."""

from collections.abc import Sequence
from typing import Any

from hopscope.core.sample import Sample
from hopscope.data.tables import Table
from hopscope.tasks.benchmarks.base import YesNoBenchmark
from hopscope.tasks.task import ScoredSample

_NEGATIONS = frozenset(["No", "no", "not"])


class PopeTask(YesNoBenchmark):
    """The POPE benchmark. The official script reads the submission in the order of the questions."""

    name = "pope"
    description = "POPE: object hallucination, with precision, recall and F1"
    metric = "exact"
    groups = ("category",)
    max_tokens = 128
    submission_file = "submission.jsonl"
    hub_dataset = "lmms-lab-encoder/POPE"

    @classmethod
    def recognizes(cls, table: Table) -> bool:
        if table.has_columns("question_id", "question", "answer", "image_source", "category"):
            return True
        if not table.has_columns("question_id", "image", "text", "label"):
            return False
        record = table.first_record
        return record.get("label") in ("yes", "no") and str(record.get("text")).startswith("Is there")

    def sample(self, record: dict[str, Any]) -> Sample:
        """Parse `record`. In the Hugging Face copy `id` is unique, and `question_id` restarts in each category."""
        if "id" in record and "id" not in self.roles.overrides:
            record = {name: value for name, value in record.items() if name != "question_id"}
        return super().sample(record)

    @classmethod
    def answer_in(cls, reply: str, sample: Sample, prefer_letter: bool) -> str:
        """Apply the official rule: "no" if the first sentence has "No", "no" or "not", and otherwise "yes"."""
        words = reply.partition(".")[0].replace(",", "").split(" ")
        return "yes" if _NEGATIONS.isdisjoint(words) else "no"

    def figures(self, scored: Sequence[ScoredSample]) -> dict[str, float]:
        predicted_positives = sum(result.answer == "yes" for result in scored)
        gold_positives = sum(result.sample.answer == "yes" for result in scored)
        true_positives = sum(result.answer == result.sample.answer == "yes" for result in scored)
        return {
            "precision": 100 * true_positives / max(predicted_positives, 1),
            "recall": 100 * true_positives / max(gold_positives, 1),
            "f1": 200 * true_positives / max(predicted_positives + gold_positives, 1),
            "yes_ratio": 100 * predicted_positives / len(scored),
        }

    def submission(self, answers: Sequence[tuple[Sample, str]]) -> Any:
        return [{"question": sample.question, "answer": answer} for sample, answer in answers]
