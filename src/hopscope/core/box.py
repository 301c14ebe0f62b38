"""The bounding box type and its geometry. Coordinates are fractions of the upright image, from its top left corner."""

from collections.abc import Sequence

Box = tuple[float, float, float, float]  # left, top, right, bottom

_COORDINATE_DIGITS = 4
_MIN_SALIENT_AREA_RATIO = 0.25


def clip_box(left: float, top: float, right: float, bottom: float) -> Box:
    """Return the box with each coordinate clipped to [0, 1] and rounded to 4 digits."""
    return _clip_coordinate(left), _clip_coordinate(top), _clip_coordinate(right), _clip_coordinate(bottom)


def compute_area(box: Box) -> float:
    """Return the area of `box`, or 0 if its width or height is negative."""
    left, top, right, bottom = box
    return max(0, right - left) * max(0, bottom - top)


def compute_intersection_area(first: Box, second: Box) -> float:
    """Return the area that both boxes cover."""
    horizontal_gap, vertical_gap = compute_gaps(first, second)
    return max(0, -horizontal_gap) * max(0, -vertical_gap)


def compute_iou(first: Box, second: Box) -> float:
    """Return the intersection over union of two boxes, or 0 if they are disjoint or empty."""
    intersection = compute_intersection_area(first, second)
    if not intersection:
        return 0.0
    return intersection / (compute_area(first) + compute_area(second) - intersection)


def compute_gaps(first: Box, second: Box) -> tuple[float, float]:
    """Return the horizontal and vertical distance between two boxes. It is negative on an axis where they overlap."""
    horizontal_gap = max(first[0], second[0]) - min(first[2], second[2])
    vertical_gap = max(first[1], second[1]) - min(first[3], second[3])
    return horizontal_gap, vertical_gap


def compute_enclosing_box(boxes: Sequence[Box]) -> Box:
    """Return the smallest box that contains all of `boxes`, which must not be empty."""
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def is_salient(box: Box, reference: Box) -> bool:
    """Return whether `box` has over a quarter of the area of `reference`. A smaller object counts as background."""
    return compute_area(box) > compute_area(reference) * _MIN_SALIENT_AREA_RATIO


def _clip_coordinate(coordinate: float) -> float:
    return round(min(max(coordinate, 0.0), 1.0), _COORDINATE_DIGITS)
