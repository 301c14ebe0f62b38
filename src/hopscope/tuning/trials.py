"""Run candidates on examples within the limits of a search, each candidate at most once per example."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import dspy

from hopscope.backends.concurrency import parallel_map_unordered, raise_if_stopped
from hopscope.backends.cost_meter import CostMeter, track_cost
from hopscope.errors import CostLimitError
from hopscope.runtime.progress import progress_bar
from hopscope.tuning.candidates import Candidate, TuningExample
from hopscope.tuning.outcomes import DspyMetric, Outcome, evaluate_example, rerank_outcome
from hopscope.tuning.records import SearchLimit, TuningProgress

ProgressCallback = Callable[[TuningProgress], None]

# The limits are checked between batches. Under a limit on time or dollars, batches are small until the rates are known.
_MIN_BATCH_RUNS = 8
_MAX_BATCH_RUNS = 512
_ROUNDING_TOLERANCE = 1e-6


class Trial(NamedTuple):
    """One candidate on one example."""

    candidate: Candidate
    example: TuningExample


@dataclass(frozen=True)
class SearchBudget:
    """The limits of a search. The first one that is reached ends it."""

    runs: int
    minutes: float | None = None
    dollars: float | None = None


class TrialRunner:
    """Run trials, and account for the runs, time and dollars that they use.

    A cached response counts as a run, at its original price, so a restarted search makes the same decisions.

    Args:
        metric: Scores each prediction.
        budget: The limits of the whole search.
        meter: Counts all requests of the search, also those of a judge and of instruction proposals.
        on_progress: Called after each run.

    Attributes:
        run_count: The number of program runs so far.
        spent_dollars: Their total price.
        errors: The message of each failed run.
        progress: What `on_progress` receives. The search sets its `stage`, `best` and `gain`.
        is_out_of_dollars: Whether the meter has refused a request, after which it refuses all.
    """

    def __init__(
        self, metric: DspyMetric, budget: SearchBudget, meter: CostMeter, on_progress: ProgressCallback
    ) -> None:
        self._metric = metric
        self._budget = budget
        self._meter = meter
        self._on_progress = on_progress
        self._start_time = time.monotonic()
        self.run_count = 0
        self.spent_dollars = 0.0
        self.errors: list[str] = []
        self.progress = TuningProgress(stage="the starting program", fraction=0, spent=0, best=None, gain=None)
        self.is_out_of_dollars = False

    @property
    def used_fraction(self) -> float:
        """The fraction that is used of `tightest_limit`."""
        return max(self.compute_used_fractions().values())

    @property
    def tightest_limit(self) -> SearchLimit:
        """The limit that is closest to being reached."""
        fractions = self.compute_used_fractions()
        return max(fractions, key=fractions.__getitem__)

    def compute_used_fractions(self) -> dict[SearchLimit, float]:
        """Return the used fraction of each limit that is set."""
        fractions: dict[SearchLimit, float] = {"budget": self.run_count / self._budget.runs}
        if self._budget.minutes:
            fractions["minutes"] = (time.monotonic() - self._start_time) / 60 / self._budget.minutes
        if self.is_out_of_dollars:
            fractions["dollars"] = 1.0
        elif self._budget.dollars:
            fractions["dollars"] = max(self.spent_dollars, self._meter.totals.dollars) / self._budget.dollars
        return fractions

    def estimate_remaining_runs(self, budget_fraction: float) -> int:
        """Estimate how many more runs fit until `used_fraction` is `budget_fraction`, at the rates so far."""
        budget_fraction = min(budget_fraction, 1)
        remaining_runs = budget_fraction * self._budget.runs - self.run_count
        if self.run_count:
            used_fraction = self.used_fraction
            remaining_runs = min(remaining_runs, (budget_fraction - used_fraction) * self.run_count / used_fraction)
        return max(0, int(remaining_runs + _ROUNDING_TOLERANCE))

    def count_run(self) -> None:
        """Count one program run, and report the progress."""
        self.run_count += 1
        self._on_progress({**self.progress, "fraction": min(1.0, self.used_fraction), "spent": self.run_count})

    def run_trials(self, trials: Sequence[Trial], budget_fraction: float) -> bool:
        """Run trials in order, and store each outcome in its candidate.

        Args:
            trials: Those without an outcome. A reranker's trial must follow its parent's.
            budget_fraction: The value that `used_fraction` may reach.

        Returns:
            Whether the limits allowed all of them.

        Raises:
            CostLimitError: The limit on dollars allowed not even one run of the search.
        """
        pending_trials = [trial for trial in trials if not trial.candidate.is_reranker]
        while pending_trials:
            batch_size = min(self.estimate_remaining_runs(budget_fraction), self._get_max_batch_runs(pending_trials))
            if not batch_size:
                break
            self._run_batch(pending_trials[:batch_size], budget_fraction)
            pending_trials = [trial for trial in pending_trials if trial.example not in trial.candidate.outcomes]
        self._derive_reranked_outcomes([trial for trial in trials if trial.candidate.is_reranker])
        return all(example in candidate.outcomes for candidate, example in trials)

    def _get_max_batch_runs(self, trials: Sequence[Trial]) -> int:
        if not (self._budget.minutes or self._budget.dollars):
            return _MAX_BATCH_RUNS
        # A new candidate, such as one with image demos, may cost many times the mean so far.
        finished_runs = [len(candidate.outcomes) for candidate in {trial.candidate for trial in trials}]
        return min(_MAX_BATCH_RUNS, len(finished_runs) * min(finished_runs) + _MIN_BATCH_RUNS)

    def _run_batch(self, trials: Sequence[Trial], budget_fraction: float) -> None:
        def run_trial(item: tuple[Trial, dspy.Module]) -> tuple[Trial, Outcome | None]:
            trial, program = item
            if self.run_count and self.compute_used_fractions().get("minutes", 0) >= budget_fraction:
                return trial, None
            try:
                return trial, evaluate_example(program, trial.example.example, self._metric)
            except CostLimitError as error:
                cost_errors.append(error)
                return trial, None

        cost_errors: list[CostLimitError] = []
        items = [(trial, trial.candidate.get_program(trial.example.fold)) for trial in trials]
        with closing(parallel_map_unordered(run_trial, items)) as results:
            for (candidate, example), outcome in results:
                if outcome is not None:
                    candidate.outcomes[example] = outcome
                    self.spent_dollars += outcome.cost.dollars
                    self.errors += [outcome.error] if outcome.error else []
                    self.count_run()
        if cost_errors and not self.run_count:
            raise cost_errors[0]
        self.is_out_of_dollars |= bool(cost_errors)

    def _derive_reranked_outcomes(self, trials: Sequence[Trial]) -> None:
        for candidate, example in trials:
            raise_if_stopped()
            outcome = candidate.lineage[-2].outcomes.get(example)
            if outcome is None:
                continue
            reranker = candidate.get_program(example.fold).reranker
            try:
                candidate.outcomes[example] = rerank_outcome(outcome, reranker, example.example, self._metric)
            except CostLimitError:  # from a judge
                self.is_out_of_dollars = True
                return


@contextmanager
def open_trial_runner(
    metric: DspyMetric, budget: SearchBudget, on_progress: ProgressCallback | None
) -> Iterator[TrialRunner]:
    """Start the clock, the cost meter and the progress bar of a search.

    Args:
        metric: Scores each prediction.
        budget: The limits. That on dollars is enforced for every request inside the block.
        on_progress: Called after each run.

    Yields:
        The runner.
    """
    with progress_bar("Tuning", budget.runs, transient=True) as advance_progress, track_cost(budget.dollars) as meter:

        def report_progress(progress: TuningProgress) -> None:
            advance_progress()
            if on_progress:
                on_progress(progress)

        yield TrialRunner(metric, budget, meter, report_progress)
