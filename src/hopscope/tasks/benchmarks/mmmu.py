"""MMMU: college-level multiple-choice and open questions in 30 subjects, with up to seven images each."""

import re
from collections.abc import Sequence
from dataclasses import replace
from string import ascii_uppercase
from typing import Any

from hopscope.core.prompt import TaskPrompt
from hopscope.core.sample import Sample
from hopscope.data.cells import is_blank, parse_list, parse_text
from hopscope.data.tables import Table
from hopscope.tasks.benchmarks.base import LetterBenchmark, attach_choices, get_choice_index
from hopscope.tasks.extraction import UNPARSED
from hopscope.tasks.image_columns import RecordImages, rewrite_placeholders
from hopscope.tasks.mmmu_parsing import parse_choice

_SAMPLE_ID = re.compile(r"(?:dev|validation|test)_(.+)_\d+")
_HIDDEN_ANSWER = "?"
_LETTERS = tuple(ascii_uppercase)
_MAX_CHOICES = 9
_MAX_IMAGES = 7
_SUBJECTS_BY_DISCIPLINE = {
    "Art and Design": "Art Art_Theory Design Music",
    "Business": "Accounting Economics Finance Manage Marketing",
    "Science": "Biology Chemistry Geography Math Physics",
    "Health and Medicine": "Basic_Medical_Science Clinical_Medicine Diagnostics_and_Laboratory_Medicine Pharmacy "
    "Public_Health",
    "Humanities and Social Science": "History Literature Sociology Psychology",
    "Tech and Engineering": "Agriculture Architecture_and_Engineering Computer_Science Electronics Energy_and_Power "
    "Materials Mechanical_Engineering",
}
_DISCIPLINES = {subject: name for name, subjects in _SUBJECTS_BY_DISCIPLINE.items() for subject in subjects.split()}


class MmmuTask(LetterBenchmark):
    """The MMMU benchmark, from its Hugging Face copy, its answer key or its `output.json` files."""

    name = "mmmu"
    description = "MMMU: college-level questions in 30 subjects"
    metric = "mmmu"
    groups = ("discipline", "subject")
    ignored_columns = ("options", "index2ans", "all_choices", "answer", "ground_truth", "explanation")
    max_tokens = 128
    submission_file = "submission.json"
    hub_dataset = "lmms-lab-encoder/MMMU"

    @classmethod
    def recognizes(cls, table: Table) -> bool:
        if not table.has_columns("question_type"):
            return False
        if table.is_keyed_by_id:
            return table.first_record.keys() == {"question_type", "ground_truth"}
        return has_mmmu_id(table) and not table.has_columns("a", "b")

    def sample(self, record: dict[str, Any]) -> Sample:
        sample = super().sample(record)
        gold = record.get("answer", record.get("ground_truth"))
        answers = sample.answers or _parse_gold(gold)
        choices = self._resolve_placeholders(_parse_choices(record), record, sample)
        sample = replace(sample, answers=answers)
        if not choices:
            return sample
        if answers and answers[0] not in _LETTERS:
            raise ValueError(f"the answer of a multiple-choice question must be a letter, got {answers[0]!r:.40}")
        return attach_choices(sample, choices, _LETTERS.index(answers[0]) if answers else None)

    def attach_prediction_choices(self, sample: Sample, choices: Sequence[str]) -> Sample:
        """Use an `output.json` file's choices, since the official parser also looks for their texts."""
        if sample.metadata.get("question_type") != "multiple-choice" or sample.answer not in _LETTERS[: len(choices)]:
            return sample
        return attach_choices(sample, choices, _LETTERS.index(sample.answers[0]))

    def _resolve_placeholders(self, choices: list[str], record: dict[str, Any], sample: Sample) -> list[str]:
        """Renumber each `<image N>` of the choices by the image columns that are not empty."""
        numbers = [number for number in range(1, _MAX_IMAGES + 1) if not is_blank(record.get(f"image_{number}"))]
        positions = {number: position for position, number in enumerate(numbers, start=1)}
        return rewrite_placeholders(choices, RecordImages(list(sample.images), positions), is_strict=False)

    def finalize_samples(self, samples: list[Sample]) -> list[Sample]:
        """Add the subject, which is part of the id, and its discipline."""
        labeled = []
        for sample in super().finalize_samples(samples):
            id_parts = _SAMPLE_ID.fullmatch(sample.id)
            subject = id_parts[1] if id_parts else sample.metadata.get("subject")
            labels = {"discipline": _DISCIPLINES.get(str(subject)), "subject": subject}
            labeled.append(replace(sample, metadata={**sample.metadata, **labels}))
        return labeled

    def build_prompt(self, sample: Sample) -> TaskPrompt:
        return replace(super().build_prompt(sample), separator="\n\n")

    def get_prediction_columns(self) -> Sequence[str]:
        return ("response", "parsed_pred")

    @classmethod
    def parse_choice(cls, response: str, choices: Sequence[str]) -> int | None:
        return parse_choice(response, choices, letter_forms=[" {} "])

    @classmethod
    def answer_in(cls, reply: str, sample: Sample, prefer_letter: bool) -> str:
        """Apply the official parser. The answer key has no choices, so there the answer is a letter."""
        if sample.choices or sample.metadata.get("question_type") != "multiple-choice":
            return super().answer_in(reply, sample, prefer_letter)
        index = cls.parse_choice(reply, [""] * _MAX_CHOICES)
        return UNPARSED if index is None else ascii_uppercase[index]

    def submission(self, answers: Sequence[tuple[Sample, str]]) -> Any:
        """Map each id to the letter of its choice, or to its open answer."""
        entries = {}
        for sample, answer in answers:
            index = get_choice_index(sample, answer)
            entries[sample.id] = answer if index is None else ascii_uppercase[index]
        return entries


def has_mmmu_id(table: Table) -> bool:
    """Tell whether the first row of `table` has an id such as `validation_Art_Theory_4`."""
    id_parts = _SAMPLE_ID.fullmatch(str(table.first_record.get("id"))) if table.has_columns("id") else None
    return id_parts is not None and id_parts[1] in _DISCIPLINES


def _parse_choices(record: dict[str, Any]) -> list[str]:
    if isinstance(record.get("index2ans"), dict):
        return [str(text) for _, text in sorted(record["index2ans"].items())]
    options = parse_list(record.get("options"))
    if len(options) == 1 and isinstance(options[0], list):  # A few published rows nest the list.
        options = options[0]
    return [str(option) for option in options]


def _parse_gold(cell: Any) -> tuple[str, ...]:
    """Parse one answer, or a list of accepted ones, which the Hugging Face copy stores as a string."""
    if is_blank(cell) or cell == _HIDDEN_ANSWER:
        return ()
    is_list = isinstance(cell, list) or str(cell).startswith(("['", '["'))
    return tuple(map(parse_text, parse_list(cell) if is_list else [cell]))
