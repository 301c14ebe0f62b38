"""Define the signatures that answer a question about an image. Each class docstring is the model's instruction."""

from typing import Annotated, TypeAlias

import dspy

from hopscope.core.paths import StepType
from hopscope.signatures.forms import Rationale, ShortAnswer, ShortAnswerForm

Images: TypeAlias = dspy.Image | list[dspy.Image] | None


class Answer(dspy.Signature):
    """Answer the question using a single word or phrase."""

    image: Images = dspy.InputField()
    question: str = dspy.InputField()
    choices: list[str] | None = dspy.InputField(default=None)
    answer: ShortAnswer = dspy.OutputField()


# The same fields as `Answer`, but a question that carries a benchmark's prompt is asked with that prompt.
class AnswerWithTaskPrompt(dspy.Signature):
    """Answer the question using a single word or phrase."""

    image: Images = dspy.InputField()
    question: str = dspy.InputField()
    choices: list[str] | None = dspy.InputField(default=None)
    answer: Annotated[str, ShortAnswerForm(follows_task_prompt=True)] = dspy.OutputField()


class Reason(dspy.Signature):
    """Explain your reasoning in full sentences."""

    image: Images = dspy.InputField()
    question: str = dspy.InputField()
    choices: list[str] | None = dspy.InputField(default=None)
    rationale: Rationale = dspy.OutputField()


class ReasonFromAnswer(dspy.Signature):
    """Why is that the answer? Explain your reasoning."""

    image: Images = dspy.InputField()
    question: str = dspy.InputField()
    choices: list[str] | None = dspy.InputField(default=None)
    possible_answer: str = dspy.InputField()
    rationale: Rationale = dspy.OutputField()


class AnswerFromRationale(dspy.Signature):
    """Answer the question using a single word or phrase."""

    image: Images = dspy.InputField()
    rationale: Rationale = dspy.InputField()
    question: str = dspy.InputField()
    choices: list[str] | None = dspy.InputField(default=None)
    answer: ShortAnswer = dspy.OutputField()


class CompareAnswers(dspy.Signature):
    """Does the given answer mean the same as one of the gold answers?"""

    question: str = dspy.InputField()
    gold_answers: list[str] = dspy.InputField()
    given_answer: str = dspy.InputField()
    correct: bool = dspy.OutputField()


class ClassifyQuestion(dspy.Signature):
    """The question is about an image. Is its answer seen in the image (visual), or known otherwise (beyond-visual)?"""

    question: str = dspy.InputField()
    answer: str = dspy.InputField()
    type: StepType = dspy.OutputField()
