"""Metrics and text normalization, applied to extracted answers."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hopscope import Task
from hopscope.core.sample import Sample
from hopscope.tasks.metrics import METRICS
from hopscope.tasks.normalization import normalize_text

TEXTS = st.text("abA 12.,-%!'[é猫。", min_size=1).map(str.strip).filter(bool)
AWKWARD_ANSWERS = st.sampled_from(
    ["False", "3.0", "U.K.", "9 a.m.", "B", "C, A", "AB-", "[2, 5)", "two", "The", "Answer: 5", "...", "0", "nan", "İ"]
)


def score_response(metric, response, *gold_answers, question=""):
    sample = Sample("1", "", question, gold_answers)
    return METRICS[metric](sample, Task.answer_in(response, sample, False))


@pytest.mark.parametrize(
    ("metric", "response", "gold", "expected"),
    [
        ("normalized", "2", "two", 1),
        ("normalized", "Twenty-one", "21", 1),
        ("normalized", "A dog", "dog", 1),
        ("normalized", "riding a horse", "riding horse", 1),
        ("normalized", "t shirt", "T-shirt", 1),
        ("normalized", "Yes!", "yes", 1),
        ("normalized", "yes", "TRUE", 1),
        ("normalized", "猫。", "猫", 1),
        ("normalized", "हाँ।", "हाँ", 1),
        ("normalized", "1,000", "1000", 1),
        ("normalized", "$3.10", "$3.1", 1),
        ("normalized", "-.25", "\N{MINUS SIGN}0.250", 1),
        ("normalized", "[2,5]", "[2, 5]", 1),
        ("normalized", "(2, 5)", "[2, 5]", 0),
        ("normalized", "-5", "5", 0),
        ("normalized", "-$5", "$5", 0),
        ("normalized", "2.5", "25", 0),
        ("normalized", "102", "10²", 0),
        ("normalized", "vitamin", "vitamin A", 0),
        ("normalized", "10", "A-10", 0),
        ("normalized", "and C", "A and C", 0),
        ("normalized", "AB", "AB-", 0),
        ("normalized", "C", "C#", 0),
        ("normalized", "C#", "C", 0),
        ("normalized", "?", "+", 0),
        ("exact", "Cat.", "cat", 1),
        ("exact", "U.K", "U.K.", 1),
        ("exact", "3", "3.0", 1),
        ("exact", "a cat", "cat", 0),
        ("loose", "men's room", "Men\N{RIGHT SINGLE QUOTATION MARK}s  room", 1),
        ("choice", "C. the third one", "C", 1),
        ("choice", "C and A", "A,C", 1),
        ("choice", "A", "A,C", 0),
        ("contains", "It is a red car.", "Red", 1),
        ("contains", "tired", "red", 0),
        ("contains", "It is 2.5", "5", 0),
        ("contains", "这是一只猫", "猫", 1),
        ("numeric", "about 104", "100", 1),
        ("numeric", "105", "100", 1),
        ("numeric", "106", "100", 0),
        ("numeric", "50%", "0.5", 1),
        ("numeric", "50%", "50", 1),
        ("numeric", "1/8", "0.125", 1),
        ("numeric", "1/8", "8", 0),
        ("numeric", "7 or 8", "8", 0),
        ("numeric", "1987", "1988", 0),
        ("numeric", "In 1988.", "1988", 1),
        ("numeric", "Spain", "spain", 1),
        ("anls", "coca cole", "Coca Cola", 8 / 9),
        ("anls", "pepsi", "Coca Cola", 0),
        ("chartqa", "1987", "1988", 1),
        ("chartqa", "0.01", "0", 0),
        ("mmmu", "So the current is 2.834 A", "2.83", 1),
        ("mmmu", "So the current is 2.9 A", "2.83", 0),
        ("iou", "[0, 0, 0.5, 1]", "[0, 0, 1, 1]", 1),
        ("iou", "[0, 0, 0.4, 1]", "[0, 0, 1, 1]", 0),
    ],
)
def test_score_of_one_answer(metric, response, gold, expected):
    assert score_response(metric, response, gold) == pytest.approx(expected)


def test_quantity_in_the_range_of_years_keeps_the_tolerance():
    assert score_response("numeric", "1987", "1988", question="How many were sold in that year?") == 1


@pytest.mark.parametrize("metric", METRICS)
@given(gold=TEXTS | AWKWARD_ANSWERS, vote_count=st.sampled_from([1, 10]))
def test_gold_scores_1_against_itself(metric, gold, vote_count):
    assert score_response(metric, gold, *[gold] * vote_count) == pytest.approx(1)


@given(st.sampled_from(sorted(METRICS)), TEXTS, st.lists(TEXTS, min_size=1, max_size=10))
def test_scores_are_from_0_to_1(metric, response, gold_answers):
    assert 0 <= score_response(metric, response, *gold_answers) <= 1


@pytest.mark.parametrize("match_count", range(11))
def test_vote_scores(match_count):
    votes = ["x"] * match_count + ["y"] * (10 - match_count)
    assert score_response("votes", "x", *votes) == min(1, match_count / 3)
    for metric in ("vqa", "textvqa", "vizwiz"):
        assert score_response(metric, "x", *votes) == pytest.approx(min(1, 0.3 * match_count))


@pytest.mark.parametrize(
    ("metric", "other_vote", "expected"),
    [("vqa", "few", 1), ("vqa", "two", 0), ("textvqa", "few", 1), ("textvqa", "two", 1), ("vizwiz", "two", 1)],
)
def test_only_vqa_skips_normalization_for_unanimous_votes(metric, other_vote, expected):
    assert score_response(metric, "2", *["two"] * 9, other_vote) == expected


@given(st.lists(st.sampled_from(["cat", "Two", "7", "t-shirt", "猫"]), min_size=1), st.sampled_from(["", "!", "。"]))
def test_case_articles_and_final_punctuation_are_ignored(words, punctuation):
    text = " ".join(words)
    assert normalize_text(f"The {text.upper()}{punctuation}") == normalize_text(text)
