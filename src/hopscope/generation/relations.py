"""Classify scene-graph relations by their predicate, and test them against the bounding boxes of their objects."""

import re
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from hopscope.core.box import Box, compute_area, compute_gaps, compute_intersection_area
from hopscope.heuristics.english.word_lists import PREPOSITIONS

# Object names and predicates that a question can contain: one to five alphabetic words.
PLAIN_TEXT_PATTERN = re.compile(r"[^\W\d_]+(?:[ '-][^\W\d_]+){0,4}")
_MAX_NEARBY_GAP = 0.12  # as a fraction of the image's width or height
_PREDICATIVE_WORDS = ("next", "close", "stuck")  # can follow "is", like prepositions and participles
_EXCLUDED_PREDICATES = ("contain", "about", "for", "from")


class RelationKind(Enum):
    """A class of predicates. The value is the link's search cost, which is higher for less informative links."""

    ACTION = 0.0  # holding, sitting on
    CONTACT = 1.0  # on, in
    VERTICAL = 1.5  # above, under
    PROXIMITY = 2.0  # next to, behind
    HORIZONTAL = 3.0  # left, right


class DirectedRelation(NamedTuple):
    """A relation as seen from one of its objects, which is the subject if `outward` is True."""

    predicate: str
    outward: bool

    @property
    def kind(self) -> RelationKind | None:
        return classify_relation(self.predicate)

    def reverse(self) -> "DirectedRelation":
        return DirectedRelation(self.predicate, not self.outward)

    @property
    def is_physical(self) -> bool:
        return self.kind in (RelationKind.ACTION, RelationKind.CONTACT)

    @property
    def needs_relative_clause(self) -> bool:
        """Whether the link has no passive, as "worn by" is, and must be worded like "the table that the cup is on"."""
        return not self.outward and (" " in self.predicate or self.kind is not RelationKind.ACTION)


@lru_cache(maxsize=4096)
def classify_relation(predicate: str) -> RelationKind | None:
    """Classify a predicate.

    Args:
        predicate: A relation's name in the scene graph, such as "sitting on".

    Returns:
        Its kind, or None if it cannot follow "is" or does not count as a hop.
    """
    first_word = predicate.removeprefix("directly ").partition(" ")[0]
    is_participle = first_word.endswith(("ing", "ed", "n"))
    can_follow_copula = is_participle or first_word in PREPOSITIONS or first_word in _PREDICATIVE_WORDS
    if not can_follow_copula or not PLAIN_TEXT_PATTERN.fullmatch(predicate) or predicate in _EXCLUDED_PREDICATES:
        return None
    if re.search(r"\b(?:left|right)\b", predicate):
        return RelationKind.HORIZONTAL
    if re.search(r"\b(?:near|by|beside|next to|close to|behind|in front of|along|around)$|^at$", predicate):
        return RelationKind.PROXIMITY
    if re.search(r"\b(?:above|below|under|underneath|beneath|over)$", predicate):
        return RelationKind.VERTICAL
    return RelationKind.CONTACT if first_word in PREPOSITIONS else RelationKind.ACTION


def is_allowed_by_boxes(predicate: str, subject_box: Box, object_box: Box) -> bool:
    """Check whether a relation is geometrically possible.

    A scene graph omits most true relations, so the search treats every possible one as a source of ambiguity.

    Args:
        predicate: The relation's name.
        subject_box: The box of its subject.
        object_box: The box of its object.

    Returns:
        True if the boxes do not rule the relation out.
    """
    horizontal_gap, vertical_gap = compute_gaps(subject_box, object_box)
    match classify_relation(predicate):
        case RelationKind.HORIZONTAL:
            is_center_left = subject_box[0] + subject_box[2] < object_box[0] + object_box[2]
            return is_center_left == ("left" in predicate)
        case RelationKind.VERTICAL:
            is_center_higher = subject_box[1] + subject_box[3] < object_box[1] + object_box[3]
            return horizontal_gap < 0 and is_center_higher == predicate.endswith(("above", "over"))
        case RelationKind.PROXIMITY:
            return max(horizontal_gap, vertical_gap) < _MAX_NEARBY_GAP
    return is_overlapping(subject_box, object_box, min_fraction=0.4)


def is_confirmed_by_boxes(predicate: str, subject_box: Box, object_box: Box) -> bool:
    """Check whether the boxes clearly support a relation that the scene graph states.

    Args:
        predicate: The relation's name.
        subject_box: The box of its subject.
        object_box: The box of its object.

    Returns:
        True if the geometry is unambiguous, and for any action, which boxes cannot contradict.
    """
    horizontal_gap, vertical_gap = compute_gaps(subject_box, object_box)
    match classify_relation(predicate):
        case RelationKind.HORIZONTAL:
            min_width = min(subject_box[2] - subject_box[0], object_box[2] - object_box[0])
            return -horizontal_gap <= 0.5 * min_width and is_allowed_by_boxes(predicate, subject_box, object_box)
        case RelationKind.VERTICAL | RelationKind.PROXIMITY:
            return is_allowed_by_boxes(predicate, subject_box, object_box)
        case RelationKind.CONTACT if predicate in ("in", "inside"):
            return is_overlapping(subject_box, object_box, min_fraction=0.7)
        case RelationKind.CONTACT:
            return max(horizontal_gap, vertical_gap) < _MAX_NEARBY_GAP / 2
    return True


def is_overlapping(first: Box, second: Box, min_fraction: float) -> bool:
    """Check how much of the smaller box lies inside the larger one.

    Args:
        first: One box.
        second: The other box.
        min_fraction: The fraction of the smaller box's area that the intersection must exceed.

    Returns:
        True if the intersection exceeds that fraction.
    """
    smaller_area = min(compute_area(first), compute_area(second))
    return compute_intersection_area(first, second) > min_fraction * smaller_area
