"""Count the program runs and failed calls of a DSPy optimizer, and interrupt it at a limit on time or dollars."""

import io
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

import dspy
from dspy.utils.callback import BaseCallback

from hopscope.backends.concurrency import STOP_EVENT, raise_if_stopped
from hopscope.errors import CostLimitError, HopscopeError, ModelError, find_hopscope_cause, format_error
from hopscope.tuning.objectives import Objective
from hopscope.tuning.trials import TrialRunner

_MAX_FAILURE_RATE = 0.1


class _Interruption(BaseException):
    """Ends a DSPy optimizer, which would score any `Exception` as a wrong answer and continue."""


class CountingMetric(BaseCallback):
    """A DSPy metric that counts program runs, and a DSPy callback that counts failed predictor calls.

    DSPy's optimizers score a failed call as a wrong answer, so failures are visible only to a callback.

    Args:
        objective: Scores each prediction.
        runner: Counts the runs, and knows the used fraction of the limits on time and dollars.
        limit_fraction: The fraction of those limits after which no further call starts.

    Attributes:
        run_count: The number of program runs that were scored.
        failures: The number of failed predictor calls, by error message.
        fatal_error: An error that makes every call fail, such as a model that does not load.
        is_interrupted: Whether a limit, a fatal error or `STOP_EVENT` has ended the optimizer.
    """

    def __init__(self, objective: Objective, runner: TrialRunner, limit_fraction: float) -> None:
        self._objective = objective
        self._runner = runner
        self._limit_fraction = limit_fraction
        self._stop_event = STOP_EVENT.get()  # DSPy's threads do not inherit context variables
        self._active_call_ids: set[str] = set()
        self._call_count = 0
        self.run_count = 0
        self.failures: Counter[str] = Counter()
        self.fatal_error: ModelError | None = None
        self.is_interrupted = False

    def __call__(
        self,
        gold: dspy.Example,
        pred: dspy.Prediction,
        trace: Any = None,
        pred_name: Any = None,
        pred_trace: Any = None,
    ) -> Any:
        """Score one prediction. The parameter names are those that GEPA passes.

        Args:
            gold: The labeled example.
            pred: The program's prediction.
            trace: Set when DSPy rescores a run that is already counted.
            pred_name: Set when GEPA requests feedback for one predictor.
            pred_trace: Unused.

        Returns:
            The score or, if `pred_name` is set, a prediction with `score` and `feedback`.
        """
        score = self._objective.score_prediction(gold, pred)
        if trace is None:
            self.run_count += 1
            self._runner.count_run()
        if pred_name is None:
            return score
        feedback = "Right." if score >= 1 else self._objective.format_feedback(gold)
        return dspy.Prediction(score=score, feedback=feedback)

    def on_module_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        if not isinstance(instance, dspy.Predict):
            return
        fractions = self._runner.compute_used_fractions()
        is_at_limit = max(fractions.get("minutes", 0), fractions.get("dollars", 0)) >= self._limit_fraction
        if self.is_interrupted or is_at_limit or self.fatal_error or (self._stop_event and self._stop_event.is_set()):
            self.is_interrupted = True
            raise _Interruption
        self._active_call_ids.add(call_id)

    def on_module_end(self, call_id: str, outputs: Any, exception: Exception | None = None) -> None:
        if call_id not in self._active_call_ids:
            return
        self._active_call_ids.remove(call_id)
        self._call_count += 1
        if exception is None:
            return
        cause = find_hopscope_cause(exception)
        if isinstance(cause, CostLimitError):
            self._runner.is_out_of_dollars = True
            self.is_interrupted = True
        elif isinstance(cause, ModelError):
            self.fatal_error = cause
        else:
            self.failures[format_error(exception)] += 1

    def validate_failure_rate(self) -> None:
        """Raise `HopscopeError` if more than 10% of the predictor calls failed."""
        failure_count = self.failures.total()
        if failure_count > _MAX_FAILURE_RATE * self._call_count:
            most_common_error, _ = self.failures.most_common(1)[0]
            raise HopscopeError(
                f"{failure_count} of the optimizer's {self._call_count} calls failed, more than "
                f"{_MAX_FAILURE_RATE:.0%}, so its result is unreliable and was not saved: {most_common_error}"
            )


@contextmanager
def track_budget(
    objective: Objective, runner: TrialRunner, budget: int, limit_fraction: float
) -> Iterator[CountingMetric]:
    """Monitor a DSPy optimizer, and silence its progress bars and logs. At a limit, the block ends without an error.

    Args:
        objective: Scores each prediction.
        runner: Counts the runs.
        budget: The maximum number of program runs. The optimizer itself must stay within it.
        limit_fraction: The fraction of the limits on time and dollars that the optimizer may reach.

    Yields:
        The metric to give to the optimizer. If it `is_interrupted`, the block's result is invalid.

    Raises:
        ModelError: A model is unusable.
        HopscopeError: More than 10% of the calls failed.
    """
    dspy_logger = logging.getLogger("dspy")
    original_level = dspy_logger.level
    metric = CountingMetric(objective, runner, limit_fraction)
    dspy_logger.setLevel(logging.CRITICAL)
    try:
        # A failing candidate, such as one whose prompt is too long, scores 0 and must not end the search.
        with (
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
            dspy.context(callbacks=[*dspy.settings.callbacks, metric], max_errors=2 * budget),
        ):
            yield metric
    except (Exception, _Interruption):  # a thread pool may convert the interruption into another error
        if not (metric.is_interrupted or metric.fatal_error):
            raise
    finally:
        dspy_logger.setLevel(original_level)
    raise_if_stopped()
    if metric.fatal_error:
        raise metric.fatal_error
    if not metric.is_interrupted:
        metric.validate_failure_rate()
