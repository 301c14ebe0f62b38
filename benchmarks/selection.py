"""Simulate how `optimize` selects among candidates, with no model.

    python benchmarks/selection.py [TRIALS]

Each program has a margin on each question: the log-odds of the gold answer against the best wrong one. It answers
correctly if the margin is positive. The start scores 50%, and two programs disagree on about 15% of the questions.
Without a budget, every candidate runs on every question. With one, a tenth of the trials run `optimize`'s race.
"""

import sys
from typing import NamedTuple

import dspy
import numpy as np
from scipy.special import expit, ndtri

from hopscope.backends.cost_meter import get_cost_meter
from hopscope.tuning.candidates import Candidate, TuningExample
from hopscope.tuning.outcomes import Outcome, RunCost
from hopscope.tuning.race import Race
from hopscope.tuning.selection import LIKELIHOOD_EXPONENT, compute_net_gains, estimate_gains
from hopscope.tuning.trials import SearchBudget, TrialRunner

CANDIDATE_COUNT = 20
MARGIN_DEVIATION = 2.5  # in nats
MARGIN_CORRELATION = np.cos(0.15 * np.pi)  # Two normal variables with this correlation differ in sign 15% of the time.
SCENARIOS = {
    "N(-1, 3)": lambda rng: rng.normal(-0.01, 0.03, CANDIDATE_COUNT),
    "all -3": lambda rng: np.full(CANDIDATE_COUNT, -0.03),
    "all 0": lambda rng: np.zeros(CANDIDATE_COUNT),
    "one candidate, +3": lambda _: np.array([0.03]),
}
ROWS = [  # scenario, questions, budget
    ("N(-1, 3)", 150, None),
    ("N(-1, 3)", 500, None),
    ("N(-1, 3)", 150, 2000),
    ("all -3", 150, None),
    ("all -3", 500, None),
    ("all -3", 150, 2000),
    ("all 0", 150, None),
    ("one candidate, +3", 150, None),
    ("one candidate, +3", 500, None),
    ("one candidate, +3", 2000, None),
]


class SimulationSummary(NamedTuple):
    """Means over the trials. Gains are in points, and shares in percent.

    `coverage` and `inflation` are those of the estimate for the best candidate, even if the start is kept.
    """

    gain: float
    best_gain: float
    changed: float
    coverage: float
    inflation: float


class TableRunner(TrialRunner):
    """Looks up each trial's score in `scores_by_candidate`, at the index that is its example's cluster."""

    def __init__(self, scores_by_candidate, budget):
        super().__init__(None, SearchBudget(budget), get_cost_meter(), lambda _: None)
        self._scores_by_candidate = scores_by_candidate

    def _run_batch(self, trials, _budget_fraction):
        for candidate, example in trials:
            candidate.outcomes[example] = Outcome(self._scores_by_candidate[candidate][example.cluster], RunCost())
        self.run_count += len(trials)


def run_race(scores, budget):
    start = Candidate.from_program("start", dspy.Module())
    candidates = [Candidate.from_program("change", dspy.Module(), start) for _ in scores[1:]]
    runner = TableRunner(dict(zip([start, *candidates], scores.tolist(), strict=True)), budget)
    race = Race(start, [TuningExample(None, index, 0) for index in range(scores.shape[1])], runner, max_cost=1)
    race.candidates += candidates
    race.screen(candidates, budget_fraction=1)
    race.run(budget_fraction=1)
    return race.compute_standings().posterior


def simulate_trial(rng, true_gains, question_count, uses_likelihood, budget):
    gains = np.array([0, *true_gains])
    shared = np.sqrt(MARGIN_CORRELATION) * rng.normal(size=question_count)
    individual = np.sqrt(1 - MARGIN_CORRELATION) * rng.normal(size=(len(gains), question_count))
    margins = MARGIN_DEVIATION * (shared + individual + ndtri(0.5 + gains)[:, None])
    scores = expit(LIKELIHOOD_EXPONENT * margins) if uses_likelihood else (margins > 0).astype(float)
    if budget:
        posterior = run_race(scores, budget)
    else:
        posterior = estimate_gains(scores[1:] - scores[0], [0] * len(true_gains), range(question_count))
    net_gains = compute_net_gains(posterior, np.ones(len(gains)), max_cost=1)
    selected = net_gains.argmax()
    reported = 1 + net_gains[1:].argmax()
    lower, upper = posterior.compute_interval(reported)
    is_covered = lower <= gains[reported] <= upper
    return gains[selected], gains.max(), selected > 0, is_covered, posterior.means[reported] - gains[reported]


def simulate(scenario, question_count, uses_likelihood, trial_count, budget=None):
    rng = np.random.default_rng(0)
    draw_gains = SCENARIOS[scenario]
    trials = [simulate_trial(rng, draw_gains(rng), question_count, uses_likelihood, budget) for _ in range(trial_count)]
    return SimulationSummary(*100 * np.mean(trials, axis=0))


def main(trial_count=1000):
    print("| True gains | Questions | Budget | Likelihood | Gain | Of the best | Changed | Coverage | Inflation |")
    for scenario, question_count, budget in ROWS:
        for uses_likelihood in (False, True):
            summary = simulate(scenario, question_count, uses_likelihood, trial_count // (10 if budget else 1), budget)
            share = f"{summary.gain / summary.best_gain:.0%}" if summary.best_gain else ""
            cells = [scenario, question_count, budget or "", uses_likelihood, f"{summary.gain:+.2f}", share]
            cells += [f"{summary.changed:.0f}%", f"{summary.coverage:.1f}%", f"{summary.inflation:+.2f}"]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
