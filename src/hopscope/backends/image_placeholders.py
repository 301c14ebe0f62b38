"""Interleave a turn's images with its text, at the positions of `<image N>` placeholders."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from hopscope.data.image_loader import LazyImage
from hopscope.errors import InputError

IMAGE_PLACEHOLDER = re.compile(r"<image ([0-9]{1,9})>")


class TextSegment(NamedTuple):
    """A piece of a turn's text.

    Attributes:
        text: The text.
        has_placeholders: Whether `<image N>` in it positions an image. It does not in model output.
        is_image_slot: Whether the images that no placeholder names replace this segment, if there are any.
    """

    text: str
    has_placeholders: bool = False
    is_image_slot: bool = False


def interleave_images(segments: Iterable[TextSegment], images: Sequence[LazyImage]) -> list[str | LazyImage]:
    """Build the content of a user turn.

    Each image is sent once, at its first placeholder. A later placeholder becomes the words "image N". As in
    lmms-eval's MMMU task, the whitespace next to a positioned image is removed.

    Args:
        segments: The turn's text, in order.
        images: The turn's images. `<image N>` refers to `images[N - 1]`.

    Returns:
        The text and the images in order. Those that no placeholder names are at the image slot, or else first. No text
        is empty.

    Raises:
        InputError: A placeholder refers to an image that is not in `images`.
    """
    pieces: list[str | LazyImage] = []
    positioned_numbers: set[int] = set()
    slot = slice(0, 0)
    for segment in segments:
        if segment.is_image_slot:
            slot = slice(len(pieces), len(pieces) + 1)
        first_text, *rest = IMAGE_PLACEHOLDER.split(segment.text) if segment.has_placeholders else [segment.text]
        pieces.append(first_text)
        for number, following_text in zip(map(int, rest[::2]), rest[1::2], strict=True):
            if not 1 <= number <= len(images):
                raise InputError(f"the text refers to <image {number}>, but the number of images is {len(images)}")
            pieces.append(f"image {number}" if number in positioned_numbers else images[number - 1])
            pieces.append(following_text)
            positioned_numbers.add(number)

    other_images = [image for number, image in enumerate(images, start=1) if number not in positioned_numbers]
    if other_images:
        pieces[slot] = other_images
    content: list[str | LazyImage] = []
    for is_text, group in groupby(pieces, key=lambda piece: isinstance(piece, str)):
        if is_text:
            text = "".join(map(str, group))
            content.append(text.strip() if positioned_numbers else text)
        else:
            content.extend(group)
    return [part for part in content if part != ""]
