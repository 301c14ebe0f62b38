"""Estimate the true gain of each candidate from noisy paired scores, and select the best one after its cost.

The best of many measured gains is inflated. So the gains get a normal prior, whose scale is learned from all candidates
(empirical Bayes): if they differ no more than noise explains, each estimate shrinks to the prior mean, a small loss.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, softmax

FloatArray = NDArray[np.float64]

# The prior of a change's effect, in units of the root mean square of its score differences. A change that flips 15% of
# the answers is expected to lose 1 point, and the standard deviation of its effect is between 1 and 20 points.
_PRIOR_MEAN = -0.03
_PRIOR_SCALES = np.geomspace(0.035, 0.5, 7)
_SHARED_PRIOR_SCALE = 0.06  # of the part of the effect that all changes have in common
# A larger effect gets its own prior variance, so that it does not widen the prior of the others.
_OUTLIER_Z_SCORE = 3.5
_INTERVAL_Z_SCORE = 1.96
# A score is averaged with that of the runner-up, in proportion to this power of their probabilities. A near tie then
# counts as about half, which removes noise, and a change that only makes the model more confident gains little.
LIKELIHOOD_EXPONENT = 2

# In units of the score, which is from 0 to 1.
_MIN_GAIN = 0.005
_GAIN_PER_TOKEN_DOUBLING = 0.01
NO_WORSE_TOLERANCE = 0.02
_NO_WORSE_Z_SCORE = 0.67  # a probability of 75%


@dataclass(frozen=True)
class GainPosterior:
    """The joint distribution of the candidates' true gains over the starting program, which has index 0.

    Attributes:
        means: The expected gains.
        covariance: Their covariance.
        standard_errors: The basis of the reported certainty. They exceed the posterior's deviations, so that they also
            hold under a wrong prior: each combines the sampling error of the measured gain with half of its shrinkage.
    """

    means: FloatArray
    covariance: FloatArray
    standard_errors: FloatArray

    def compute_deviations(self, baseline_index: int = 0) -> FloatArray:
        """Return the standard deviation of each candidate's gain over the candidate at `baseline_index`."""
        variances = np.diag(self.covariance)
        return np.sqrt(np.maximum(variances + variances[baseline_index] - 2 * self.covariance[baseline_index], 1e-12))

    def compute_interval(self, index: int) -> tuple[float, float]:
        """Return the 95% interval of one candidate's gain."""
        half_width = _INTERVAL_Z_SCORE * self.standard_errors[index]
        return max(-1.0, float(self.means[index] - half_width)), min(1.0, float(self.means[index] + half_width))

    def compute_gain_probability(self, index: int) -> float:
        """Return the probability that one candidate is better than the starting program."""
        return float(ndtr(self.means[index] / self.standard_errors[index]))


def estimate_gains(
    differences: FloatArray, parent_indices: Sequence[int], clusters: Sequence[Hashable]
) -> GainPosterior:
    """Compute the posterior of each candidate's gain, which is the sum of the effects of the changes that it has.

    Args:
        differences: One row per candidate, from index 1, and one column per question: its score minus its parent's, or
            NaN if either is unknown. Each row has at least one number.
        parent_indices: For each row, the index of the earlier candidate that it changes. The starting program has 0.
        clusters: The image of each question.

    Returns:
        The posterior, with the starting program at index 0.
    """
    change_count = len(differences)
    if not change_count:
        return GainPosterior(np.zeros(1), np.zeros((1, 1)), np.zeros(1))
    effect_means, effect_covariance, sampling_covariance = _estimate_effects(differences, clusters)
    has_change = np.eye(change_count + 1)[:, 1:]
    for index, parent_index in enumerate(parent_indices, start=1):
        has_change[index] += has_change[parent_index]
    shrinkages = has_change @ (np.nanmean(differences, axis=1) - effect_means)
    standard_errors = np.sqrt(np.diag(has_change @ sampling_covariance @ has_change.T) + (shrinkages / 2) ** 2)
    return GainPosterior(has_change @ effect_means, has_change @ effect_covariance @ has_change.T, standard_errors)


def compute_net_gains(posterior: GainPosterior, token_ratios: FloatArray, max_cost: float) -> FloatArray:
    """Compute the value of each candidate. The highest one is selected, and the starting program's is 0.

    Args:
        posterior: The candidates' gains.
        token_ratios: Each candidate's tokens per question, as a multiple of the starting program's.
        max_cost: The maximum token ratio. Below 1, accuracy only has to be no worse, and savings are the value.

    Returns:
        The expected gain minus the price of a change and of further tokens, or else the share of tokens that is saved.
        It is minus infinity for a candidate that is not eligible.
    """
    if max_cost < 1:
        is_no_worse = posterior.means - _NO_WORSE_Z_SCORE * posterior.compute_deviations() >= -NO_WORSE_TOLERANCE
        net_gains = np.where(is_no_worse, 1 - token_ratios, -np.inf)
    else:
        net_gains = posterior.means - _MIN_GAIN - _GAIN_PER_TOKEN_DOUBLING * np.log2(np.maximum(token_ratios, 1))
    net_gains[token_ratios > max_cost] = -np.inf
    net_gains[0] = 0
    return net_gains


def _estimate_effects(differences: FloatArray, clusters: Sequence[Hashable]) -> tuple[FloatArray, ...]:
    """Return the effects' posterior mean and covariance, and the sampling covariance of their measurements."""
    is_known = ~np.isnan(differences)
    counts = is_known.sum(axis=1)
    terms = np.nan_to_num(differences) / counts[:, None]
    observed = terms.sum(axis=1)
    residuals = terms - is_known * (observed / counts)[:, None]
    design_effect = _compute_design_effect(residuals, clusters)
    # As in the paired test, one pseudo-observation keeps a few equal differences from looking certain.
    pseudo_variances = 1 / counts**2
    products = terms @ terms.T  # Not centered, which keeps the likelihood stable with few questions per candidate.
    noise_covariance = design_effect * (products + np.diag(pseudo_variances))

    # A change that alters few answers has a small effect, and changes that alter the same answers have similar effects.
    similarities = products * np.sqrt(np.outer(counts, counts))
    magnitudes = np.sqrt(np.diag(similarities))
    sampling_covariance = design_effect * (residuals @ residuals.T + np.diag(pseudo_variances))
    outlier_variances = np.maximum(0, observed**2 - _OUTLIER_Z_SCORE**2 * np.diag(sampling_covariance))
    fixed_covariance = _SHARED_PRIOR_SCALE**2 * np.outer(magnitudes, magnitudes)
    fixed_covariance += np.diag(pseudo_variances + _OUTLIER_Z_SCORE**2 * outlier_variances)
    prior_means = _PRIOR_MEAN * magnitudes
    prior_covariances = _PRIOR_SCALES[:, None, None] ** 2 * similarities + fixed_covariance

    precisions = np.linalg.inv(prior_covariances + noise_covariance)
    surprise = observed - prior_means
    weights = softmax((np.linalg.slogdet(precisions).logabsdet - precisions @ surprise @ surprise) / 2)
    data_weights = prior_covariances @ precisions
    means = prior_means + data_weights @ surprise
    mean = weights @ means
    between_scales = (means - mean).T * weights @ (means - mean)
    return mean, np.tensordot(weights, data_weights @ noise_covariance, axes=1) + between_scales, sampling_covariance


def _compute_design_effect(residuals: FloatArray, clusters: Sequence[Hashable]) -> float:
    """Return the factor by which correlation within images raises the variance. Pooling candidates stabilizes it."""
    cluster_indices = {cluster: index for index, cluster in enumerate(dict.fromkeys(clusters))}
    cluster_count = len(cluster_indices)
    independent_variance = (residuals**2).sum()
    if cluster_count < 2 or independent_variance < 1e-12:
        return 1.0
    cluster_sums = np.zeros((cluster_count, len(residuals)))
    np.add.at(cluster_sums, [cluster_indices[cluster] for cluster in clusters], residuals.T)
    return max(1.0, float((cluster_sums**2).sum() * cluster_count / (cluster_count - 1) / independent_variance))
