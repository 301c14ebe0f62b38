"""Tests of stemming, name matching and image placeholders, as the heuristics use them."""

import pytest

from hopscope.heuristics.english.name_matching import find_matching_names
from hopscope.heuristics.english.properties import get_kind
from hopscope.heuristics.image_references import verbalize_image_placeholders
from hopscope.tasks.stemming import stem_word

LABELS = ["person", "dog", "horse", "bus", "skis", "hat", "dining table", "tv", "stand", "wall"]


@pytest.mark.parametrize(
    "forms",
    [
        "sit sits sitting",
        "lie lies lying",
        "lady ladies lady's",
        "decorate decorated decorating",
        "business businesses",
    ],
)
def test_inflections_share_a_stem(forms):
    assert len(set(map(stem_word, forms.split()))) == 1


@pytest.mark.parametrize(
    "pair", ["office officer", "engine engineers", "control controller", "skateboard skateboarder", "anime animal"]
)
def test_derived_words_have_different_stems(pair):
    assert len(set(map(stem_word, pair.split()))) == 2


def test_office_is_not_a_kind_of_person():
    assert get_kind("office") is None


@pytest.mark.parametrize(
    "phrase",
    [
        "young woman",
        "officers",
        "adult",
        "two teenagers",
        "woman smiling",
        "young smiling woman",
        "woman wearing a hat",
        "man riding a horse",
        "man riding horse",
        "man who is smiling",
        "man next to a dog",
        "woman dressed in red",
        "group of people",
    ],
)
def test_phrase_for_people_matches_only_person(phrase):
    assert find_matching_names(phrase, LABELS) == {"person"}


@pytest.mark.parametrize(
    ("phrase", "expected_names"),
    [
        ("pair of skis", {"skis"}),
        ("dog chasing horses", {"dog"}),
        ("bus carrying passengers", {"bus"}),
        ("the woman's hat", {"hat"}),
        ("wood dining table", {"dining table"}),
        ("tv stands", {"stand"}),
        ("They are horses.", {"horse"}),
        ("The man is riding a horse.", {"horse"}),
        ("table runner", set()),
        ("office", set()),
        ("hot dog", set()),
        ("", set()),
    ],
)
def test_phrase_matches_by_its_head_noun(phrase, expected_names):
    assert find_matching_names(phrase, LABELS) == expected_names


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<image 1> Is the cat red?", "Is the cat red?"),
        ("Is the cat red?\n<image 1>", "Is the cat red?"),
        ("What is the man in <image 1> holding?", "What is the man in the image holding?"),
        ("<image 1> shows what?", "the image shows what?"),
        ("Is <image 1> darker than <image 2>?", "Is image 1 darker than image 2?"),
        ("<image 2>", "image 2"),
        (" Is 1 < 2? ", " Is 1 < 2? "),
    ],
)
def test_image_placeholders_become_words(text, expected):
    assert verbalize_image_placeholders(text) == expected
