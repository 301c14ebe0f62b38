"""The guide for rationales: it sets a minimum length, since a small model often only repeats the answer."""

from hopscope.heuristics.english.words import is_english
from hopscope.signatures.forms import FieldValues

_WORD = r"(?:[^\s.!?]|[0-9]\.[0-9])+"


class RationaleGuide:
    """Requires at least four words in the first sentence. Their content and the rest are unconstrained."""

    def pattern(self, inputs: FieldValues) -> str | None:
        """Return the pattern of the rationale, or None if the `question` input is not English."""
        return rf"{_WORD}(?: {_WORD}){{3}}[\s\S]*" if is_english(inputs["question"]) else None
