"""Score a program on one labeled example, measure what the run cost, and aggregate such outcomes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import dspy
from dspy.lm15 import Request, TextPart

from hopscope.backends.call_recording import CallRecord, record_calls
from hopscope.predict.predictor import scoring_mode
from hopscope.predict.reranked_program import build_reranker_input, rerank_prediction
from hopscope.predict.reranker import AnswerReranker, RerankerInput
from hopscope.runtime.execution import ExampleRun, run_example
from hopscope.tuning.gold_answers import compute_smoothed_score

# Takes a labeled example and a prediction. Returns a score from 0 to 1, or an object with such a `score`.
DspyMetric = Callable[..., Any]

_CHARACTERS_PER_TOKEN = 4


class RunCost(NamedTuple):
    """The cost of one program run.

    Attributes:
        calls: The number of model calls.
        tokens: The longest prompt, the text of the other prompts, and all completions. Images count only once, because
            the engine's or the provider's prefix cache reuses them.
        dollars: The price of all calls.
    """

    calls: float = 0
    tokens: float = 0
    dollars: float = 0


@dataclass(frozen=True)
class Outcome:
    """The result of one program run. A failed run has only `cost` and `error`.

    Attributes:
        score: The metric's value, from 0 to 1.
        cost: The cost of the program's calls, without those of the metric.
        prediction: The program's output.
        reranker_input: What an answer reranker needs, or None if the model reported no probabilities.
        trace: DSPy's (predictor, inputs, outputs) triples.
        error: The error message of a failed run.
        smoothed_score: The score after `compute_smoothed_score`, or None if the gold answer's likelihood is unknown.
    """

    score: float | None
    cost: RunCost
    prediction: dspy.Prediction | None = None
    reranker_input: RerankerInput | None = None
    trace: list[Any] = field(default_factory=list)
    error: str | None = None
    smoothed_score: float | None = None


def run_and_score(program: dspy.Module, metric: DspyMetric, example: dspy.Example) -> Outcome:
    """Run a program on an example's inputs and score its prediction. Exceptions propagate.

    Args:
        program: The module to run. It receives no labels.
        metric: Scores the prediction.
        example: The inputs and labels.

    Returns:
        The outcome of a successful run.
    """
    inputs = dict(example.inputs())
    trace: list[Any] = []
    # The metric runs outside this block, so that a judge's calls appear in neither the trace nor the cost.
    with scoring_mode(), dspy.context(trace=trace), record_calls(first_tokens=True) as call_log:
        prediction = program(**inputs)
    score = _apply_metric(metric, example, prediction)
    reranker_input = build_reranker_input(inputs, prediction, call_log.first_token_distributions)
    return Outcome(
        score=score,
        cost=_compute_cost(call_log.calls),
        prediction=prediction,
        reranker_input=reranker_input,
        trace=trace,
        smoothed_score=compute_smoothed_score(example, score, reranker_input) if reranker_input else None,
    )


def get_outcome(example_run: ExampleRun[Outcome]) -> Outcome:
    """Return the result of a `run_and_score` call made through the runner, or a failed outcome if it raised."""
    return example_run.result or Outcome(None, _compute_cost(example_run.call_log.calls), error=example_run.error)


def evaluate_example(program: dspy.Module, example: dspy.Example, metric: DspyMetric) -> Outcome:
    """Run and score one example, converting an exception into a failed outcome.

    Args:
        program: The module to run.
        example: The inputs and labels.
        metric: Scores the prediction.

    Returns:
        The outcome.

    Raises:
        ModelError: A model is unavailable, so every other example would fail too.
    """
    return get_outcome(run_example(partial(run_and_score, program, metric), example))


def rerank_outcome(outcome: Outcome, reranker: AnswerReranker, example: dspy.Example, metric: DspyMetric) -> Outcome:
    """Compute the outcome that a run would have had with a reranker, without running the program again.

    Args:
        outcome: The outcome without a reranker.
        reranker: Selects the final answer.
        example: The example that produced `outcome`.
        metric: Scores the reranked prediction.

    Returns:
        The new outcome, or `outcome` itself if the run failed.
    """
    if outcome.prediction is None:
        return outcome
    prediction = rerank_prediction(outcome.prediction, reranker, outcome.reranker_input)
    score = outcome.score if prediction is outcome.prediction else _apply_metric(metric, example, prediction)
    return replace(outcome, prediction=prediction, score=score, smoothed_score=None)


def compute_mean_score(outcomes: Sequence[Outcome]) -> float:
    """Return the mean score from 0 to 1, with failed runs as 0. It is 0 if there are no outcomes."""
    return sum(outcome.score or 0 for outcome in outcomes) / max(1, len(outcomes))


def compute_mean_cost(outcomes: Iterable[Outcome]) -> RunCost:
    """Return the mean cost of the successful runs. It is 0 if there are none."""
    costs = [outcome.cost for outcome in outcomes if outcome.error is None]
    return RunCost(*map(fmean, zip(*costs, strict=True)))


def compute_score_difference(before: Outcome, after: Outcome) -> float:
    """Return the gain of `after` on one example, by smoothed scores if both have one. A failure is never a gain."""
    if before.score is None:
        return 0.0
    if before.smoothed_score is not None and after.smoothed_score is not None:
        return after.smoothed_score - before.smoothed_score
    return (after.score or 0.0) - before.score


def _apply_metric(metric: DspyMetric, example: dspy.Example, prediction: dspy.Prediction) -> float:
    result = metric(example, prediction)
    return float(result.score if hasattr(result, "score") else result)


def _compute_cost(calls: Iterable[CallRecord]) -> RunCost:
    prompt_sizes = []  # For each call: its prompt's tokens, and the estimated tokens of that prompt's text alone.
    completion_tokens = 0
    dollars = 0.0
    for call in calls:
        if call.completion is None or not isinstance(call.request, Request):
            continue
        text_tokens = _estimate_text_tokens(call.request)
        prompt_sizes.append((call.completion.prompt_tokens or text_tokens, text_tokens))
        completion_tokens += call.completion.completion_tokens
        dollars += call.completion.cost or 0.0
    if not prompt_sizes:
        return RunCost()
    (longest_prompt_tokens, _), *other_prompts = sorted(prompt_sizes, reverse=True)
    prompt_tokens = longest_prompt_tokens + sum(text_tokens for _, text_tokens in other_prompts)
    return RunCost(calls=len(prompt_sizes), tokens=prompt_tokens + completion_tokens, dollars=dollars)


def _estimate_text_tokens(request: Request) -> int:
    parts = (part for message in request.messages for part in message.parts)
    return sum(len(part.text) for part in parts if isinstance(part, TextPart)) // _CHARACTERS_PER_TOKEN
