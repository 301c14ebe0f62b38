"""Measure the tuned program against the starting one: on a holdout split, or else by the search's own outcomes."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import dspy
from PIL import Image

from hopscope.backends.cost_meter import get_cost_meter
from hopscope.core.sample import Sample
from hopscope.data.image_file import map_images, to_dspy_image
from hopscope.errors import CostLimitError, HopscopeError
from hopscope.eval.paired_results import ScoredAnswer, compare_answers
from hopscope.predict.reranked_program import RerankedProgram
from hopscope.runtime.execution import run_examples
from hopscope.tuning.objectives import Objective
from hopscope.tuning.outcomes import Outcome, compute_mean_cost, compute_mean_score, get_outcome, run_and_score
from hopscope.tuning.records import CostComparison, HoldoutReport, MeanCost, RerankerAblation
from hopscope.tuning.search import SampleSearch

logger = logging.getLogger(__name__)

_MAX_STORED_QUESTIONS = 5  # Of the fixed questions, and of the broken ones.
_BLANK_IMAGE_SIZE = (512, 512)
_MAX_BLANK_IMAGE_SAMPLES = 200
_DISPLAYED_OUTPUT_FIELDS = ("answer", "path", "triplets", "question")  # In order of preference.


class _AllSamplesFailedError(HopscopeError):
    """A program failed on every sample of a split."""


def _evaluate_samples(
    get_program: Callable[[Sample], dspy.Module],
    objective: Objective,
    samples: Sequence[Sample],
    label: str,
    blank_images: bool = False,
) -> list[Outcome]:
    """Run and score a program on one split.

    Args:
        get_program: Returns the module to run on a sample.
        objective: Builds and scores the examples.
        samples: The split, grouped by image.
        label: The label of the progress bar.
        blank_images: Whether to replace each image with a gray square.

    Returns:
        The outcome of each sample.

    Raises:
        HopscopeError: Every sample failed.
    """
    blank_image = to_dspy_image(Image.new("RGB", _BLANK_IMAGE_SIZE, "gray")) if blank_images else None

    def run_sample(sample: Sample) -> Outcome:
        example = objective.build_example(sample)
        if blank_images:
            input_names = example.inputs().keys()
            example = example.copy(image=map_images(example.image, lambda _: blank_image)).with_inputs(*input_names)
        return run_and_score(get_program(sample), objective.score_prediction, example)

    example_runs = run_examples(run_sample, samples, label, get_cluster=lambda sample: sample.cluster)
    outcomes = [get_outcome(example_run) for example_run in example_runs]
    if all(outcome.error for outcome in outcomes):
        raise _AllSamplesFailedError(
            f"the program failed on every question, and nothing was saved: {outcomes[0].error}"
        )
    return outcomes


def compare_on_holdout(
    student: dspy.Module, tuned: dspy.Module | None, objective: Objective, samples: Sequence[Sample]
) -> HoldoutReport:
    """Compare the score and cost of two programs.

    Args:
        student: The starting program.
        tuned: The tuned program, or None if no change was accepted. The student is then compared with itself.
        objective: Builds and scores the examples.
        samples: The holdout split, which must not be empty.

    Returns:
        The paired comparison, the costs and, for a program with a reranker, its ablations.
    """
    before = _evaluate_samples(lambda _: student, objective, samples, "Before")
    after = before if tuned is None else _evaluate_samples(lambda _: tuned, objective, samples, "After")
    report = _compare_outcomes(objective, samples, before, after, comparison_count=1)
    if isinstance(tuned, RerankedProgram):
        unranked = _evaluate_samples(lambda _: tuned.program, objective, samples, "Without the reranker")
        report["fit"] = _ablate_reranker(lambda _: tuned, objective, samples, after, unranked)
    return report


def compare_cross_fitted(search: SampleSearch, objective: Objective) -> HoldoutReport:
    """Compare the selected and the starting program on the questions that scored both in the search.

    Args:
        search: The finished search.
        objective: Builds and scores the examples.

    Returns:
        As `compare_on_holdout` does. The intervals are corrected for the number of candidates.
    """
    best = search.result.best
    lineage = best.lineage
    examples = [item for item in search.samples_by_example if all(item in member.outcomes for member in lineage)]
    samples = [search.samples_by_example[example] for example in examples]
    outcomes = [[member.outcomes[example] for example in examples] for member in lineage]
    estimate = search.result.summary["estimate"]
    report = _compare_outcomes(objective, samples, outcomes[0], outcomes[-1], estimate["candidates"] if estimate else 1)
    if best.is_reranker:
        programs = {sample.id: best.get_program(item.fold) for sample, item in zip(samples, examples, strict=True)}
        report["fit"] = _ablate_reranker(
            lambda sample: programs[sample.id], objective, samples, outcomes[-1], outcomes[-2]
        )
    return report


def compare_within_cost_limit(
    student: dspy.Module, tuned: dspy.Module | None, objective: Objective, samples: Sequence[Sample]
) -> tuple[HoldoutReport, Sequence[Sample]]:
    """Call `compare_on_holdout` on as many samples as the cost limit allows.

    Args:
        student: The starting program.
        tuned: The tuned program, or None if no change was accepted.
        objective: Builds and scores the examples.
        samples: The holdout split. Growing prefixes of it are compared, whose earlier responses are cached.

    Returns:
        The report, and the samples that it covers.

    Raises:
        CostLimitError: Not even the first sample fits.
    """
    meter = get_cost_meter()
    if meter.remaining_dollars is None:
        return compare_on_holdout(student, tuned, objective, samples), samples
    initial_dollars = meter.totals.dollars
    result = None
    sample_count = 0
    while sample_count < len(samples):
        price_per_sample = (meter.totals.dollars - initial_dollars) / max(1, sample_count)
        # Taking half of what seems affordable keeps a step from failing, which would waste its price.
        step = int(meter.remaining_dollars / price_per_sample / 2) if price_per_sample else sample_count
        sample_count = min(len(samples), sample_count + max(1, step))
        try:
            result = compare_on_holdout(student, tuned, objective, samples[:sample_count]), samples[:sample_count]
        except CostLimitError:
            if result is None:
                raise
            break
        except _AllSamplesFailedError:  # a short prefix says little about the rest
            if sample_count == len(samples):
                raise
    assert result is not None
    if len(result[1]) < len(samples):
        logger.warning("the cost limit allowed %d of the %d holdout questions", len(result[1]), len(samples))
    return result


def _compare_outcomes(
    objective: Objective,
    samples: Sequence[Sample],
    before: Sequence[Outcome],
    after: Sequence[Outcome],
    comparison_count: int,
) -> HoldoutReport:
    comparison = compare_answers(
        list(_build_scored_answers(objective, samples, before)),
        list(_build_scored_answers(objective, samples, after)),
        comparison_count=comparison_count,
    )
    assert comparison is not None  # Both sides have the same questions.
    del comparison["fixed_questions"][_MAX_STORED_QUESTIONS:]
    del comparison["broken_questions"][_MAX_STORED_QUESTIONS:]
    costs = CostComparison(before=_summarize_cost(before), after=_summarize_cost(after))
    return HoldoutReport(held_out=comparison, cost=costs)


def _ablate_reranker(
    get_program: Callable[[Sample], dspy.Module],
    objective: Objective,
    samples: Sequence[Sample],
    reranked: Sequence[Outcome],
    unranked: Sequence[Outcome],
) -> RerankerAblation:
    gain = 100 * (compute_mean_score(reranked) - compute_mean_score(unranked))
    ablation = RerankerAblation(gain=gain, without_image=None)
    if any(sample.image for sample in samples):
        with suppress(CostLimitError):
            blank_samples = samples[:_MAX_BLANK_IMAGE_SAMPLES]
            outcomes = _evaluate_samples(get_program, objective, blank_samples, "With blank images", blank_images=True)
            ablation["without_image"] = 100 * compute_mean_score(outcomes)
    return ablation


def _summarize_cost(outcomes: Sequence[Outcome]) -> MeanCost:
    cost = compute_mean_cost(outcomes)
    return MeanCost(calls=cost.calls, tokens=cost.tokens, dollars=cost.dollars)


def _build_scored_answers(
    objective: Objective, samples: Sequence[Sample], outcomes: Sequence[Outcome]
) -> Iterator[ScoredAnswer]:
    for sample, outcome in zip(samples, outcomes, strict=True):
        outputs = outcome.prediction or {}
        output = next((outputs[name] for name in _DISPLAYED_OUTPUT_FIELDS if name in outputs), None)
        yield ScoredAnswer(
            id=sample.id,
            image=sample.image,
            question=sample.text,
            hops=sample.hops,
            gold=_format_value(objective.get_gold(sample)),
            answer=_format_value(output),
            score=outcome.score or 0.0,
            error=outcome.error,
        )


def _format_value(value: object) -> str | None:
    """Format an answer, a question or a reasoning path for display."""
    if isinstance(value, list | tuple):
        return " ".join(map(str, value)) or "none"
    return None if value is None else str(value)
