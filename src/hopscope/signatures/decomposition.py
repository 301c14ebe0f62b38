"""Signatures that split a question into single-hop steps. Each docstring is the model's instruction."""

from typing import Annotated

import dspy
from pydantic import BaseModel, Field

from hopscope.core.paths import StepType, Triplet
from hopscope.signatures.answering import Images
from hopscope.signatures.path_forms import TripletList


class PlannedStep(BaseModel):
    question: str
    look_at: str | None


class PlanSteps(dspy.Signature):
    """Split the question into the fewest simple questions that lead to its answer, in order. A question may refer to
    earlier answers. For each, name the visible object to look at closely, or give null."""

    question: str = dspy.InputField()
    steps: Annotated[list[PlannedStep], Field(min_length=1, max_length=4)] = dspy.OutputField()


class WrittenStep(BaseModel):
    question: str
    answer: str | None
    relation: str
    type: StepType
    objects: list[str]
    remaining_question: str | None


class SplitIntoSteps(dspy.Signature):
    """Split the question into the fewest single-hop questions that lead to its answer. Each names what the earlier
    steps found, has one short answer, and doesn't contain that answer. Give null for an answer that you can't know.
    The last step has the question's answer. A step is visual if the image shows its answer, and beyond-visual if it
    needs knowledge. List the visible objects that it is about. Its remaining question is the whole question with the
    answers so far filled in, or null for the last step."""

    image: Images = dspy.InputField(default=None)
    question: str = dspy.InputField()
    choices: list[str] | None = dspy.InputField(default=None)
    answer: str = dspy.InputField()
    explanation: str | None = dspy.InputField(default=None)
    knowledge: Annotated[list[Triplet] | None, TripletList()] = dspy.InputField(default=None)
    steps: list[WrittenStep] = dspy.OutputField()
