"""Tests of the geometric and lexical rules that propose scene graphs."""

from hopscope.heuristics.scene_layout import (
    DetectedObject,
    add_spatial_relations,
    extract_object_names,
    find_action_candidates,
    find_support_candidates,
    suppress_duplicates,
)


def test_object_names_exclude_clothing_body_parts_and_regions():
    sentences = ["The image shows two parked cars, a fire hydrant and the sky.", "A man in a hat raises his hand."]
    assert extract_object_names(sentences) == ["car", "fire hydrant", "man"]


def test_duplicate_box_with_lower_score_is_suppressed():
    cat = DetectedObject("cat", (0.1, 0.1, 0.5, 0.5))
    duplicate = DetectedObject("dog", (0.1, 0.1, 0.5, 0.52))
    cup = DetectedObject("cup", (0.6, 0.6, 0.8, 0.8))
    assert suppress_duplicates([cat, duplicate, cup]) == [cat, cup]


def test_support_candidate_is_furniture_that_contains_the_object():
    cup = DetectedObject("cup", (0.4, 0.4, 0.5, 0.5))
    table = DetectedObject("table", (0.2, 0.3, 0.8, 0.9))
    others = [table, DetectedObject("bus", table.box), DetectedObject("desk", (0.0, 0.0, 0.3, 0.3))]
    assert find_support_candidates(cup, others) == [table]


def test_action_candidates_depend_on_position_and_kind():
    person = DetectedObject("man", (0.4, 0.1, 0.6, 0.7))
    cup = DetectedObject("cup", (0.55, 0.3, 0.65, 0.4))
    horse = DetectedObject("horse", (0.2, 0.4, 0.8, 0.9))
    bench = DetectedObject("bench", horse.box)
    candidates = find_action_candidates(person, [cup, horse, bench])
    assert candidates == {"holding": [cup], "riding": [horse], "sitting on": [bench]}


def test_adjacent_objects_get_side_and_next_to_relations():
    cup = DetectedObject("cup", (0.1, 0.5, 0.3, 0.8))
    jar = DetectedObject("jar", (0.32, 0.45, 0.5, 0.8))
    add_spatial_relations([cup, jar])
    assert cup.relations == [("to the left of", jar), ("next to", jar)]
    assert jar.relations == [("to the right of", cup), ("next to", cup)]
