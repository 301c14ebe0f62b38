"""The `Sample` record: one question with its images, choices and gold labels."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from hopscope.core.chains import Chain
from hopscope.core.paths import Triplet
from hopscope.core.steps import QuestionStep

_CHOICE_SEPARATOR = " | "


@dataclass(frozen=True, slots=True)
class Sample:
    """One question. A scored program receives its images, `hint`, `question` and `choices`, and never its gold labels.

    `<image N>` in the question, the hint or a choice refers to `images[N - 1]`.

    Attributes:
        id: An identifier that is unique in the data set.
        image: The first image's path, relative to the image directory. Empty if there is no image.
        question: Empty for a caption with its path, and for an answer key without question text.
        answers: One gold answer, several accepted answers, or annotators' votes. A choice is given as its text.
        choices: The options of a multiple-choice question.
        counted: False if the official scorer excludes the sample.
        hops: The number of relations that the question follows.
        kind: Whether the question is open or binary, in GQA's sense.
        steps: The length of the GQA program, as the official scorer counts it.
        type: The reasoning type that an analysis assigned.
        path: The gold reasoning path.
        path_error: The reason why no gold path could be built.
        chain: The gold path as a chain, if it is linear.
        caption: A gold label, unless there is no question.
        more_images: The paths of the images after the first.
        metadata: The columns that have no role.
        hint: Context that is part of the model's input.
        question_steps: The file's `steps`: one single-hop question for each hop, with its gold answer.
        functional_program: The gold program, as text that only the sample's task parses.
    """

    id: str
    image: str
    question: str
    answers: tuple[str, ...] = ()
    choices: tuple[str, ...] | None = None
    counted: bool = True
    hops: int | None = None
    kind: Literal["open", "binary"] | None = None
    steps: int | None = None
    type: str | None = None
    path: tuple[Triplet, ...] | None = None
    path_error: str | None = None
    chain: Chain | None = None
    caption: str | None = None
    more_images: tuple[str, ...] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)
    hint: str | None = None
    question_steps: tuple[QuestionStep, ...] = ()
    functional_program: str | None = field(default=None, repr=False)  # stored runs have a hash of the repr

    @property
    def answer(self) -> str | None:
        """The most frequent gold answer."""
        return max(dict.fromkeys(self.answers), key=self.answers.count, default=None)

    @property
    def images(self) -> tuple[str, ...]:
        """The paths of all images, in order."""
        return (self.image, *self.more_images) if self.image else ()

    @property
    def text(self) -> str:
        """The question, or the caption if there is no question."""
        return self.question or self.caption or ""

    @property
    def cluster(self) -> str:
        """The key that groups dependent samples. Intervals and splits keep the samples of one image together."""
        return self.image or self.text or self.id

    def get_path_inputs(self) -> dict[str, str | None]:
        """Return the inputs of a program that extracts reasoning paths.

        Returns:
            The question and answer, or the caption if there is no question. A question's gold caption is excluded.
        """
        if self.question:
            return {"question": self.question, "answer": self.answer}
        return {"caption": self.caption}


def join_choices(texts: Iterable[str]) -> str:
    """Represent a selection of choices as one answer.

    Args:
        texts: The texts of the selected choices, in the order of the choices.

    Returns:
        The string that gold answers and predictions both use. For one choice, it is that choice's text.
    """
    return _CHOICE_SEPARATOR.join(texts)
