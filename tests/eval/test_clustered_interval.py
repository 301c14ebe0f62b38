"""The confidence interval of an accuracy whose samples are clustered by image."""

import random

from hypothesis import given
from hypothesis import strategies as st

from hopscope.eval.statistics import compute_clustered_interval

TOLERANCE = 1e-9


@given(st.lists(st.tuples(st.integers(0, 5), st.sampled_from([0, 1 / 3, 1])), min_size=1))
def test_interval_contains_the_mean(scores):
    low, high = compute_clustered_interval(scores)
    mean = sum(score for _, score in scores) / len(scores)
    assert 0 <= low < high <= 1
    assert low - TOLERANCE <= mean <= high + TOLERANCE


def test_coverage_when_images_differ_in_difficulty():
    rng = random.Random(0)
    covered_count = 0
    for _ in range(400):
        accuracies = [rng.betavariate(1, 1) for _ in range(30)]
        scores = [(image, rng.random() < accuracy) for image, accuracy in enumerate(accuracies) for _ in range(20)]
        low, high = compute_clustered_interval(scores)
        covered_count += low <= 0.5 <= high
    assert 0.92 <= covered_count / 400 <= 0.98
