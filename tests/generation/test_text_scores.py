"""Tests for `score_generator`. Expected values are derived from each metric's published formula. Java is required."""

import math

import dspy
import pytest
from support import build_gqa_record, write_json

import hopscope

pytestmark = pytest.mark.slow


QUESTION_BY_ANSWER = {
    "kite": "WHAT is the man holding?",
    "boy": "Who sits beside the lamp?",
    "leaf": "Giraffes chew acacias?",
}


class LookupGenerator(dspy.Module):
    def forward(self, chain, answer, image, seed):
        if answer not in QUESTION_BY_ANSWER:
            raise ValueError("unsupported chain")
        return dspy.Prediction(question=QUESTION_BY_ANSWER[answer])


@pytest.fixture(scope="module")
def generator_scores(tmp_path_factory, small_config):
    one_hop_steps = ("select: giraffe (1)", "relate: _,chewing,o (2)", "query: name")
    two_hop_steps = ("select: rock (3)", "relate: giraffe,near,s (1)", *one_hop_steps[1:])
    records = {
        "1": build_gqa_record("What is the man on the horse holding?", "kite", steps=one_hop_steps),
        "2": build_gqa_record("Who sits beside a lamp?", "boy", steps=one_hop_steps),
        "3": build_gqa_record("Giraffes chew purple acacias?", "leaf", steps=two_hop_steps),
        "4": build_gqa_record("Zebras graze?", "grass", steps=two_hop_steps),
    }
    data = write_json(tmp_path_factory.mktemp("dvqa") / "gqa.json", records)
    return hopscope.score_generator(data, program=LookupGenerator(), config=small_config)


@pytest.fixture
def scores(generator_scores):
    """Return the 1-hop scores. Without punctuation the references have 8 and 5 tokens, and each candidate has 5."""
    return generator_scores["by_hops"]["1"]


def compute_f_score(precision, recall, beta=1.2):
    return (1 + beta**2) * precision * recall / (recall + beta**2 * precision)


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_bleu_is_the_geometric_mean_of_ngram_precisions_with_a_brevity_penalty(scores, order):
    precisions = [(5 + 4) / 10, (3 + 2) / 8, (2 + 1) / 6, (1 + 0) / 4]
    brevity_penalty = math.exp(1 - 13 / 10)
    expected = brevity_penalty * math.prod(precisions[:order]) ** (1 / order)
    assert scores[f"bleu_{order}"] == pytest.approx(100 * expected)


def test_rouge_l_is_the_mean_f_score_of_the_longest_common_subsequences(scores):
    expected = (compute_f_score(5 / 5, 5 / 8) + compute_f_score(4 / 5, 4 / 5)) / 2
    assert scores["rouge_l"] == pytest.approx(100 * expected)


def test_cider_is_the_mean_ngram_cosine_similarity_with_a_length_penalty(scores):
    # The references share no n-gram, so all IDF weights are equal and cancel out.
    first_cosines = [6 / math.sqrt(5 * 10), 3 / math.sqrt(4 * 7), 2 / math.sqrt(3 * 6), 1 / math.sqrt(2 * 5)]
    second_cosines = [4 / 5, 2 / 4, 1 / 3, 0]
    first_length_penalty = math.exp(-((8 - 5) ** 2) / (2 * 6**2))
    expected = 10 * (first_length_penalty * sum(first_cosines) / 4 + sum(second_cosines) / 4) / 2
    assert scores["cider"] == pytest.approx(expected)


def test_meteor_is_the_weighted_f_score_with_a_fragmentation_penalty(generator_scores):
    # METEOR 1.5 for English has alpha 0.85, beta 0.2 and gamma 0.6. Three of six content words match, in two chunks.
    recall = 3 / 6
    f_score = recall / (0.85 + 0.15 * recall)
    penalty = 0.6 * (2 / 3) ** 0.2
    assert generator_scores["by_hops"]["2"]["meteor"] == pytest.approx(100 * f_score * (1 - penalty))


def test_failed_question_is_reported_and_scored_as_empty(generator_scores):
    assert generator_scores["errors"] == 1
    assert "unsupported chain" in generator_scores["questions"]["4"]["error"]
    assert generator_scores["questions"]["4"]["written"] == ""
    assert generator_scores["by_hops"]["2"]["rouge_l"] == pytest.approx(100 * compute_f_score(3 / 3, 3 / 4) / 2)
