"""Signatures that score or select among a few possible answers. Each docstring is the model's instruction."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import dspy

from hopscope.signatures.answering import Images
from hopscope.signatures.choices import format_choices, get_option_labels
from hopscope.signatures.forms import ChoiceForm, FieldValues, Form, ShortAnswer


@dataclass(frozen=True, kw_only=True)
class HiddenForm(Form):
    """An input that constrains the completion and is left out of the prompt."""

    def write(self, value: Any) -> str:
        return ""


@dataclass(frozen=True, kw_only=True)
class ScoredOptionForm(Form):
    """One of the `options` input. The prediction also gets `probabilities`, one for each option."""

    max_tokens: int = 16
    needs_odds: bool = True

    def pattern(self, inputs: FieldValues) -> str:
        return ChoiceForm(options=tuple(inputs["options"])).pattern(inputs)

    def read(self, text: str, inputs: FieldValues) -> Any:
        return ChoiceForm(options=tuple(inputs["options"])).read(text, inputs)

    def possible_replies(self, inputs: FieldValues) -> Sequence[str]:
        return inputs["options"]


@dataclass(frozen=True, kw_only=True)
class PrefixedForm(Form):
    """An input that is written after `prefix`."""

    prefix: str

    def write(self, value: Any) -> str:
        return f"{self.prefix} {value}"


@dataclass(frozen=True, kw_only=True)
class LetteredListForm(Form):
    """A list of choices, which starts on a new line below the field's label."""

    def write(self, value: Any) -> str:
        return f"\n{format_choices(value)}" if value else ""


@dataclass(frozen=True, kw_only=True)
class OptionLetterForm(Form):
    """The letter of one of the `choices` input, after the prefill "Answer:"."""

    lead: str = "Answer:"

    def pattern(self, inputs: FieldValues) -> str:
        return ChoiceForm(options=tuple(self.possible_replies(inputs))).pattern(inputs)

    def possible_replies(self, inputs: FieldValues) -> Sequence[str]:
        return get_option_labels(len(inputs["choices"]))

    def write(self, value: Any) -> str:
        return f"{self.lead} {value}"

    def read(self, text: str, inputs: FieldValues) -> Any:
        return text.strip().removeprefix(self.lead).strip().removesuffix(".")


class ChooseLetter(dspy.Signature):
    """Answer with the letter."""

    image: Images = dspy.InputField()
    question: Annotated[str, PrefixedForm(prefix="Question:")] = dspy.InputField()
    choices: Annotated[list[str], LetteredListForm()] = dspy.InputField()
    letter: Annotated[str, OptionLetterForm()] = dspy.OutputField()


class BriefAnswer(dspy.Signature):
    """Give a very brief answer."""

    image: Images = dspy.InputField()
    question: str = dspy.InputField()
    answer: ShortAnswer = dspy.OutputField()


class Pick(dspy.Signature):
    """Give a very brief answer."""

    image: Images = dspy.InputField()
    question: str = dspy.InputField()
    options: Annotated[list[str], HiddenForm()] = dspy.InputField()
    answer: Annotated[str, ScoredOptionForm()] = dspy.OutputField()


Verify = Pick.with_instructions("Answer yes or no.")
