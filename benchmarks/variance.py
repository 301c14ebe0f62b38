"""Measure the coverage, false verdicts and power of the intervals and verdicts, by seeded simulation.

Usage: python benchmarks/variance.py [TRIALS]

Each program has its own accuracy on each image, drawn around its true accuracy, so a question's score depends on its
image. The true accuracy is the mean over all images that could have been drawn. No model or data is needed.
"""

import sys

import numpy as np

from hopscope.eval.paired_results import ScoredAnswer, compare_answers
from hopscope.eval.statistics import compute_clustered_interval, estimate_paired_change

CLUSTER_SHAPES = {
    "38% on one image, 62 images of 3": [114] + [3] * 62,
    "38% on one image, 186 images of 1": [114] + [1] * 186,
    "38% on one image, 10 images of 9": [55] + [9] * 10,
    "Two images of 30%, 30 images of 4": [90, 90] + [4] * 30,
    "Zipf, 60 images": [max(1, 60 // rank) for rank in range(1, 61)],
    "30 images of 10": [10] * 30,
    "300 images of 1": [1] * 300,
}
ACCURACY = 0.6
IMAGE_CORRELATION = 0.2
HOP_COUNT = 3


def draw_scores(rng, cluster_sizes, accuracy=ACCURACY, correlation=IMAGE_CORRELATION, repeat_count=1):
    """Return one program's score on each question, as the mean of `repeat_count` samples."""
    concentration = 1 / correlation - 1
    image_accuracies = rng.beta(accuracy * concentration, (1 - accuracy) * concentration, len(cluster_sizes))
    return (rng.binomial(repeat_count, np.repeat(image_accuracies, cluster_sizes)) / repeat_count).tolist()


def list_clusters(cluster_sizes):
    return np.repeat(np.arange(len(cluster_sizes)), cluster_sizes).tolist()


def measure_coverage(cluster_sizes, trial_count, accuracy=ACCURACY, **options):
    """Return the share of intervals that contain the true accuracy, and their mean width."""
    rng = np.random.default_rng(0)
    clusters = list_clusters(cluster_sizes)
    intervals = [
        compute_clustered_interval(
            list(zip(clusters, draw_scores(rng, cluster_sizes, accuracy, **options), strict=True))
        )
        for _ in range(trial_count)
    ]
    lower, upper = np.array(intervals).T
    return np.mean((lower <= accuracy) & (accuracy <= upper)), np.mean(upper - lower)


def measure_verdict_rate(cluster_sizes, trial_count, gain=0.0, program_count=2, **options):
    """Return the share of sweeps with an overall verdict. With a `gain`, only the last program's "better" counts."""
    rng = np.random.default_rng(1)
    clusters = list_clusters(cluster_sizes)
    comparison_count = program_count - 1
    verdict_count = 0
    for _ in range(trial_count):
        baseline = draw_scores(rng, cluster_sizes, **options)
        verdicts = set()
        for _ in range(1 if gain else comparison_count):
            candidate = draw_scores(rng, cluster_sizes, ACCURACY + gain, **options)
            pairs = list(zip(clusters, baseline, candidate, strict=True))
            verdicts.add(estimate_paired_change(pairs, comparison_count=comparison_count)["verdict"])
        verdict_count += "better" in verdicts if gain else verdicts != {"within noise"}
    return verdict_count / trial_count


def measure_false_verdicts_with_groups(cluster_sizes, trial_count, program_count=5):
    """Return the share of sweeps of equal programs with any verdict, overall or for one of three hop counts."""
    rng = np.random.default_rng(2)
    fields = {"gold": "", "answer": "", "error": None, "question": ""}
    answers_by_score = [
        [
            ScoredAnswer(id=str(index), image=str(cluster), hops=index % HOP_COUNT, score=score, **fields)
            for score in (0, 1)
        ]
        for index, cluster in enumerate(list_clusters(cluster_sizes))
    ]

    def draw_answers():
        scores = draw_scores(rng, cluster_sizes)
        return [answers[int(score)] for answers, score in zip(answers_by_score, scores, strict=True)]

    verdict_count = 0
    for _ in range(trial_count):
        baseline = draw_answers()
        verdicts = set()
        for _ in range(program_count - 1):
            comparison = compare_answers(baseline, draw_answers(), comparison_count=program_count - 1)
            verdicts |= {change["verdict"] for change in (comparison, *comparison["by_hops"].values())}
        verdict_count += verdicts != {"within noise"}
    return verdict_count / trial_count


def main():
    trial_count = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
    for name, sizes in CLUSTER_SHAPES.items():
        coverage, width = measure_coverage(sizes, trial_count)
        figures = {
            "coverage": coverage,
            "width": width,
            "coverage at accuracy 85": measure_coverage(sizes, trial_count, accuracy=0.85)[0],
            "coverage with 5 repeats": measure_coverage(sizes, trial_count, repeat_count=5)[0],
            "false verdicts of 2": measure_verdict_rate(sizes, trial_count),
            "false verdicts of 5": measure_verdict_rate(sizes, trial_count, program_count=5),
            "power of 2 at +20": measure_verdict_rate(sizes, trial_count, gain=0.2),
            "power of 5 at +20": measure_verdict_rate(sizes, trial_count, gain=0.2, program_count=5),
        }
        print(f"{name}: " + ", ".join(f"{key} {100 * value:.1f}" for key, value in figures.items()), flush=True)
    for name in ("38% on one image, 62 images of 3", "30 images of 10", "300 images of 1"):
        rate = measure_false_verdicts_with_groups(CLUSTER_SHAPES[name], trial_count)
        print(f"{name}: false verdicts of 5, overall or by hops {100 * rate:.1f}", flush=True)


if __name__ == "__main__":
    main()
