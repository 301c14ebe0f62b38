"""The paired test and accuracy by group."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from hopscope.eval.statistics import estimate_accuracy_by_group, estimate_paired_change

SCORES = st.sampled_from([0.0, 1 / 3, 1.0])
SCORE_PAIRS = st.lists(st.tuples(st.integers(0, 5), SCORES, SCORES), min_size=1)


def test_interval_covers_95_percent_when_an_images_questions_are_correlated():
    rng = np.random.default_rng(0)
    trial_count = 400
    covered_count = 0
    for _ in range(trial_count):
        accuracies = rng.beta(0.5, 0.5, (25, 1, 2))  # of each image, before and after
        scores = (rng.random((25, 12, 2)) < accuracies).astype(float).tolist()
        pairs = [(image, before, after) for image in range(25) for before, after in scores[image]]
        lower, upper = estimate_paired_change(pairs)["interval"]
        covered_count += lower <= 0 <= upper
    assert covered_count / trial_count == pytest.approx(0.95, abs=0.03)


@given(SCORE_PAIRS)
def test_swapping_the_runs_mirrors_the_change(pairs):
    forward = estimate_paired_change(pairs)
    backward = estimate_paired_change([(image, after, before) for image, before, after in pairs])
    assert forward["interval"][0] <= forward["difference"] <= forward["interval"][1]
    assert forward["interval"] == pytest.approx([-bound for bound in reversed(backward["interval"])])
    assert forward["fixed"] == backward["broken"]


@given(st.lists(st.tuples(st.sampled_from([0.0, 1.0, 1.0, None]), SCORES, SCORES), min_size=1))
def test_verdict_holds_for_any_score_of_the_failed_samples(rows):
    pairs = []
    completed_pairs = []
    for index, (before, after, unknown_score) in enumerate(rows * 5):
        pairs.append((index, before, after))
        completed_pairs.append((index, unknown_score if before is None else before, after))
    verdict = estimate_paired_change(pairs)["verdict"]
    assert verdict in (None, estimate_paired_change(completed_pairs)["verdict"])


def test_interval_approaches_the_textbook_one_on_independent_samples():
    before, after = (np.random.default_rng(0).random((2, 2000)) < [[0.5], [0.55]]).astype(float)
    interval = estimate_paired_change(list(zip(range(2000), before, after, strict=True)))["interval"]
    expected = [100 * bound for bound in stats.ttest_rel(after, before).confidence_interval()]
    assert interval == pytest.approx(expected, abs=0.01)


def test_groups_are_sorted_by_value_and_count_their_errors():
    estimates = estimate_accuracy_by_group([(10, "a", 1.0), (2, "a", None), (2, "b", 1.0), (None, "c", 0.0)])
    assert list(estimates) == ["2", "10"]
    assert estimates["2"]["accuracy"] == 50
    assert estimates["2"]["errors"] == 1
