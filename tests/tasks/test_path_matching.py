"""Strict and partial matching of reasoning paths."""

from hypothesis import given
from hypothesis import strategies as st

from hopscope.tasks.path_metrics import is_path_match

GOLD_PATH = [("man", "wearing", "bathrobe"), ("man", "near", "shelf")]
PATHS = st.lists(st.tuples(*[st.sampled_from(["cat", "on", "mat"])] * 3), max_size=3)


def test_articles_inflection_and_spacing_are_ignored():
    assert is_path_match([("the men", "near", "Shelves"), ("man", "wears", "bath robe")], GOLD_PATH, 3)


def test_one_differing_part_is_only_a_partial_match():
    predicted = [("man", "wearing", "hat"), ("boy", "near", "shelf")]
    assert not is_path_match(predicted, GOLD_PATH, 3)
    assert is_path_match(predicted, GOLD_PATH, 2)


def test_one_triplet_cannot_match_two_gold_triplets():
    assert not is_path_match([("man", "wearing", "shelf"), ("x", "y", "z")], GOLD_PATH, 2)


@given(PATHS, PATHS)
def test_order_is_ignored_and_strict_implies_partial(predicted, gold):
    assert is_path_match(predicted + gold[::-1], gold, 3)
    assert is_path_match(predicted, gold, 3) <= is_path_match(predicted, gold, 2)
    assert is_path_match(predicted, gold, 2) == is_path_match(predicted[::-1], gold, 2)
