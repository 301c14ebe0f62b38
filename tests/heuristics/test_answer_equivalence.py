"""The rules by which a diagnosis matches answers, and finds an answer in its own question."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hopscope.heuristics.answer_equivalence import is_equivalent_answer, leaks_answer

QUESTION = "What is on the table?"


@pytest.mark.parametrize(
    ("answer", "gold"),
    [
        ("Two", "2"),
        ("cups", "cup"),
        ("sofa", "couch"),
        ("wooden", "wood"),
        ("young woman", "person"),
        ("A cup is on the table", "cup"),
    ],
)
def test_equivalent_answers(answer, gold):
    assert is_equivalent_answer(answer, gold, QUESTION)


@pytest.mark.parametrize(
    ("answer", "gold"),
    [
        ("hot dog", "dog"),
        ("person", "woman"),
        ("man", "woman"),
        ("light blue", "dark blue"),
        ("not red", "red"),
        ("blue and red", "red"),
        ("blue, red", "red"),
        ("-5", "5"),
        ("no one", "no"),
        ("", "cup"),
    ],
)
def test_different_answers(answer, gold):
    assert not is_equivalent_answer(answer, gold, QUESTION)


@pytest.mark.parametrize(
    ("question", "answer", "expected"),
    [
        ("What is next to the cups?", "cup", True),
        ("红色的杯子是什么颜色", "红色", True),
        ("What is in the cupboard?", "cup", False),
        ("Is the cup red or blue?", "red", False),
        ("Is there no cup?", "no", False),
    ],
)
def test_leaks(question, answer, expected):
    assert leaks_answer(question, answer) is expected


@pytest.mark.parametrize(
    ("answer", "gold", "expected"), [("cow", "yes", True), ("horse", "yes", False), ("cow", "no", False)]
)
def test_naming_an_alternative_means_yes(answer, gold, expected):
    assert is_equivalent_answer(answer, gold, "Is there a giraffe or a cow?") is expected


@given(st.lists(st.sampled_from(["cup", "the", "no", "or", "-5", ",", "红", "'s"])).map(" ".join))
def test_an_answer_is_equivalent_to_itself_and_never_to_its_negation(answer):
    assert is_equivalent_answer(answer, answer, QUESTION)
    assert not is_equivalent_answer(f"not {answer}", answer, QUESTION)
