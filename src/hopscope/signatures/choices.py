"""Label the choices of a multiple-choice question with letters, and map a model's response back to a choice."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, count, islice, product
from string import ascii_uppercase
from typing import Any, Literal

from hopscope.signatures.forms import ChoiceForm, FieldValues, Form

# Many models introduce their choice. If the constraint forbade that, the choice would be made at a position where the
# model meant to write another word, and would follow the tail of its distribution.
ANSWER_PREAMBLE = re.compile(r"(?:Answer:|The (?:correct )?answer is) ")


def get_option_labels(option_count: int) -> list[str]:
    """Return the first `option_count` labels of the sequence A to Z, AA, AB and so on."""
    labels = chain.from_iterable(product(ascii_uppercase, repeat=length) for length in count(1))
    return ["".join(letters) for letters in islice(labels, option_count)]


def format_choices(choices: Sequence[Any], label_template: str = "{}.") -> str:
    """Format choices for a prompt, one on each line after its letter in `label_template`, such as "A. cat"."""
    labels = get_option_labels(len(choices))
    return "\n".join(f"{label_template.format(label)} {text}" for label, text in zip(labels, choices, strict=True))


def get_choices(values: FieldValues) -> list[str]:
    """Return the `choices` of a call's inputs or of a demo as strings, or an empty list if it has none."""
    choices = values.get("choices")
    if isinstance(choices, list | tuple) and all(isinstance(choice, str | int | float) for choice in choices):
        return [str(choice) for choice in choices]
    return []


def get_preamble_length(response: str) -> int:
    """Return the length of the `ANSWER_PREAMBLE` that `response` starts with, including whitespace, or 0."""
    match = ANSWER_PREAMBLE.match(response, len(response) - len(response.lstrip()))
    return match.end() if match else 0


def has_label_conflict(choices: Sequence[str]) -> bool:
    """Return whether a choice's text is the label of another choice, so that the response "B" has two meanings."""
    labels = get_option_labels(len(choices))
    texts = [_normalize_choice(choice).upper() for choice in choices]
    label_set = set(labels)
    return any(text in label_set and text != label for text, label in zip(texts, labels, strict=True))


def find_option_label(answer: str, choices: Sequence[str]) -> str | None:
    """Find the label of the choice whose text is `answer`.

    Args:
        answer: A choice's text. If no choice equals it, case and a final period are ignored.
        choices: The texts of all choices.

    Returns:
        The label, or None if `answer` is none of the choices.
    """
    labels = get_option_labels(len(choices))
    if answer in choices:
        return labels[choices.index(answer)]
    normalized = [_normalize_choice(choice) for choice in choices]
    return labels[normalized.index(_normalize_choice(answer))] if _normalize_choice(answer) in normalized else None


@dataclass(frozen=True, kw_only=True)
class MultipleChoiceForm(Form):
    """One of the `choices` input, after an optional `ANSWER_PREAMBLE`. Its value is the choice's text.

    Attributes:
        spelling: What the model may write: the option's "letter", the choice's "text", or "either". Use "either" only
            for choices without a label conflict.
    """

    max_tokens: int = 16
    spelling: Literal["letter", "text", "either"]

    def pattern(self, inputs: FieldValues) -> str:
        choice_form = ChoiceForm(options=tuple(self.possible_replies(inputs)), has_terminator=True)
        return f"(?:{ANSWER_PREAMBLE.pattern})?{choice_form.pattern(inputs)}"

    def possible_replies(self, inputs: FieldValues) -> Sequence[str]:
        return list(self.map_responses(inputs))

    def read(self, text: str, inputs: FieldValues) -> Any:
        """Return the chosen text. A response that is no option, which only an unconstrained server gives, is kept."""
        choices_by_response = self.map_responses(inputs)
        choice_form = ChoiceForm(options=tuple(choices_by_response))
        for response in (text, text[get_preamble_length(text) :]):
            with suppress(KeyError):
                return choices_by_response[choice_form.read(response, inputs)]
        return text.strip()

    def map_responses(self, inputs: FieldValues) -> dict[str, str]:
        """Map each valid response to its choice's text. Letters come first, in the order of the choices."""
        choices = get_choices(inputs)
        by_letter = dict(zip(get_option_labels(len(choices)), choices, strict=True))
        by_text = {choice.strip(): choice for choice in choices if choice.strip()}
        return {"letter": by_letter, "text": by_text, "either": by_letter | by_text}[self.spelling]


def _normalize_choice(text: str) -> str:
    return text.strip().removesuffix(".").lower()
