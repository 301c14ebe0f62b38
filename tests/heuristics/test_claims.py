"""Tests of the rules by which the `best` program parses a question."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hopscope.heuristics.best.answer_options import (
    list_common_answers,
    parse_scale_question,
    parse_shared_property_question,
    parse_side_question,
)
from hopscope.heuristics.best.claims import (
    AlternativeClaim,
    AttributeClaim,
    ComparisonClaim,
    Decomposition,
    PresenceClaim,
    SideClaim,
    VerbatimClaim,
    decompose_question,
    normalize_question,
)


@pytest.mark.parametrize(
    ("question", "expected_claims"),
    [
        (
            "Is the kettle both big and grey?",
            [AttributeClaim("the kettle", "large"), AttributeClaim("the kettle", "gray")],
        ),
        ("Does the rug near the stove have round shape?", [AttributeClaim("the rug near the stove", "round")]),
        (
            "Are both the lid and the jar made of glass?",
            [AttributeClaim("the lid", "glass"), AttributeClaim("the jar", "glass")],
        ),
        ("Is this a wooden spoon?", [AttributeClaim("the spoon", "wood")]),
        ("Is the kettle on the left side of the photo?", [SideClaim("the kettle", "left")]),
        ("Is the kettle to the right of the stove?", [SideClaim("the kettle", "right", "the stove")]),
        ("Do the lid and the jar have the same color?", [ComparisonClaim("the lid", "the jar", "color", True)]),
        ("Is the shape of the lid different than the jar?", [ComparisonClaim("the lid", "the jar", "shape", False)]),
    ],
)
def test_question_is_decomposed_into_claims(question, expected_claims):
    assert decompose_question(question) == Decomposition(expected_claims)


def test_attribute_and_clause_apply_to_both_coordinated_nouns():
    expected_claims = [
        PresenceClaim("Are there any red kettles that are hot in the image?"),
        PresenceClaim("Are there any red pans that are hot in the image?"),
    ]
    decomposition = decompose_question("Do you see red kettles or pans that are hot?")
    assert decomposition == Decomposition(expected_claims, is_disjunction=True)


@pytest.mark.parametrize(
    "question",
    [
        "Is the man to the left of the car wearing a hat?",
        "Is the bird on a traffic light?",
        "Is the traffic light green?",
        "Is the girl holding a knife and fork?",
    ],
)
def test_other_yes_no_questions_are_kept_verbatim(question):
    assert decompose_question(question) == Decomposition([VerbatimClaim(question)])


@pytest.mark.parametrize("parse_question", [decompose_question, parse_side_question])
@pytest.mark.parametrize(
    "question",
    [
        "Is the kettle red or blue?",
        "Can you name this animal?",
        "Do you know what this is?",
        "Is there a dog and what color is it?",
        "Is there a dog? Name its breed.",
        "Which side is winning?",
        "",
    ],
)
def test_open_question_is_not_parsed_as_binary(question, parse_question):
    assert parse_question(question) is None


@pytest.mark.parametrize(
    ("question", "expected_claim"),
    [
        ("Which side is the jar on?", SideClaim("the jar", "left")),
        ("Is the jar to the right or to the left of the lid?", SideClaim("the jar", "left", "the lid")),
    ],
)
def test_side_question_becomes_claim_for_left(question, expected_claim):
    assert parse_side_question(question) == expected_claim


def test_scale_question_becomes_alternative_claim():
    question = "What's the height of the fence?"
    assert parse_scale_question(question) == AlternativeClaim(f"{question} Is it", "tall", "short")


def test_shared_property_question_gives_both_entities():
    assert parse_shared_property_question("What do the lid and the jar have in common?") == ("the lid", "the jar")


def test_common_answers_exclude_objects_that_the_question_mentions():
    answers = list_common_answers("Which kind of furniture is next to the chairs?")
    assert "desk" in answers
    assert "chair" not in answers


def test_common_answers_are_plural_for_plural_question():
    assert {"shelves", "couches"} <= set(list_common_answers("What are the pieces of furniture by the door?"))


def test_question_that_only_mentions_a_kind_has_no_common_answers():
    assert list_common_answers("What is on the furniture?") == []


WORDS = st.sampled_from(["is", "are", "there", "the", "both", "and", "or", "red", "left", "on", "of", "same", "color"])


@given(st.one_of(st.text(), st.lists(WORDS, max_size=70).map(" ".join)))
def test_any_text_is_parsed_consistently(text):
    decomposition = decompose_question(text)
    side_claim = parse_side_question(text)
    if decomposition is not None:
        assert decomposition.claims
        assert side_claim is None
    if side_claim is not None:
        assert side_claim.side == "left"
        assert side_claim.entity in normalize_question(text)
    assert set(list_common_answers(text)).isdisjoint(text.split())
