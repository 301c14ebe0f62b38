"""Confidence intervals for accuracy, and the paired test for a change in accuracy.

Questions on one image are not independent, so every variance here is cluster-robust, with Bell and
McCaffrey's correction for clusters of unequal size. A score is from 0 to 1, and a score of None is a failed sample.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from scipy.special import stdtrit

from hopscope.core.records import AccuracyEstimate, PairedChange, Verdict

Item = TypeVar("Item")
ClusteredScore = tuple[Hashable, float | None]  # cluster, score
ScorePair = tuple[Hashable, float | None, float | None]  # cluster, score before, score after
_SIGNIFICANCE_LEVEL = 0.05
_PSEUDO_OBSERVATION_COUNT = 4  # as in Agresti and Coull's interval


class _ClusteredMean(NamedTuple):
    """A mean, the cluster-robust variance of the sum, and its degrees of freedom. Both are 0 for a single cluster."""

    mean: float
    sum_variance: float
    degrees_of_freedom: float


class _PairedTest(NamedTuple):
    """The mean difference of paired scores, and its confidence interval."""

    mean: float
    standard_error: float
    lower: float
    upper: float

    @property
    def verdict(self) -> Verdict:
        if self.lower > 0:
            return "better"
        if self.upper < 0:
            return "worse"
        return "within noise"


def estimate_accuracy(scores: Sequence[ClusteredScore]) -> AccuracyEstimate:
    """Estimate the accuracy of clustered scores.

    Args:
        scores: (cluster, score) pairs. A score of None counts as an error, and as 0.

    Returns:
        The accuracy and its 95% interval, in percent.
    """
    error_count = sum(score is None for _, score in scores)
    if not scores:
        return AccuracyEstimate(n=0, correct=0, accuracy=None, interval=None, errors=error_count)
    filled_scores = [(cluster, score or 0.0) for cluster, score in scores]
    correct = math.fsum(score for _, score in filled_scores)
    return AccuracyEstimate(
        n=len(scores),
        correct=correct,
        accuracy=100 * correct / len(scores),
        interval=[100 * bound for bound in compute_clustered_interval(filled_scores)],
        errors=error_count,
    )


def estimate_accuracy_by_group(scores: Iterable[tuple[Any, Hashable, float | None]]) -> dict[str, AccuracyEstimate]:
    """Estimate the accuracy of each group of samples.

    Args:
        scores: (group, cluster, score) triples. Those whose group is None are omitted.

    Returns:
        An estimate for each group, keyed by the group as a string, in the groups' sort order.
    """
    groups = group_by(scores, lambda triple: triple[0])
    return {
        name: estimate_accuracy([(cluster, score) for _, cluster, score in triples]) for name, triples in groups.items()
    }


def group_by(items: Iterable[Item], get_group: Callable[[Item], Any]) -> dict[str, list[Item]]:
    """Partition items into groups.

    Args:
        items: The items, whose order each group keeps.
        get_group: Returns an item's group as a sortable value, or None to omit the item.

    Returns:
        The items of each group, keyed by the group as a string, in the groups' sort order (2 before 10).
    """
    groups: dict[Any, list[Item]] = defaultdict(list)
    for item in items:
        groups[get_group(item)].append(item)
    groups.pop(None, None)
    return {str(group): groups[group] for group in sorted(groups)}


def compute_clustered_interval(scores: Sequence[tuple[Hashable, float]]) -> tuple[float, float]:
    """Compute the 95% Wilson interval at the effective sample size, with Student's t.

    The effective size is `p(1 - p) / V`, where V is the cluster-robust variance of the mean, or the variance for
    independent scores if that is larger. When p is 0 or 1, it is the effective number of clusters.

    Args:
        scores: One or more (cluster, score) pairs.

    Returns:
        The lower and upper bound, from 0 to 1. A single cluster gives (0, 1).
    """
    mean, sum_variance, degrees_of_freedom = _compute_clustered_mean(scores)
    if not degrees_of_freedom:
        return 0.0, 1.0
    sample_count = len(scores)
    binomial_variance = mean * (1 - mean)
    # Fractional scores, such as means over repeats, vary less than binary ones. The pseudo-observations are binary, so
    # that a few similar scores do not give a narrow interval.
    sum_of_squares = math.fsum((score - mean) ** 2 for _, score in scores)
    padded_sum_of_squares = sum_of_squares + _PSEUDO_OBSERVATION_COUNT * binomial_variance
    score_variance = padded_sum_of_squares / (sample_count + _PSEUDO_OBSERVATION_COUNT)
    variance = max(sum_variance / sample_count**2, score_variance / sample_count)
    effective_size = binomial_variance / variance if binomial_variance else degrees_of_freedom + 1
    weight = _get_critical_value(degrees_of_freedom) ** 2 / effective_size
    center = mean + weight / 2
    half_width = math.sqrt(weight * binomial_variance + weight**2 / 4)
    lower = (center - half_width) / (1 + weight)
    upper = (center + half_width) / (1 + weight)
    return min(max(lower, 0.0), mean), max(min(upper, 1.0), mean)


def estimate_paired_change(
    pairs: Sequence[ScorePair],
    missing: int = 0,
    comparison_count: int = 1,
    failed_shares: Sequence[tuple[float, float]] | None = None,
) -> PairedChange:
    """Estimate the change in accuracy between two runs on the same samples.

    A failed sample counts as 0 in the figures, but its true score could be anything, and so could both scores of a
    missing sample. The verdict is None unless it holds with all of those in favor of either run, and it is None if
    every sample of a run failed.

    Args:
        pairs: One or more (cluster, score before, score after) triples.
        missing: The number of samples that have not been run yet.
        comparison_count: The number of comparisons that are read together. Bonferroni's correction widens the
            interval, so that all of their intervals hold at once with 95% confidence.
        failed_shares: For each pair, the share of its repeats that failed before and after, which its mean scores count
            as 0. By default it is 1 for a score of None, and otherwise 0.

    Returns:
        The change in percentage points, with its interval and verdict.
    """
    if failed_shares is None:
        failed_shares = [(before is None, after is None) for _, before, after in pairs]
    observed = [(cluster, (after or 0.0) - (before or 0.0)) for cluster, before, after in pairs]
    test = _run_paired_test(observed, comparison_count)
    differences = [after - before for _, before, after in pairs if before is not None and after is not None]
    error_counts = [sum(shares[side] > 0 for shares in failed_shares) for side in (0, 1)]
    verdict: Verdict | None = test.verdict
    if missing or any(error_counts):
        observed += [(("missing", index), 0.0) for index in range(missing)]
        unknown_shares = [*failed_shares, *[(1.0, 1.0)] * missing]
        for favors_after in (False, True):
            imputed = _impute_differences(observed, unknown_shares, favors_after)
            if _run_paired_test(imputed, comparison_count).verdict != test.verdict:
                verdict = None
        if any(all(shares[side] == 1 for shares in failed_shares) for side in (0, 1)):
            verdict = None
    return PairedChange(
        n=len(pairs),
        before=100 * math.fsum(before or 0.0 for _, before, _ in pairs) / len(pairs),
        after=100 * math.fsum(after or 0.0 for _, _, after in pairs) / len(pairs),
        difference=100 * test.mean,
        interval=[100 * test.lower, 100 * test.upper],
        verdict=verdict,
        fixed=sum(difference > 0 for difference in differences),
        broken=sum(difference < 0 for difference in differences),
        errors=error_counts,
        comparison_count=comparison_count,
    )


def _impute_differences(
    differences: Sequence[tuple[Hashable, float]], unknown_shares: Sequence[tuple[float, float]], favors_after: bool
) -> list[tuple[Hashable, float]]:
    """Count the unknown share of each score as correct in the favored run. `differences` count it as wrong in both."""
    return [
        (cluster, difference + unknown_after if favors_after else difference - unknown_before)
        for (cluster, difference), (unknown_before, unknown_after) in zip(differences, unknown_shares, strict=True)
    ]


def _run_paired_test(differences: Sequence[tuple[Hashable, float]], comparison_count: int = 1) -> _PairedTest:
    """Apply Student's t to the cluster-robust variance of the differences.

    As in Agresti and Min's interval, half a pseudo-observation is added in each direction. That adds 1 to the sum of
    squares, so a few changes in one direction are not significant.
    """
    mean, sum_variance, degrees_of_freedom = _compute_clustered_mean(differences)
    if not degrees_of_freedom:
        return _PairedTest(mean, math.inf, -1.0, 1.0)
    standard_error = math.sqrt(sum_variance + 1) / len(differences)
    half_width = _get_critical_value(degrees_of_freedom, comparison_count) * standard_error
    return _PairedTest(mean, standard_error, max(mean - half_width, -1.0), min(mean + half_width, 1.0))


def _compute_clustered_mean(values: Sequence[tuple[Hashable, float]]) -> _ClusteredMean:
    """Compute the CR2 variance and its Satterthwaite degrees of freedom, in their closed forms for a mean.

    A large cluster pulls the mean toward itself, which shrinks its own residual. CR2 divides each squared residual by
    one minus the cluster's share of the samples. For G equal clusters, that is G / (G - 1), with G - 1 degrees.
    """
    mean = math.fsum(value for _, value in values) / len(values)
    residuals: dict[Hashable, float] = defaultdict(float)
    for cluster, value in values:
        residuals[cluster] += value - mean
    if len(residuals) < 2:
        return _ClusteredMean(mean, 0.0, 0.0)
    shares = {cluster: size / len(values) for cluster, size in Counter(cluster for cluster, _ in values).items()}
    sum_variance = math.fsum(residual**2 / (1 - shares[cluster]) for cluster, residual in residuals.items())
    weights = [share**2 / (1 - share) for share in shares.values()]
    cross_terms = math.fsum(weights) ** 2 - math.fsum(weight**2 for weight in weights)
    degrees_of_freedom = 1 / (math.fsum(share**2 for share in shares.values()) + cross_terms)
    return _ClusteredMean(mean, sum_variance, degrees_of_freedom)


def _get_critical_value(degrees_of_freedom: float, comparison_count: int = 1) -> float:
    return float(stdtrit(degrees_of_freedom, 1 - _SIGNIFICANCE_LEVEL / (2 * comparison_count)))
