"""MMMU-Pro: MMMU's harder questions with up to ten choices, as text (standard) or as a screenshot (vision)."""

from collections.abc import Sequence
from dataclasses import replace
from string import ascii_uppercase
from typing import Any

from hopscope.core.prompt import TaskPrompt
from hopscope.core.sample import Sample
from hopscope.data.tables import Table
from hopscope.tasks.benchmarks.mmmu import MmmuTask, has_mmmu_id
from hopscope.tasks.image_columns import IMAGE_PLACEHOLDER
from hopscope.tasks.mmmu_parsing import parse_choice

_INSTRUCTION = "Answer with the option letter from the given choices directly."
# The vision setting has no question text. Programs other than `direct` receive this one.
_VISION_QUESTION = "Answer the question that the image shows."


class MmmuProTask(MmmuTask):
    """The MMMU-Pro benchmark, from its Hugging Face copy or its result files."""

    name = "mmmu_pro"
    description = "MMMU-Pro: up to ten choices, in the standard or the vision setting"
    metric = "choice"
    max_tokens = 256
    hub_dataset = "MMMU/MMMU_Pro"

    @classmethod
    def recognizes(cls, table: Table) -> bool:
        return table.has_columns("options", "subject") and has_mmmu_id(table)

    def sample(self, record: dict[str, Any]) -> Sample:
        sample = super().sample(record)
        return sample if sample.question else replace(sample, question=_VISION_QUESTION)

    def _resolve_placeholders(self, choices: list[str], record: dict[str, Any], sample: Sample) -> list[str]:
        """In the vision setting a choice's image is part of the screenshot, so its placeholder becomes plain text."""
        if sample.question:
            return super()._resolve_placeholders(choices, record, sample)
        return [IMAGE_PLACEHOLDER.sub(r"image \1", choice) for choice in choices]

    def build_prompt(self, sample: Sample) -> TaskPrompt:
        prompt = replace(super().build_prompt(sample), instruction=_INSTRUCTION)
        return replace(prompt, text="") if sample.question == _VISION_QUESTION else prompt

    @classmethod
    def parse_choice(cls, response: str, choices: Sequence[str]) -> int | None:
        """Take the only choice letter after the last "Answer:", or else apply a looser form of MMMU's parser."""
        _, label, conclusion = response.rpartition("Answer:")
        indexes = [index for index, letter in enumerate(ascii_uppercase[: len(choices)]) if letter in conclusion]
        if label and len(indexes) == 1:
            return indexes[0]
        return parse_choice(response, choices, letter_forms=["{} ", "{}."])
