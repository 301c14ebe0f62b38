"""Race candidates: spend each further run where it is most likely to change which candidate is selected."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from hopscope.errors import HopscopeError
from hopscope.predict.reranked_program import RerankedProgram
from hopscope.tuning.candidates import Candidate, TuningExample
from hopscope.tuning.outcomes import compute_mean_cost, compute_score_difference
from hopscope.tuning.selection import (
    NO_WORSE_TOLERANCE,
    FloatArray,
    GainPosterior,
    compute_net_gains,
    estimate_gains,
)
from hopscope.tuning.trials import Trial, TrialRunner

logger = logging.getLogger(__name__)

FINAL_STAGE = "final comparison"
INITIAL_SAMPLE_SIZE = 16
_COST_PROBE_SIZE = 2
_MIN_TOKEN_SAVING = 0.05
_CONTENDER_Z_SCORE = -2.0  # A candidate stays in the race while it has a chance of 2% to beat the best one.
_MIN_BASELINE_TOKENS = 100  # Below this, the overhead of a call dominates the cost of its tokens.


@dataclass(frozen=True)
class Standings:
    """The current estimates. Each array has one value for each of `candidates`, whose first is the starting program.

    Attributes:
        candidates: Those that have finished their first sample.
        posterior: Their gains.
        token_ratios: Their tokens per question, as a multiple of the starting program's. It is infinite for a
            candidate that is dropped.
    """

    candidates: list[Candidate]
    posterior: GainPosterior
    token_ratios: FloatArray

    def get_gain(self, candidate: Candidate) -> float:
        """Return the candidate's expected gain in percentage points."""
        return 100 * float(self.posterior.means[self.candidates.index(candidate)])


class Race:
    """All candidates of a search, and the examples that score them.

    Args:
        start: The starting program.
        examples: The examples, in the order in which they join a candidate's sample.
        runner: Runs the trials.
        max_cost: As in `compute_net_gains`.
    """

    def __init__(
        self, start: Candidate, examples: Sequence[TuningExample], runner: TrialRunner, max_cost: float
    ) -> None:
        self.start = start
        self.candidates = [start]
        self.examples = examples
        self.runner = runner
        self.max_cost = max_cost
        # Several savings may together reach a `max_cost` below 1 that none reaches alone.
        self._max_parent_cost = max_cost if max_cost >= 1 else math.nextafter(1, 0)

    def evaluate_start(self) -> None:
        """Run the starting program on a few examples, and raise `HopscopeError` if it fails on all of them."""
        self.evaluate([self.start], INITIAL_SAMPLE_SIZE, budget_fraction=1)
        errors = [outcome.error for outcome in self.start.outcomes.values()]
        if all(errors):
            raise HopscopeError(f"the program failed on every question, and nothing was saved: {errors[0]}")

    def evaluate(self, candidates: Sequence[Candidate], sample_size: int, budget_fraction: float) -> bool:
        """Run candidates and their ancestors on their first `sample_size` examples. Return whether all runs fit."""
        return self._run_trials(
            [trial for item in candidates for trial in self._list_trials(item, sample_size)], budget_fraction
        )

    def screen(self, candidates: Sequence[Candidate], budget_fraction: float) -> None:
        """Give new candidates their first sample, except those that cost too much or fail on its first two examples."""
        self.evaluate(candidates, _COST_PROBE_SIZE, budget_fraction)
        self.evaluate(list(filter(self._is_eligible, candidates)), INITIAL_SAMPLE_SIZE, budget_fraction)
        for candidate in candidates:
            errors = [outcome.error for outcome in candidate.outcomes.values() if outcome.error]
            if _fails_mostly(candidate):
                message = "dropped the candidate '%s', which failed on %d of %d questions: %s"
                logger.warning(message, candidate.description, len(errors), len(candidate.outcomes), errors[0])

    def run(self, budget_fraction: float, stage: str | None = None) -> None:
        """Double the samples of the better half of the contenders, until none is left or the limit is reached.

        Args:
            budget_fraction: The value that the runner's `used_fraction` may reach.
            stage: If set, only its candidates and their parents contend, with `select_parent` as the best one.
        """
        while True:
            standings = self.compute_standings()
            best = self.select_parent(standings) if stage else self.select_best(standings)
            contenders = self.rank_contenders(standings, best)
            if stage:
                members = [candidate for candidate in self.candidates if candidate.stage == stage]
                entrants = {*members, *(member.parent for member in members)}
                contenders = {candidate: trials for candidate, trials in contenders.items() if candidate in entrants}
            if not contenders:
                return
            # Half of the remaining runs are kept for later rounds, which concentrate on fewer candidates.
            affordable_runs = self.runner.estimate_remaining_runs(budget_fraction) // 2
            selected_trials: set[Trial] = set()
            for trials in list(contenders.values())[: math.ceil(len(contenders) / 2)]:
                if selected_trials and len(selected_trials.union(trials)) > affordable_runs:
                    break
                selected_trials.update(trials)
            if not self._run_trials(list(selected_trials), budget_fraction):
                return

    def compute_standings(self) -> Standings:
        """Estimate the gain and cost of the candidates, and report the best one as the progress."""
        candidates = [self.start]
        rows = []
        for candidate in self.candidates[1:]:
            parent = candidate.lineage[-2]
            if parent in candidates and not self._list_trials(candidate, INITIAL_SAMPLE_SIZE):
                candidates.append(candidate)
                rows.append(self._compute_differences(parent, candidate))
        parent_indices = [candidates.index(candidate.lineage[-2]) for candidate in candidates[1:]]
        posterior = estimate_gains(np.array(rows), parent_indices, [example.cluster for example in self.examples])
        standings = Standings(candidates, posterior, np.array(list(map(self._compute_token_ratio, candidates))))
        best = self.select_best(standings)
        is_changed = best is not self.start
        self.runner.progress["best"] = best.format_changes() if is_changed else None
        self.runner.progress["gain"] = standings.get_gain(best) if is_changed else None
        return standings

    def select_best(self, standings: Standings) -> Candidate:
        """Return the candidate with the highest net gain."""
        net_gains = compute_net_gains(standings.posterior, standings.token_ratios, self.max_cost)
        return standings.candidates[net_gains.argmax()]

    def select_parent(self, standings: Standings) -> Candidate:
        """Return the best candidate to change further. It has no reranker, which is valid only for its own prompts."""
        net_gains = compute_net_gains(standings.posterior, standings.token_ratios, self._max_parent_cost)
        ranking = [standings.candidates[index] for index in np.argsort(-net_gains, kind="stable")]
        return next((candidate for candidate in ranking if not _has_reranker(candidate)), self.start)

    def rank_contenders(self, standings: Standings, best: Candidate) -> dict[Candidate, list[Trial]]:
        """Find the candidates that further runs could show to be better than `best`.

        Args:
            standings: The current estimates.
            best: The candidate to beat.

        Returns:
            The trials that double each contender's comparison with `best`, by descending expected improvement.
        """
        best_index = standings.candidates.index(best)
        ratios = standings.token_ratios
        if self.max_cost < 1:
            z_scores = (standings.posterior.means + NO_WORSE_TOLERANCE) / standings.posterior.compute_deviations()
            improvements = np.maximum(0, ratios[best_index] - ratios) * ndtr(z_scores)
        else:
            net_gains = compute_net_gains(standings.posterior, ratios, self.max_cost)
            deviations = standings.posterior.compute_deviations(best_index)
            z_scores = np.maximum((net_gains - net_gains[best_index]) / deviations, _CONTENDER_Z_SCORE)
            improvements = deviations * (np.exp(-(z_scores**2) / 2) / math.sqrt(math.tau) + z_scores * ndtr(z_scores))

        contenders = {}
        priorities = {}
        for candidate, z_score, improvement, ratio in zip(
            standings.candidates, z_scores, improvements, ratios, strict=True
        ):
            if candidate is best or z_score <= _CONTENDER_Z_SCORE or improvement <= 0:
                continue
            # The trials of a descendant include all those of its ancestor that their comparison can use.
            descendants = [item for item, other in [(candidate, best), (best, candidate)] if item not in other.lineage]
            unfinished = [item for item in descendants if self._list_trials(item, len(self.examples))]
            if unfinished:
                sample_size = max(INITIAL_SAMPLE_SIZE, 2 * min(map(self._count_finished_examples, unfinished)))
                contenders[candidate] = [trial for item in unfinished for trial in self._list_trials(item, sample_size)]
                # Evidence grows with the square root of the sample.
                priorities[candidate] = improvement / math.sqrt(sample_size * max(1, ratio))
        return dict(sorted(contenders.items(), key=lambda item: -priorities[item[0]]))

    def list_untried(self) -> list[Candidate]:
        """Return the candidates that have not finished their first sample, except those that cost too much or fail."""
        return [
            candidate
            for candidate in self.candidates[1:]
            if self._list_trials(candidate, INITIAL_SAMPLE_SIZE) and self._is_eligible(candidate)
        ]

    def _list_trials(self, candidate: Candidate, sample_size: int) -> list[Trial]:
        """List the missing trials of a candidate and its ancestors, on its first `sample_size` examples."""
        examples = candidate.filter_unseen(self.examples)[:sample_size]
        return [
            Trial(item, example) for item in candidate.lineage for example in examples if example not in item.outcomes
        ]

    def _count_finished_examples(self, candidate: Candidate) -> int:
        """Return the largest `sample_size` for which `_list_trials` is empty."""
        examples = candidate.filter_unseen(self.examples)
        lineage = candidate.lineage
        is_finished = [all(example in item.outcomes for item in lineage) for example in examples]
        return [*is_finished, False].index(False)

    def _run_trials(self, trials: Sequence[Trial], budget_fraction: float) -> bool:
        # The trials of one example are adjacent, because their prompts share its image and question.
        example_indices = {example: index for index, example in enumerate(self.examples)}
        candidate_indices = {candidate: index for index, candidate in enumerate(self.candidates)}
        ordered = sorted(
            set(trials), key=lambda trial: (example_indices[trial.example], candidate_indices[trial.candidate])
        )
        return self.runner.run_trials(ordered, budget_fraction)

    def _compute_differences(self, parent: Candidate, candidate: Candidate) -> list[float]:
        return [
            compute_score_difference(parent.outcomes[example], candidate.outcomes[example])
            if example in candidate.outcomes and example in parent.outcomes
            else math.nan
            for example in self.examples
        ]

    def _compute_token_ratio(self, candidate: Candidate) -> float:
        if candidate is self.start:
            return 1.0
        if _fails_mostly(candidate):
            return math.inf
        if candidate.must_save_tokens:
            tokens, parent_tokens = self._compare_tokens(candidate, candidate.lineage[-2])
            if tokens > (1 - _MIN_TOKEN_SAVING) * parent_tokens:
                return math.inf
        tokens, start_tokens = self._compare_tokens(candidate, self.start)
        if self.max_cost >= 1:
            start_tokens = max(start_tokens, _MIN_BASELINE_TOKENS)
        return tokens / start_tokens if start_tokens else 1.0

    def _compare_tokens(self, candidate: Candidate, baseline: Candidate) -> tuple[float, float]:
        """Return the mean tokens of two candidates, on the examples that both have run."""
        examples = candidate.outcomes.keys() & baseline.outcomes.keys()
        tokens = compute_mean_cost(map(candidate.outcomes.__getitem__, examples)).tokens
        return tokens, compute_mean_cost(map(baseline.outcomes.__getitem__, examples)).tokens

    def _is_eligible(self, candidate: Candidate) -> bool:
        return not candidate.outcomes or self._compute_token_ratio(candidate) <= self._max_parent_cost


def _fails_mostly(candidate: Candidate) -> bool:
    return sum(bool(outcome.error) for outcome in candidate.outcomes.values()) > max(1, len(candidate.outcomes) / 2)


def _has_reranker(candidate: Candidate) -> bool:
    return candidate.is_reranker or (not candidate.parent and isinstance(candidate.get_program(), RerankedProgram))
