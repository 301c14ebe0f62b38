"""Find bounding boxes, written as four coordinates, in a response or a gold answer."""

import re

from hopscope.core.box import Box

_COORDINATE = r"\s*+(-?(?:\d++(?:\.\d++)?|\.\d++)(?:e-?\d++)?)\s*+"
_POINT = rf"{_COORDINATE},{_COORDINATE}"
# Four numbers in a row, or two points: [l, t, r, b], (l, t, r, b) or (l, t), (r, b).
_BOX = re.compile(rf"(?:[\[(]|\A){_POINT}(?:[)\]]\s*+,\s*+[\[(]|,){_POINT}(?:[)\]]|\.?\Z)")


def find_boxes(text: str) -> list[Box]:
    """Return the distinct boxes in `text`, in order. The coordinates are left, top, right and bottom."""
    boxes = ((float(left), float(top), float(right), float(bottom)) for left, top, right, bottom in _BOX.findall(text))
    return list(dict.fromkeys(boxes))


def format_box(box: Box) -> str:
    """Format `box` as a list that `find_boxes` reads back without loss."""
    return str(list(box))
