"""MMStar: multiple-choice questions that cannot be answered without the image. The choices are in the question."""

import re
from collections.abc import Sequence
from pathlib import Path
from string import ascii_uppercase

from hopscope.core.prompt import LETTER_INSTRUCTION
from hopscope.core.sample import Sample
from hopscope.data.tables import Table
from hopscope.tasks.benchmarks.base import Benchmark
from hopscope.tasks.choices import find_exact_choice, parse_inline_choices
from hopscope.tasks.extraction import UNPARSED
from hopscope.tasks.submissions import format_id, write_spreadsheet

_OFFICIAL_LETTER = re.compile(r"(?:\(|option |the answer is )?([a-d])")
_SUBMITTED_COLUMNS = ("category", "l2_category", "bench")


class MmstarTask(Benchmark):
    """The MMStar benchmark."""

    name = "mmstar"
    description = "MMStar: vision-dependent multiple-choice questions in six categories"
    metric = "choice"
    groups = ("category", "l2_category")
    instruction = LETTER_INSTRUCTION.removesuffix(".")
    submission_file = "submission.xlsx"
    hub_dataset = "Lin-Chen/MMStar"

    @classmethod
    def recognizes(cls, table: Table) -> bool:
        has_source = table.has_columns("bench") or table.has_columns("meta_info")
        return has_source and table.has_columns("index", "question", "category", "l2_category")

    @property
    def has_lettered_choices(self) -> bool:
        """True, since each question labels its choices."""
        return True

    def format_question(self, sample: Sample) -> str:
        return super().format_question(sample).replace(" Please answer yes or no.", "")

    @classmethod
    def answer_in(cls, reply: str, sample: Sample, prefer_letter: bool) -> str:
        """Apply the official rule: the first character, after an optional "(", "option " or "the answer is "."""
        if sample.choices:
            return super().answer_in(reply, sample, prefer_letter)
        # A program may answer with a choice's text, whose first character is not a letter label.
        index = None if prefer_letter else find_exact_choice(reply, parse_inline_choices(sample.question), True)
        if index is not None:
            return ascii_uppercase[index]
        letter = _OFFICIAL_LETTER.match(reply.strip().lower().replace("\n", " "))
        return letter[1].upper() if letter else UNPARSED

    def write_submission(self, directory: Path, answers: Sequence[tuple[Sample, str]]) -> None:
        """Write the table that the official scorer reads."""
        rows: list[list[str | int | None]] = [["index", "question", "answer", *_SUBMITTED_COLUMNS, "prediction"]]
        for sample, answer in answers:
            cells = [sample.metadata.get(column) for column in _SUBMITTED_COLUMNS]
            rows.append([format_id(sample.id), sample.question, sample.answer, *cells, answer])
        write_spreadsheet(directory / self.submission_file, rows)
