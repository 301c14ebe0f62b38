"""Base classes of the built-in benchmarks: the standard prompts, column mapping, and choices that have letters.

The prompts' wording is that of lmms-eval 0.7.3 (https://github.com/EvolvingLMMs-Lab/lmms-eval), since it is part of
each benchmark's protocol.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from string import ascii_uppercase
from typing import Any, ClassVar

from hopscope.core.prompt import LETTER_INSTRUCTION, SHORT_ANSWER_INSTRUCTION, TaskPrompt
from hopscope.core.sample import Sample
from hopscope.data.cells import normalize_column_name
from hopscope.signatures.choices import format_choices
from hopscope.tasks.choices import find_exact_choice
from hopscope.tasks.column_roles import list_override_columns
from hopscope.tasks.extraction import UNPARSED, Extraction
from hopscope.tasks.normalization import clean_answer
from hopscope.tasks.task import Task

ABSTAIN_INSTRUCTION = (
    f"When the provided information is insufficient, respond with 'Unanswerable'.\n{SHORT_ANSWER_INSTRUCTION}"
)


class Benchmark(Task):
    """A task with a prescribed prompt, whose official scorer compares the whole response with the gold answer.

    Attributes:
        instruction: The instruction that follows an open question.
        renamed_columns: The known name of each column that a layout names otherwise.
        ignored_columns: The columns that are not kept, because they are bulky or reveal the gold answer.
    """

    instruction: ClassVar[str | None] = SHORT_ANSWER_INSTRUCTION
    renamed_columns: ClassVar[Mapping[str, str]] = {}
    ignored_columns: ClassVar[Collection[str]] = ()

    def sample(self, record: dict[str, Any]) -> Sample:
        """Parse `record` after renaming and dropping columns, except those that the user named with `--column`."""
        if not (self.renamed_columns or self.ignored_columns):
            return super().sample(record)
        overridden = set(map(normalize_column_name, list_override_columns(self.roles.overrides)))
        row = {}
        for name, value in record.items():
            if normalize_column_name(name) in overridden:
                row[name] = value
            elif name not in self.ignored_columns:
                row[self.renamed_columns.get(name, name)] = value
        return super().sample(row)

    def format_question(self, sample: Sample) -> str:
        """Return the part of the prompt that precedes the choices and the instruction."""
        return f"{sample.hint}\n{sample.question}" if sample.hint else sample.question

    def build_prompt(self, sample: Sample) -> TaskPrompt:
        """Build the question with `instruction`, or with lettered choices and a request for the letter."""
        question = self.format_question(sample)
        if not sample.choices:
            return TaskPrompt(question, self.instruction, max_tokens=self.max_tokens)
        text = f"{question}\n{format_choices(sample.choices)}"
        return TaskPrompt(text, LETTER_INSTRUCTION, max_tokens=self.max_tokens, answer_format="letter")

    @classmethod
    def answer_in(cls, reply: str, sample: Sample, prefer_letter: bool) -> str:
        """Return the choice that `reply` selects, or else all of it in lower case without final periods."""
        if sample.choices:
            return super().answer_in(reply, sample, prefer_letter)
        return clean_answer(reply)


class YesNoBenchmark(Benchmark):
    """A benchmark whose answers are all yes or no."""

    @classmethod
    def extract_answer(cls, response: str, sample: Sample, prefer_letter: bool) -> Extraction:
        """Extract the answer, and mark any other than yes or no as unparsed."""
        extraction = super().extract_answer(response, sample, prefer_letter)
        is_parsed = extraction.answer in ("yes", "no") or extraction.status == "ambiguous"
        return extraction if is_parsed else Extraction(extraction.answer, "unparsed")


class LetterBenchmark(Benchmark):
    """A multiple-choice benchmark whose official scorer parses a letter from the response and compares letters."""

    @property
    def has_lettered_choices(self) -> bool:
        """True, since the benchmark's prompt labels the choices."""
        return True

    @classmethod
    def parse_choice(cls, response: str, choices: Sequence[str]) -> int | None:
        """Return the index that the official parser reads from `response`, or None if it reads none."""
        raise NotImplementedError

    @classmethod
    def answer_in(cls, reply: str, sample: Sample, prefer_letter: bool) -> str:
        """Return the choice that the official parser reads, unless a program gave the choice's text."""
        if not sample.choices:
            return super().answer_in(reply, sample, prefer_letter)
        exact_index = None if prefer_letter else find_exact_choice(reply, sample.choices, prefer_letter=False)
        if exact_index is not None:
            return sample.choices[exact_index]
        index = cls.parse_choice(reply, sample.choices)
        return UNPARSED if index is None else _identify_choice(sample.choices, index)

    def finalize_samples(self, samples: list[Sample]) -> list[Sample]:
        """Resolve only the gold answers that `attach_choices` did not, such as those of a user's own layout."""
        unresolved = [sample for sample in samples if sample.choices and sample.answer not in sample.choices]
        resolved = {id(old): new for old, new in zip(unresolved, super().finalize_samples(unresolved), strict=True)}
        return [resolved.get(id(sample), sample) for sample in samples]


def attach_choices(sample: Sample, choices: Sequence[str], gold_index: int | None) -> Sample:
    """Set a sample's choices verbatim, and its gold answer.

    Args:
        sample: The sample without choices.
        choices: The choices' texts. "None" and "nan" are real choices here.
        gold_index: The index of the correct choice, or None in a split without answers.

    Returns:
        The sample with the correct choice's text as its gold answer.

    Raises:
        ValueError: If `gold_index` is out of range.
    """
    if gold_index is None:
        return replace(sample, choices=tuple(choices), answers=())
    if not 0 <= gold_index < len(choices):
        raise ValueError(f"the answer has index {gold_index}, but there are {len(choices)} choices")
    answers = dict.fromkeys([choices[gold_index], _identify_choice(choices, gold_index)])
    return replace(sample, choices=tuple(choices), answers=tuple(answers))


def get_choice_index(sample: Sample, answer: str) -> int | None:
    """Return the index of the choice that the extracted `answer` denotes, or None if it denotes none."""
    choices = sample.choices or ()
    indexes = (index for index, text in enumerate(choices) if answer in (text, _identify_choice(choices, index)))
    return next(indexes, None)


def _identify_choice(choices: Sequence[str], index: int) -> str:
    """Return a choice's text, preceded by its letter if another choice has the same text."""
    text = choices[index]
    return f"{ascii_uppercase[index]}. {text}" if choices.count(text) > 1 else text
