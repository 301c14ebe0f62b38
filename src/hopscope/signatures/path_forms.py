"""Output formats for triplets and keywords. Their patterns constrain the punctuation, and not the words."""

import re
from dataclasses import dataclass
from typing import Any

from hopscope.core.paths import Triplet
from hopscope.signatures.forms import FieldValues, Form

EMPTY_LIST_TEXT = "none"
_TRIPLET_PART = r"(?:[^\s,()]|[0-9],[0-9]{2})(?:[^,()\n]|[0-9],[0-9]{2})*"  # a comma only inside a number
_RESERVED_CHARACTER = re.compile(r"[()]|(?<![0-9]),|,(?![0-9]{2})")


@dataclass(frozen=True, kw_only=True)
class TripletList(Form):
    """A list of triplets: `(man, holding, kite) (kite, above, beach)`, or `none`."""

    max_tokens: int = 128

    def pattern(self, inputs: FieldValues) -> str:
        triplet = rf"\({_TRIPLET_PART}, {_TRIPLET_PART}, {_TRIPLET_PART}\)"
        return rf"(?:{EMPTY_LIST_TEXT}|{triplet}(?: {triplet})*\n?)"

    def description(self) -> str:
        return (
            f"Write each triplet as (subject, relation, object), with a space between two, or write {EMPTY_LIST_TEXT}."
        )

    def write(self, value: Any) -> str:
        triplets = (Triplet(*map(_remove_reserved_characters, triplet)) for triplet in value)
        return " ".join(map(str, triplets)) or EMPTY_LIST_TEXT

    def read(self, text: str, inputs: FieldValues) -> Any:
        return [
            Triplet(*parts)
            for parts in re.findall(rf"\(({_TRIPLET_PART}), ({_TRIPLET_PART}), ({_TRIPLET_PART})\)", text)
        ]


@dataclass(frozen=True, kw_only=True)
class KeywordListForm(Form):
    """A list of keywords with a final period: `girl, fire hydrant.`, or `none.`"""

    max_tokens: int = 64

    def pattern(self, inputs: FieldValues) -> str:
        keyword = r"(?:[^\s,.]|[0-9][,.][0-9])(?:[^,.\n]|[0-9][,.][0-9])*"
        return rf"{keyword}(?:, {keyword})*[.\n]?"

    def description(self) -> str:
        return f"Separate the keywords by commas, or write {EMPTY_LIST_TEXT}."

    def write(self, value: Any) -> str:
        return (", ".join(value) or EMPTY_LIST_TEXT) + "."

    def read(self, text: str, inputs: FieldValues) -> Any:
        keywords = text.strip().removesuffix(".").split(", ")
        return [keyword for keyword in dict.fromkeys(keywords) if keyword.lower() != EMPTY_LIST_TEXT]


@dataclass(frozen=True, kw_only=True)
class LowerCaseForm(Form):
    """A lower-cased input. A word then has the same tokens there as in the path, so copying is easy to learn."""

    def write(self, value: Any) -> str:
        return str(value).lower()


@dataclass(frozen=True, kw_only=True)
class TrainedPath(Form):
    """A fine-tuned model's path: `man, holding, kite; kite, above, beach`, or `none`.

    Parentheses would cost tokens, and would change the tokenization of the first word.
    """

    max_tokens: int = 64

    def pattern(self, inputs: FieldValues) -> str:
        part = r"[^\s,;]+(?: [^\s,;]+)*"
        triplet = f"{part}, {part}, {part}"
        return f"(?:{EMPTY_LIST_TEXT}|{triplet}(?:; {triplet})*)"

    def write(self, value: Any) -> str:
        triplets = (", ".join(re.sub(r"[\s,;]+", " ", part).strip() for part in triplet) for triplet in value)
        return "; ".join(triplets).lower() or EMPTY_LIST_TEXT

    def read(self, text: str, inputs: FieldValues) -> Any:
        if text.strip() == EMPTY_LIST_TEXT:
            return []
        return [Triplet(*triplet.split(", ")) for triplet in text.strip().split("; ")]


def _remove_reserved_characters(part: str) -> str:
    return " ".join(_RESERVED_CHARACTER.sub(" ", part).split())
