"""The steps of a question: single-hop questions with gold answers, which no scored program receives."""

from dataclasses import dataclass
from typing import Literal

from hopscope.core.box import Box
from hopscope.core.paths import StepType

StepSource = Literal["file", "program", "scene-graph", "path", "model"]


@dataclass(frozen=True, slots=True)
class QuestionStep:
    """One hop of a question, as a question of its own with the earlier steps' answers filled in.

    Attributes:
        question: The single-hop question.
        answer: Its gold answer, or None if that can't be known. A diagnosis leaves such a step out, and counts it.
        box: The region that holds the step's subject and its answer.
        relation: The relation or attribute that the step asks about, such as "on" or "color".
        type: Whether the image alone shows the answer. None counts as visual.
        remaining_question: The whole question with this step and the earlier ones resolved. It has the same answer.
        other_answers: Further answers that are also correct.
        object_names: The objects that the step is about. If there is no `box`, the grounder locates them.
    """

    question: str
    answer: str | None
    box: Box | None = None
    relation: str | None = None
    type: StepType | None = None
    remaining_question: str | None = None
    other_answers: tuple[str, ...] = ()
    object_names: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Decomposition:
    """The steps of one question, and where they come from.

    Attributes:
        source: A file's `steps`, a GQA program without or with its scene graph, a gold `path`, or a model.
        steps: All steps in order, including those whose answer is unknown. A step's hop is its position, from 1.
        distrust_reason: Why no cause may rest on these steps, as a short phrase that is the same for every question
            to which it applies. None if they can be trusted.
    """

    source: StepSource
    steps: tuple[QuestionStep, ...]
    distrust_reason: str | None = None
