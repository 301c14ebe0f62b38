"""ScienceQA: school science questions with choices. About half have an image, and many have a hint."""

import re
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from string import ascii_uppercase
from typing import Any

from hopscope.core.sample import Sample
from hopscope.data.cells import is_blank, parse_list
from hopscope.data.tables import Table
from hopscope.tasks.benchmarks.base import LetterBenchmark, attach_choices, get_choice_index
from hopscope.tasks.task import ScoredSample

_IMAGE_NAME = "image.png"
_LEADING_LETTER = re.compile(r"([A-E])(?:\. |\Z)")
_STATED_LETTER = re.compile(r"The answer is ([A-Z]).")


class ScienceqaTask(LetterBenchmark):
    """The ScienceQA benchmark. Responses are parsed as in LLaVA's `eval_science_qa.py`."""

    name = "scienceqa"
    description = "ScienceQA: school science questions with choices and hints"
    metric = "choice"
    groups = ("subject", "grade")
    ignored_columns = ("choices", "answer", "lecture", "solution")
    choice_index_base = 0
    max_tokens = 16
    submission_file = "submission.json"
    hub_dataset = "lmms-lab-encoder/ScienceQA"

    @classmethod
    def recognizes(cls, table: Table) -> bool:
        return table.has_columns("question", "choices", "hint", "grade", "skill", "lecture")

    def expand_record(self, record: dict[str, Any]) -> list[dict[str, Any]]:
        """Keep only the test split of the official `problems.json`, which holds all three splits."""
        is_official_file = str(self.header.get("file_name")).startswith("problems.json")
        return [] if is_official_file and record.get("split", "test") != "test" else [record]

    def sample(self, record: dict[str, Any]) -> Sample:
        gold = record.get("answer")
        choices = [str(choice) for choice in parse_list(record["choices"])]
        return attach_choices(super().sample(record), choices, None if is_blank(gold) else int(record["answer"]))

    def finalize_samples(self, samples: list[Sample]) -> list[Sample]:
        """Give each image its directory: all are named `image.png`, and stored as `ID/image.png`."""
        return [
            replace(sample, image=f"{sample.id}/{_IMAGE_NAME}") if sample.image == _IMAGE_NAME else sample
            for sample in samples
        ]

    def format_question(self, sample: Sample) -> str:
        return f"Context: {sample.hint}\n{sample.question}" if sample.hint else sample.question

    def get_prediction_columns(self) -> Sequence[str]:
        return ("results",)

    @classmethod
    def parse_choice(cls, response: str, choices: Sequence[str]) -> int | None:
        """Read a letter that is alone or opens "B. ...", or else the only "The answer is B."."""
        leading = _LEADING_LETTER.match(response.strip())
        letters = [leading[1]] if leading else _STATED_LETTER.findall(response)
        if len(letters) != 1 or letters[0] not in ascii_uppercase[: len(choices)]:
            return None
        return ascii_uppercase.index(letters[0])

    def figures(self, scored: Sequence[ScoredSample]) -> dict[str, float]:
        """Compute the accuracy on the questions that have an image, which papers report as SQA-IMG."""
        scores = [result.score for result in scored if result.sample.image]
        return {"image_accuracy": 100 * fmean(scores)} if scores else {}

    def submission(self, answers: Sequence[tuple[Sample, str]]) -> Any:
        """Map each id to the index of its choice, or to -1 if the response selects none."""
        indexes = {sample.id: get_choice_index(sample, answer) for sample, answer in answers}
        return {"results": {sample_id: -1 if index is None else index for sample_id, index in indexes.items()}}
