"""MathVista: mathematical reasoning on figures, with choices or with an integer, decimal or list as the answer."""

import re
from collections.abc import Sequence
from dataclasses import replace
from string import ascii_uppercase
from typing import Any, ClassVar

from hopscope.core.prompt import TaskPrompt
from hopscope.core.sample import Sample
from hopscope.data.cells import is_blank, parse_list, parse_text
from hopscope.data.tables import Table
from hopscope.signatures.choices import format_choices
from hopscope.tasks.benchmarks.base import Benchmark
from hopscope.tasks.extraction import UNPARSED, Extraction
from hopscope.tasks.numbers import extract_numbers
from hopscope.tasks.official_metrics import match_mathvista_choice

_INSTRUCTION = "Hint: Please answer the question {}, at the end."
_ANSWER_REQUESTS = {
    "text": "and provide the correct option letter, e.g., A, B, C, D",
    "integer": "requiring an integer answer and provide the final value, e.g., 1, 2, 3",
    "float1": "requiring a floating-point number with one decimal place and provide the final value, "
    "e.g., 1.2, 1.3, 1.4",
    "float2": "requiring a floating-point number with two decimal places and provide the final value, "
    "e.g., 1.23, 1.34, 1.45",
    "list": "requiring a Python list as an answer and provide the final list, e.g., [1, 2, 3], [1.2, 1.3, 1.4]",
}
_LIST = re.compile(r"\[([^\[\]]*+)\]")
_SUBMITTED_COLUMNS = ("question_type", "answer_type", "precision", "metadata")


class MathvistaTask(Benchmark):
    """The MathVista benchmark, with lmms-eval's `cot` prompt.

    The official pipeline asks GPT-4 to extract each answer. Here hopscope's extractor does that, unless a result file
    already has an `extraction`.
    """

    name = "mathvista"
    description = "MathVista: mathematical reasoning on figures"
    metric = "mathvista"
    groups = ("question_type", "answer_type", "task")
    renamed_columns: ClassVar = {"pid": "id", "decoded_image": "image"}
    ignored_columns = ("choices", "answer", "query", "response", "extraction", "prediction", "true_false")
    max_tokens = 16384
    submission_file = "submission.json"
    hub_dataset = "AI4Math/MathVista"

    @classmethod
    def recognizes(cls, table: Table) -> bool:
        return table.has_columns("pid", "question", "question_type", "answer_type", "precision")

    @property
    def has_lettered_choices(self) -> bool:
        """True, since the benchmark's prompt labels the choices."""
        return True

    def sample(self, record: dict[str, Any]) -> Sample:
        row = record | {"task": (record.get("metadata") or {}).get("task")}
        if record.get("decoded_image"):  # The Hugging Face copy's `image` is only the file's name.
            row.pop("image", None)
        sample = super().sample(row)
        gold = record.get("answer")
        choices = tuple(map(str, parse_list(record.get("choices")))) or None
        if is_blank(gold):
            return replace(sample, choices=choices)
        return replace(sample, choices=choices, answers=(gold if isinstance(gold, str) else parse_text(gold),))

    def finalize_samples(self, samples: list[Sample]) -> list[Sample]:
        """Return `samples` unchanged, since their gold answers are already texts."""
        return samples

    def build_prompt(self, sample: Sample) -> TaskPrompt:
        text = f"Question: {self.format_question(sample)}"
        if sample.metadata.get("unit"):
            text += f" (Unit: {sample.metadata['unit']})"
        if sample.choices:
            text += f"\nChoices:\n{format_choices(sample.choices, '({})')}"
        answer_type = str(sample.metadata.get("answer_type"))
        if answer_type == "float":
            answer_type += str(sample.metadata.get("precision"))
        request = _ANSWER_REQUESTS.get(answer_type, "and provide the final value")
        return TaskPrompt(text, _INSTRUCTION.format(request), max_tokens=self.max_tokens, answer_format="free")

    def normalize_question(self, text: str) -> str:
        """Mask the numbers, which some result files have as the variables N_0, N_1 of an earlier release."""
        return re.sub(r"N_\d++|\d++(?:\.\d++)?", "#", text)

    def is_submission(self, table: Table) -> bool:
        return table.has_columns("extraction")

    def get_prediction_columns(self) -> Sequence[str]:
        return ("extraction", "response")

    @classmethod
    def extract_answer(cls, response: str, sample: Sample, prefer_letter: bool) -> Extraction:
        """Extract a choice, a number or a list, in the form of an official `extraction`."""
        answer, status = super().extract_answer(response, sample, prefer_letter)
        if sample.choices:
            if answer not in sample.choices or status != "parsed":
                return Extraction(UNPARSED, "unparsed" if status == "parsed" else status)
            if match_mathvista_choice(answer, sample.choices) != answer:  # The text would be read as another letter.
                return Extraction(f"({ascii_uppercase[sample.choices.index(answer)]}) {answer}")
            return Extraction(answer)
        lists = _LIST.findall(answer)
        if sample.metadata.get("answer_type") == "list" and lists:
            return Extraction(f"[{', '.join(item.strip() for item in lists[-1].split(','))}]")
        numbers = extract_numbers(answer)
        if len(numbers) != 1:
            return Extraction(UNPARSED, "ambiguous" if numbers else "unparsed")
        return Extraction(f"{numbers[0].value:.12g}")

    @classmethod
    def answer_in(cls, reply: str, sample: Sample, prefer_letter: bool) -> str:
        return cls.extract_answer(reply, sample, prefer_letter).answer

    def submission(self, answers: Sequence[tuple[Sample, str]]) -> Any:
        """Build the result file that the official `calculate_score.py` reads."""
        return {
            sample.id: {
                "pid": sample.id,
                "choices": sample.choices,
                **{column: sample.metadata.get(column) for column in _SUBMITTED_COLUMNS},
                "extraction": answer,
            }
            for sample, answer in answers
        }
