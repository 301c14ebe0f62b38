"""Geometric and lexical rules that propose a scene graph's objects and relations from detected boxes."""

from dataclasses import dataclass, field
from itertools import permutations

from hopscope.core.box import Box, compute_area, compute_gaps, compute_intersection_area, compute_iou, is_salient
from hopscope.heuristics.english.categories import UPPER_GARMENTS, get_category, is_amorphous, is_body_part
from hopscope.heuristics.english.name_matching import is_kind_of
from hopscope.heuristics.english.properties import ATTRIBUTES
from hopscope.heuristics.english.tagging import is_number
from hopscope.heuristics.english.word_lists import IMAGE_WORDS
from hopscope.heuristics.guides.keywords import extract_nouns
from hopscope.predict.tfidf import iterate_ngrams
from hopscope.tasks.stemming import get_lemmas, singularize, split_words

_DUPLICATE_IOU = 0.7
_MIN_CROP_AREA = 0.015  # of the image
_MIN_SUPPORTED_AREA = 0.006  # of the image; a detector's label for a smaller object on a table is unreliable
# Overlaps are fractions of the first object's box.
_MAX_OCCLUSION_OVERLAP = 0.3
_MIN_SUPPORT_OVERLAP = 0.6
_MIN_HOLDING_OVERLAP = 0.1


@dataclass(eq=False)
class DetectedObject:
    """An object of a proposed scene graph. Each of `relations` is a relation name and its object."""

    name: str
    box: Box
    colors: list[str] = field(default_factory=list)
    relations: list[tuple[str, "DetectedObject"]] = field(default_factory=list)

    def compute_overlap(self, other: "DetectedObject") -> float:
        """Return the fraction of this object's box that lies inside the box of `other`."""
        return compute_intersection_area(self.box, other.box) / compute_area(self.box)


def extract_object_names(sentences: list[str]) -> list[str]:
    """Return the distinct singular nouns of an image description that are worth detecting."""
    names = dict.fromkeys(_normalize_object_name(noun) for sentence in sentences for noun in extract_nouns(sentence))
    return list(filter(_is_detectable, names))


def suppress_duplicates(ranked_objects: list[DetectedObject]) -> list[DetectedObject]:
    """Apply non-maximum suppression, regardless of name, to objects that are sorted by descending score."""
    kept: list[DetectedObject] = []
    for candidate in ranked_objects:
        if all(compute_iou(candidate.box, other.box) < _DUPLICATE_IOU for other in kept):
            kept.append(candidate)
    return kept


def is_clearly_visible(target: DetectedObject, objects: list[DetectedObject]) -> bool:
    """Return whether a crop would show `target` at a usable size, without another of `objects` of the same name."""
    distractors = [other for other in objects if other is not target and other.name == target.name]
    is_occluded = any(target.compute_overlap(other) >= _MAX_OCCLUSION_OVERLAP for other in distractors)
    return compute_area(target.box) > _MIN_CROP_AREA and not is_occluded


def find_support_candidates(target: DetectedObject, objects: list[DetectedObject]) -> list[DetectedObject]:
    """Return the furniture and seats among `objects` that `target` may lie on."""
    if compute_area(target.box) <= _MIN_SUPPORTED_AREA or get_category(target.name) == "furniture":
        return []
    return [
        other
        for other in objects
        if other.name != target.name and _is_support(other) and target.compute_overlap(other) > _MIN_SUPPORT_OVERLAP
    ]


def find_action_candidates(person: DetectedObject, objects: list[DetectedObject]) -> dict[str, list[DetectedObject]]:
    """Return, for "holding", "riding" and "sitting on", the `objects` whose boxes allow that action of `person`."""
    objects_below = [other for other in objects if _is_below_person(other, person)]
    return {
        "holding": [other for other in objects if other not in objects_below and _is_within_reach(other, person)],
        "riding": [other for other in objects_below if not _is_support(other)],
        "sitting on": [other for other in objects_below if is_kind_of(other.name, "seat")],
    }


def find_upper_garment(answer: str) -> str | None:
    """Return the first upper-body garment that a model's answer names, or None."""
    ngrams = map(" ".join, iterate_ngrams(split_words(answer.lower()), 2))
    return next((name for name in ngrams if name in UPPER_GARMENTS), None)


def estimate_garment_box(person_box: Box) -> Box:
    """Return the part of a person's box between the head and the lower legs."""
    left, top, right, bottom = person_box
    height = bottom - top
    return left, top + 0.15 * height, right, bottom - 0.25 * height


def add_spatial_relations(objects: list[DetectedObject]) -> None:
    """Add left, right and "next to" relations. Objects that have another relation, such as "on", are not adjacent."""
    related_pairs = {frozenset((subject, other)) for subject in objects for _, other in subject.relations}
    for subject, other in permutations(objects, 2):
        if subject.box[2] <= other.box[0]:
            subject.relations.append(("to the left of", other))
        elif other.box[2] <= subject.box[0]:
            subject.relations.append(("to the right of", other))
        if frozenset((subject, other)) not in related_pairs and _are_adjacent(subject.box, other.box):
            subject.relations.append(("next to", other))


def _normalize_object_name(noun: str) -> str:
    """Return "car" for "two cars" and "parked cars". A compound such as "fire hydrant" is kept."""
    *modifiers, head = noun.split()
    noun_modifiers = [word for word in modifiers if "NOUN" in get_lemmas(word) and not is_number(word)]
    return " ".join([*noun_modifiers, singularize(head)])


def _is_detectable(name: str) -> bool:
    """Return False for body parts and clothing, which belong to a person, and for regions without an outline."""
    head = name.rpartition(" ")[2]
    is_attribute = head in ATTRIBUTES and not get_category(head)  # "orange" is also a fruit
    if is_attribute or name.partition(" ")[0] in IMAGE_WORDS or name == "object":  # "the image shows objects"
        return False
    return not (is_body_part(head) or is_amorphous(name) or "clothing" in (get_category(name), get_category(head)))


def _is_support(target: DetectedObject) -> bool:
    return get_category(target.name) == "furniture" or is_kind_of(target.name, "seat")


def _is_below_person(target: DetectedObject, person: DetectedObject) -> bool:
    """Return whether `target` spans the person's center line, starts inside their box and reaches their legs."""
    left, top, right, bottom = person.box
    target_left, target_top, target_right, target_bottom = target.box
    reaches_legs = top < target_top < bottom and target_bottom > bottom - (bottom - top) / 5
    return reaches_legs and target_left < (left + right) / 2 < target_right


def _is_within_reach(target: DetectedObject, person: DetectedObject) -> bool:
    return compute_area(target.box) < compute_area(person.box) and target.compute_overlap(person) > _MIN_HOLDING_OVERLAP


def _are_adjacent(first: Box, second: Box) -> bool:
    """Return whether the boxes nearly touch at a similar depth: level bottom edges, and similar sizes."""
    horizontal_gap, _ = compute_gaps(first, second)
    min_width = min(first[2] - first[0], second[2] - second[0])
    min_height = min(first[3] - first[1], second[3] - second[1])
    is_level = abs(first[3] - second[3]) < min_height / 5
    is_similar_size = is_salient(first, second) and is_salient(second, first)
    return is_level and is_similar_size and abs(horizontal_gap) < min_width / 2
