"""Signatures that generate and rewrite questions. Each docstring is the model's instruction."""

from dataclasses import dataclass
from typing import Annotated, Any

import dspy

from hopscope.core.chains import Chain
from hopscope.signatures.forms import FieldValues, Form, LineForm, SentencesForm


@dataclass(frozen=True, kw_only=True)
class ChainForm(Form):
    """A chain, written as its triplets. The value may also be the nested lists that `dspy.Module.save` stores."""

    def write(self, value: Any) -> str:
        return str(Chain.from_lists(*value))


@dataclass(frozen=True, kw_only=True)
class QuestionForm(Form):
    """A line that ends at its question mark."""

    max_tokens: int = 128

    def pattern(self, inputs: FieldValues) -> str:
        return r"[^\s?][^\n?]*[?\uff1f\u061f]"

    def description(self) -> str:
        return "Give one question, and nothing else."


class WriteQuestion(dspy.Signature):
    """Write a question that follows the chain to the answer."""

    chain: Annotated[Chain, ChainForm()] = dspy.InputField()
    answer: str = dspy.InputField()
    question: Annotated[str, QuestionForm()] = dspy.OutputField()


class RewriteQuestion(dspy.Signature):
    """Add the last link of the chain to the simpler question."""

    chain: Annotated[Chain, ChainForm()] = dspy.InputField()
    answer: str = dspy.InputField()
    simpler_question: str = dspy.InputField()
    question: Annotated[str, QuestionForm()] = dspy.OutputField()


class RateWording(dspy.Signature):
    """Is the question fluent and grammatical?"""

    wording: str = dspy.InputField()
    fluent: bool = dspy.OutputField()


class FollowTemplate(dspy.Signature):
    """Question:"""  # generators are fine-tuned on this prompt, so it must not change

    image: dspy.Image | None = dspy.InputField(default=None)
    template: str = dspy.InputField()
    question: Annotated[str, QuestionForm()] = dspy.OutputField()


class AddHop(dspy.Signature):
    """Make the question harder: describe the bridge entity as the captions do, and keep the answer."""

    original_question: str = dspy.InputField()
    short_answer: str = dspy.InputField()
    captions: str = dspy.InputField()
    bridge_entity: str = dspy.InputField()
    complex_question: Annotated[str, LineForm()] = dspy.OutputField()


class ListThings(dspy.Signature):
    """Describe this image in one sentence that names the main objects."""

    # The output is prose, because a small model that is constrained to a list repeats itself.
    image: dspy.Image = dspy.InputField()
    sentences: Annotated[list[str], SentencesForm(max_tokens=64)] = dspy.OutputField()


def format_generator_template(chain: Chain, answer: str | None, simpler_question: str | None) -> str:
    """Format the prompt of a fine-tuned MultiStepGen model.

    Args:
        chain: The reasoning chain.
        answer: The answer, or None for the ablation without it.
        simpler_question: The question with one hop less, or None for the first hop or the ablation without rewriting.

    Returns:
        The `template` input of `FollowTemplate`.
    """
    hop_count = len(chain.links)
    text = f"This is a {hop_count}-hop question, the reasoning chain is {chain}"
    if simpler_question:
        text += f", the {hop_count - 1}-hop question is {simpler_question}"
    if answer:
        text += f" and the answer is {answer}" if simpler_question else f", and the answer is {answer}"
    return text + "."
