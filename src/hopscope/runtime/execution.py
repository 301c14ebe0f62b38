"""Run a program on examples, capturing each example's result or error, its model calls and its DSPy trace.

Evaluation, analysis, generation, tuning and training all run programs through `run_example`.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import dspy

from hopscope.backends.call_recording import CallLog, record_calls
from hopscope.backends.concurrency import parallel_map
from hopscope.backends.sampling import open_sampling_scope
from hopscope.errors import ImageError, find_hopscope_cause
from hopscope.runtime.failures import CircuitBreaker, describe_failure
from hopscope.runtime.progress import map_with_progress

Example = TypeVar("Example")
Result = TypeVar("Result")


@dataclass(frozen=True)
class ExampleRun(Generic[Result]):
    """The outcome of running one example.

    Attributes:
        result: What the function returned, or None if it raised.
        error: The redacted error message, or None for a success.
        call_log: The model calls, including those made before an error.
        trace: DSPy's (predictor, inputs, outputs) triples, if `keep_trace` was set.
        is_image_error: Whether the example's own image was unreadable, which predicts nothing about other examples.
    """

    result: Result | None
    error: str | None
    call_log: CallLog
    trace: list[Any]
    is_image_error: bool = False


def run_example(
    function: Callable[[Example], Result], example: Example, *, keep_trace: bool = False
) -> ExampleRun[Result]:
    """Call `function(example)`, so that an exception or `sys.exit()` fails only this example.

    Args:
        function: Calls the program, and optionally scores its prediction.
        example: The argument of `function`.
        keep_trace: Whether to record DSPy's trace, from which optimizers bootstrap demos.

    Returns:
        The result or error, with the model calls.

    Raises:
        ModelError: If a model is unavailable, since every other example would fail too.
    """
    trace: list[Any] = []
    with record_calls() as call_log, open_sampling_scope():
        try:
            if keep_trace:
                with dspy.context(trace=trace):
                    result = function(example)
            else:
                result = function(example)
        except (Exception, SystemExit) as exception:
            is_image_error = isinstance(find_hopscope_cause(exception), ImageError)
            return ExampleRun(None, describe_failure(exception), call_log, trace, is_image_error)
    return ExampleRun(result, None, call_log, trace)


def run_examples(
    function: Callable[[Example], Result],
    examples: Sequence[Example],
    label: str | None = None,
    *,
    get_cluster: Callable[[Example], Hashable] | None = None,
    keep_trace: bool = False,
) -> list[ExampleRun[Result]]:
    """Call `run_example` for each example, from enough threads to fill the engine's batches.

    Args:
        function: Calls the program on one example. It inherits the caller's DSPy settings and context variables.
        examples: The examples. Order them by image, so that they share the engine's prefix cache.
        label: The label of a progress bar, or None for no progress bar.
        get_cluster: Returns an example's cluster. If given, a `CircuitBreaker` stops a run that only fails.
        keep_trace: Whether to record DSPy's trace of each example.

    Returns:
        The outcome of each example, in the order of `examples`.

    Raises:
        ModelError: If a model is unavailable.
        ConsecutiveFailuresError: If `get_cluster` is given and too many examples fail in a row.
    """
    circuit_breaker = CircuitBreaker(len(set(map(get_cluster, examples))) if get_cluster else 0)

    def run_and_record(example: Example) -> ExampleRun[Result]:
        example_run = run_example(function, example, keep_trace=keep_trace)
        if get_cluster and not example_run.is_image_error:
            circuit_breaker.record_result(get_cluster(example), example_run.error)
        return example_run

    if label is None:
        return parallel_map(run_and_record, examples)
    return map_with_progress(run_and_record, examples, label)
