"""The interface that every object detection model implements, and its raw output. This module does not import torch."""

from typing import NamedTuple, Protocol

from hopscope.data.image_loader import LazyImage

MAX_IMAGE_EDGE = 1333  # pixels; the detectors scale larger images down to this


class Detection(NamedTuple):
    """One predicted box, before any threshold is applied.

    Attributes:
        label: A class name, or for a zero-shot model the phrase.
        score: The confidence, from 0 to 1.
        box: Left, top, right and bottom, as fractions of the image. They may lie outside [0, 1].
    """

    label: str
    score: float
    box: list[float]


class DetectionModel(Protocol):
    """A loaded object detector."""

    def detect_objects(self, image: LazyImage, phrases: list[str]) -> list[Detection]:
        """Run the model on one image.

        Args:
            image: The image.
            phrases: The queries for a zero-shot model. A closed-set model ignores them.

        Returns:
            The predicted boxes.
        """
        ...
