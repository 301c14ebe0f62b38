"""Running a program over examples: failure isolation, call logs, traces and the circuit breaker."""

import sys

import dspy
import pytest
from scripted import use_scripted_model

from hopscope.errors import ConsecutiveFailuresError, ImageError, ModelError
from hopscope.runtime.execution import run_example, run_examples


def raise_error(error):
    raise error


def test_results_keep_their_order_and_failures_are_isolated():
    runs = run_examples(lambda number: 6 // number, [1, 0, 3])
    assert [run.result for run in runs] == [6, None, 2]
    assert [run.error is None for run in runs] == [True, False, True]


def test_exit_fails_only_its_example():
    assert run_example(sys.exit, 3).error == "SystemExit: 3"


def test_unavailable_model_stops_all_examples():
    with pytest.raises(ModelError, match="not loaded"):
        run_examples(raise_error, [ModelError("not loaded")])


def test_each_example_has_its_own_calls_and_trace():
    predictor = dspy.Predict("question -> answer")
    with use_scripted_model(lambda _: "cat"):
        runs = run_examples(lambda question: predictor(question=question), ["Who?", "What?"], keep_trace=True)
    assert [len(run.call_log.calls) for run in runs] == [1, 1]
    assert [[inputs for _, inputs, _ in run.trace] for run in runs] == [[{"question": "Who?"}], [{"question": "What?"}]]


def test_circuit_breaker_stops_consecutive_failures():
    with pytest.raises(ConsecutiveFailuresError, match="failed in a row: ValueError"):
        run_examples(raise_error, [ValueError(number) for number in range(40)], get_cluster=str)


def test_circuit_breaker_ignores_image_errors():
    runs = run_examples(raise_error, [ImageError(str(number)) for number in range(40)], get_cluster=str)
    assert sum(run.is_image_error for run in runs) == 40
