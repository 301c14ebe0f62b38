"""Read and write KtPrompt's demo bank, and load the demo files of the other built-in programs.

The built-in demos are model-labeled, and come from no data set.
"""

import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from hopscope.core.paths import Triplet
from hopscope.data.output_files import write_output
from hopscope.errors import InputError
from hopscope.tasks.question_reader import read_questions


class Demonstration(NamedTuple):
    """One example of a bank. If it only shows a caption's triplets, `question` and `answer` are empty."""

    question: str
    answer: str
    caption: str
    triplets: list[Triplet]


@cache
def built_in_bank() -> tuple[Demonstration, ...]:
    """Return the bank that ships with hopscope."""
    return tuple(read_bank(Path(__file__).with_name("bank.jsonl")))


def read_bank(file: str | Path) -> list[Demonstration]:
    """Read a bank.

    Args:
        file: A file of gold paths, in any format that `read_questions` accepts.

    Returns:
        One demonstration for each row.

    Raises:
        InputError: If a row lacks a path or a caption.
    """
    bank = []
    for sample in read_questions(file, quietly=True).examples:
        if sample.path is None or not sample.caption:
            advice = "" if sample.path is None else "; hopscope.draw_bank has the model write it"
            raise InputError(f"{file}, question {sample.id}: an example needs a path and a caption{advice}")
        bank.append(Demonstration(sample.question, sample.answer or "", sample.caption, list(sample.path)))
    return bank


def save_bank(file: str | Path, bank: Iterable[Demonstration] | None = None) -> None:
    """Write a bank in the format that `read_bank` reads.

    Args:
        file: The JSON Lines file to write.
        bank: The demonstrations. By default, the built-in bank.
    """
    lines = []
    for question, answer, caption, triplets in built_in_bank() if bank is None else bank:
        question_fields = {"question": question, "answer": answer} if question else {}
        lines.append(json.dumps(question_fields | {"caption": caption, "path": triplets}, ensure_ascii=False) + "\n")
    write_output(Path(file), "".join(lines))


def load_built_in_demos(name: str) -> list[dict[str, Any]]:
    """Return the rows of this package's file `name`.jsonl."""
    lines = Path(__file__).with_name(f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]
