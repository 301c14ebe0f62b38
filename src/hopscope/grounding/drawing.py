"""Draw labeled grounding boxes on an image, for `hopscope ground --draw`."""

from collections.abc import Iterable
from itertools import cycle

from PIL import Image, ImageDraw

from hopscope.grounding.protocol import Grounding

_COLORS = ("#e69f00", "#56b4e9", "#009e73", "#f0e442", "#cc79a7", "#d55e00")  # a colorblind-safe palette


def draw_boxes(image: Image.Image, results: Iterable[Grounding]) -> Image.Image:
    """Draw each phrase's boxes in its own color, labeled with the phrase and its score.

    Args:
        image: The image, which is not modified.
        results: The groundings to draw.

    Returns:
        An annotated copy of `image`.
    """
    annotated = image.copy()
    draw = ImageDraw.Draw(annotated)
    width, height = image.size
    font_size = max(12, max(width, height) // 40)
    for result, color in zip(results, cycle(_COLORS), strict=False):
        label = f"{result.phrase} {result.score:.2f}"
        for left, top, right, bottom in result.boxes:
            top_left = (left * width, top * height)
            bottom_right = (right * width, bottom * height)
            draw.rectangle((top_left, bottom_right), outline=color, width=font_size // 6)
            draw.rectangle(draw.textbbox(top_left, label, font_size=font_size, anchor="la"), fill=color)
            draw.text(top_left, label, fill="black", font_size=font_size)
    return annotated
