"""The `Grounder` interface, which locates phrases in an image, and its `Grounding` result."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import dspy

from hopscope.core.box import Box
from hopscope.errors import InputError


@dataclass(frozen=True)
class Grounding:
    """The result of looking for one phrase in an image.

    Attributes:
        phrase: The phrase, as it was passed.
        score: The confidence, from 0 to 1 on the grounder's own scale.
        found: Whether `score` reaches the grounder's threshold.
        boxes: The left, top, right and bottom of each match, as fractions of the upright image.
        box_scores: The score of each box, if the grounder provides them.
    """

    phrase: str
    score: float
    found: bool
    boxes: tuple[Box, ...] = ()
    box_scores: tuple[float, ...] = ()


class Grounder(Protocol):
    """Locates phrases in images. An implementation must be thread-safe, and does its own caching."""

    def ground(self, image: dspy.Image, phrases: Sequence[str]) -> list[Grounding]:
        """Look for phrases in an image.

        Args:
            image: The image.
            phrases: Noun phrases, such as "wooden table".

        Returns:
            One result for each phrase, in order.
        """
        ...


def get_current_grounder() -> Grounder:
    """Get the grounder from DSPy's settings.

    Returns:
        The grounder that `hopscope.configure`, `hopscope.using` or `dspy.context` has set.

    Raises:
        InputError: If none is set.
    """
    grounder = dspy.settings.get("grounder")
    if grounder is None:
        raise InputError("no grounder is set: call hopscope.configure() first")
    return grounder
