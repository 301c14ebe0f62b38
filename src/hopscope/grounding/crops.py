"""Crop an image to a region, so that a model can answer about an object without having to locate it first."""

from collections.abc import Sequence

import dspy

from hopscope.core.box import Box, clip_box, compute_area, compute_enclosing_box
from hopscope.data.image_file import crop_image
from hopscope.grounding.protocol import get_current_grounder
from hopscope.signatures.answering import Images

_MARGIN_FRACTION = 0.1  # of the region's width or height
_MIN_MARGIN = 0.02  # as a fraction of the image, like the area below
_MAX_CROP_AREA = 0.7


def crop_to_boxes(image: dspy.Image, boxes: Sequence[Box]) -> dspy.Image:
    """Crop an image to the region that encloses some boxes, with a margin.

    Args:
        image: The full image.
        boxes: At least one normalized box.

    Returns:
        The crop. If the region is empty or covers most of the image, `image` itself, whose encoding is cached.
    """
    left, top, right, bottom = compute_enclosing_box(boxes)
    x_margin = max(_MARGIN_FRACTION * (right - left), _MIN_MARGIN)
    y_margin = max(_MARGIN_FRACTION * (bottom - top), _MIN_MARGIN)
    region = clip_box(left - x_margin, top - y_margin, right + x_margin, bottom + y_margin)
    if 0 < compute_area(region) <= _MAX_CROP_AREA:
        return crop_image(image, region)
    return image


def add_phrase_crop(image: Images, phrase: str | None) -> Images:
    """Add a crop of the objects that a phrase names to an image. The model still gets the whole image.

    Args:
        image: The image. Several images, or None, are returned unchanged.
        phrase: A noun phrase for the current grounder, or None for no crop.

    Returns:
        The image and the crop, or `image` alone if the grounder has no box or the crop would cover most of it.
    """
    if not (isinstance(image, dspy.Image) and phrase and phrase.strip()):
        return image
    (grounding,) = get_current_grounder().ground(image, [phrase.strip()])
    crop = crop_to_boxes(image, grounding.boxes) if grounding.found and grounding.boxes else image
    return image if crop is image else [image, crop]
