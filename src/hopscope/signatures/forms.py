"""Define output formats (forms): how a typed value is written in a prompt, constrained by a regex, and parsed.

Attach a form to a type with `Annotated`, as `ShortAnswer` does. A type without one gets a form from its JSON schema.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any

FieldValues = Mapping[str, Any]

_SENTENCE_BOUNDARY = re.compile(
    r"(?<=[.!?])(?<!St\.)(?<!Mr\.)(?<!Mrs\.)(?<!Dr\.)(?<!Mt\.) (?![a-z])|(?<=[\u3002\uff01\uff1f])"
)
_LIST_MARKER = re.compile(r"^\s*(?:[-*\u2022]|(?:Step )?[0-9]+[.):])\s+")
# An ellipsis, or a dotted abbreviation such as "a.m.", "U.S." or "Ph.D.".
_SIGNIFICANT_FINAL_PERIOD = re.compile(r"(?:\.\.|[^\W\d_]\.[^\W\d_]\.)$")


def build_alternation(texts: Iterable[str]) -> str:
    """Build a regex that matches exactly the given texts.

    Args:
        texts: Literal texts.

    Returns:
        A non-capturing group. It avoids `re.escape`, which also writes escapes that outlines rejects.
    """
    return "(?:" + "|".join(re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text) for text in texts) + ")"


@dataclass(frozen=True, kw_only=True)
class Form:
    """The format of a field: free text, unless a subclass restricts it.

    In every method, `inputs` has the input values of the predictor call.

    Attributes:
        max_tokens: The token budget. Past it, the completion is closed as soon as the pattern allows, and counted as
            truncated. It is raised to fit the longest of `possible_replies`.
        lead: A prefill, which the model continues.
        may_be_cut: Whether a completion that a server truncated at the budget is usable. Otherwise it is an error.
        needs_odds: Whether the prediction also gets `probabilities`, one for each of `possible_replies`.
    """

    max_tokens: int = 256
    lead: str = ""
    may_be_cut: bool = False
    needs_odds: bool = False

    def pattern(self, inputs: FieldValues) -> str:
        """Return the regex for the text that the model may write after `lead`."""
        return r"\S[\s\S]*"

    def hint(self, inputs: FieldValues) -> str:
        """Return the sentence about this format that every prompt includes."""
        return ""

    def description(self) -> str:
        """Return the sentence about this format for a server that takes a JSON schema in place of the pattern."""
        return ""

    def json_schema(self, inputs: FieldValues) -> str | None:
        """Return the schema if the completion is JSON."""
        return None

    def write(self, value: Any) -> str:
        """Format a value as it appears in a prompt."""
        return str(value)

    def read(self, text: str, inputs: FieldValues) -> Any:
        """Parse a completion, which starts with `lead`, into the field's value."""
        return text.strip()

    def possible_replies(self, inputs: FieldValues) -> Sequence[str]:
        """Return all valid completions, or nothing if they can't be listed."""
        return ()


@dataclass(frozen=True, kw_only=True)
class LineForm(Form):
    """One line of text, with its length limits in characters."""

    min_length: int = 1
    max_length: int | None = None

    def pattern(self, inputs: FieldValues) -> str:
        min_repeats = max(self.min_length - 1, 0)
        max_repeats = "" if self.max_length is None else self.max_length - 1
        return rf"[^\s\x00][^\n\x00]{{{min_repeats},{max_repeats}}}\n?"

    def read(self, text: str, inputs: FieldValues) -> Any:
        return text.lstrip().removesuffix("\n") if self.min_length > 1 else text.strip()


@dataclass(frozen=True, kw_only=True)
class ChoiceForm(Form):
    """One of a fixed set of values, whose first letter the model may capitalize.

    Attributes:
        has_terminator: Whether a period or line break may always follow, and not only where one value starts another.
    """

    options: tuple[Any, ...]
    has_terminator: bool = False

    def pattern(self, inputs: FieldValues) -> str:
        spellings = sorted(self._map_spellings())
        # "hot" needs a natural way to stop short of "hot dog". Otherwise a terminator only costs a decoding step.
        needs_terminator = any(following.startswith(text) for text, following in pairwise(spellings))
        return build_alternation(spellings) + (r"[.\n]?" if self.has_terminator or needs_terminator else "")

    def possible_replies(self, inputs: FieldValues) -> Sequence[str]:
        return [self.write(option).strip() for option in self.options]

    def hint(self, inputs: FieldValues) -> str:
        return "Answer with one of: " + ", ".join(map(self.write, self.options)) + "."

    def write(self, value: Any) -> str:
        return str(getattr(value, "value", value))

    def read(self, text: str, inputs: FieldValues) -> Any:
        options_by_spelling = self._map_spellings()
        text = text.strip()
        return options_by_spelling[text if text in options_by_spelling else text.removesuffix(".")]

    def _map_spellings(self) -> dict[str, Any]:
        exact = {self.write(option).strip(): option for option in self.options}
        capitalized = {text[:1].upper() + text[1:]: option for text, option in exact.items()}
        return capitalized | exact


@dataclass(frozen=True, kw_only=True)
class YesNoForm(ChoiceForm):
    """A boolean, written as yes or no."""

    options: tuple[Any, ...] = (True, False)

    def hint(self, inputs: FieldValues) -> str:
        return "Answer yes or no."

    def write(self, value: Any) -> str:
        return "yes" if value else "no"


@dataclass(frozen=True, kw_only=True)
class ShortAnswerForm(Form):
    """A word or phrase, which ends only at a line break or the end token.

    In a call with a `choices` input, the prompt formatter replaces it with a `MultipleChoiceForm`.

    Attributes:
        follows_task_prompt: Whether a question that carries a benchmark's prompt is asked with that prompt.
        keeps_final_period: Whether `read` keeps a period that only ends the sentence.
    """

    max_tokens: int = 128  # some scripts take three tokens for each character
    follows_task_prompt: bool = False
    keeps_final_period: bool = False

    def pattern(self, inputs: FieldValues) -> str:
        return r"[^\s][^\n]*\n?"  # xgrammar takes ten times as long for each token if a line has inner structure

    def description(self) -> str:
        return "Give a word or a phrase, not a sentence."

    def read(self, text: str, inputs: FieldValues) -> Any:
        text = text.strip()
        if self.keeps_final_period or _SIGNIFICANT_FINAL_PERIOD.search(text[-4:]):
            return text
        return text.removesuffix(".").rstrip() or text


@dataclass(frozen=True, kw_only=True)
class UnconstrainedForm(Form):
    """Any text, which the adapter requests with no constraint at all."""

    max_tokens: int = 2048
    may_be_cut: bool = True


@dataclass(frozen=True, kw_only=True)
class SentencesForm(Form):
    """Any text, parsed into its distinct sentences. A line break also ends a sentence, and list markers are removed."""

    may_be_cut: bool = True

    def write(self, value: Any) -> str:
        return value if isinstance(value, str) else " ".join(value)

    def read(self, text: str, inputs: FieldValues) -> Any:
        lines = (_LIST_MARKER.sub("", line) for line in text.splitlines())
        sentences = (sentence.strip() for line in lines for sentence in _SENTENCE_BOUNDARY.split(line))
        return list(dict.fromkeys(filter(None, sentences)))  # a repeated sentence is not a further reasoning step


ShortAnswer = Annotated[str, ShortAnswerForm()]
Rationale = Annotated[list[str], SentencesForm()]
