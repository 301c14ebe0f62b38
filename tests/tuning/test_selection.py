"""Test how gains are estimated and candidates are selected, on simulated scores."""

import runpy
from pathlib import Path

import dspy
import numpy as np
import pytest

from hopscope.predict.reranker import RerankerInput
from hopscope.tuning.gold_answers import compute_smoothed_score
from hopscope.tuning.outcomes import Outcome, RunCost, compute_score_difference
from hopscope.tuning.selection import compute_net_gains, estimate_gains

simulate = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/selection.py"))["simulate"]
TRIAL_COUNT = 100


def build_differences(fixed_count, broken_count, question_count=150):
    unchanged_count = question_count - fixed_count - broken_count
    return np.random.default_rng(fixed_count).permutation(
        [1.0] * fixed_count + [-1.0] * broken_count + [0.0] * unchanged_count
    )


def estimate_siblings(*rows):
    return estimate_gains(np.array(rows), [0] * len(rows), range(len(rows[0])))


@pytest.mark.parametrize(("question_count", "min_share"), [(150, 0.5), (500, 0.7)])
def test_most_of_the_best_gain_is_captured_and_covered(question_count, min_share):
    summary = simulate("N(-1, 3)", question_count, uses_likelihood=False, trial_count=TRIAL_COUNT)
    assert summary.gain / summary.best_gain > min_share
    assert summary.coverage >= 90
    assert summary.inflation < 0.5


def test_little_is_lost_if_every_candidate_is_worse():
    assert simulate("all -3", 150, uses_likelihood=False, trial_count=TRIAL_COUNT).gain > -0.7


def test_estimate_shrinks_if_many_similar_candidates_were_tried():
    winner = build_differences(16, 8)
    others = [np.random.default_rng(seed).permutation(build_differences(12, 12)) for seed in range(19)]
    assert estimate_siblings(winner, *others).means[1] < estimate_siblings(winner).means[1] < winner.mean()


def test_large_gain_is_hardly_shrunk():
    posterior = estimate_siblings(build_differences(70, 4), build_differences(10, 10))
    assert posterior.means[1] == pytest.approx(66 / 150, abs=0.02)


def test_gain_of_a_child_includes_that_of_its_parent():
    differences = np.array([build_differences(70, 4), build_differences(0, 0)])
    posterior = estimate_gains(differences, [0, 1], range(150))
    assert posterior.means[2] == pytest.approx(posterior.means[1])


def test_gain_on_one_image_is_less_certain_than_one_on_many():
    differences = np.array([[1.0] * 10 + [0.0] * 90])
    on_one_image = estimate_gains(differences, [0], [index // 10 for index in range(100)])
    on_many_images = estimate_gains(differences, [0], [index % 10 for index in range(100)])
    assert on_one_image.compute_interval(1)[0] < 0 < on_many_images.compute_interval(1)[0]


@pytest.mark.parametrize(("token_ratio", "expected_index"), [(1, 1), (8, 0)])
def test_small_gain_does_not_pay_for_many_tokens(token_ratio, expected_index):
    posterior = estimate_siblings(build_differences(9, 3))
    assert compute_net_gains(posterior, np.array([1, token_ratio]), max_cost=10).argmax() == expected_index


def test_max_cost_below_one_selects_the_cheapest_that_is_no_worse():
    posterior = estimate_siblings(build_differences(9, 3), build_differences(4, 4), build_differences(2, 30))
    assert compute_net_gains(posterior, np.array([1, 0.7, 0.5, 0.2]), max_cost=0.9).argmax() == 2


def test_failure_of_the_parent_is_no_gain():
    assert compute_score_difference(Outcome(None, RunCost(), error="timeout"), Outcome(1.0, RunCost())) == 0


@pytest.mark.parametrize(
    ("answer", "score", "tokens", "expected"),
    [
        ("red", 1, {"red": 0.5, "blue": 0.5}, 0.5),
        ("red", 1, {"red": 0.6, "re": 0.2, "blue": 0.2}, 0.9),
        ("blue", 0, {"blue": 0.6, "green": 0.2, "red": 0.2}, 0.1),
        ("blue", 0, {"blue": 0.6, "green": 0.4}, 0),
        ("red cup", 0, {"red": 0.6, "blue": 0.4}, None),
        ("blue", 1, {"blue": 0.6, "red": 0.4}, None),
        ("red", 1, {"blue": 0.6, "red": 0.4}, None),
    ],
)
def test_score_is_smoothed_only_where_the_first_token_explains_it(answer, score, tokens, expected):
    run = RerankerInput("What color?", "image", answer, None, tokens)
    assert compute_smoothed_score(dspy.Example(answer="red"), score, run) == pytest.approx(expected)
