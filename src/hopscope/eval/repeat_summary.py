"""Combine the summaries of an evaluation's repeats: the mean, its spread, the majority vote and pass@k."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any, cast

from hopscope.core.records import EvaluationSummary, RepeatResult, RepeatSummary
from hopscope.eval.statistics import estimate_accuracy, group_by
from hopscope.eval.summary import summarize_scores
from hopscope.runtime.repeats import count_failed_rows
from hopscope.tasks.dataset import Dataset
from hopscope.tasks.extraction import UNPARSED
from hopscope.tasks.metrics import compute_vqa_accuracy

_SUMMED_KEYS = ("no_choice", "ambiguous", "truncated")  # these count responses, not questions


def summarize_repeats(
    dataset: Dataset, summaries: Sequence[Mapping[str, Any]], rows: Sequence[Mapping[str, Any]], by: Iterable[str]
) -> EvaluationSummary:
    """Summarize a repeated run. A question's score is its mean over the repeats, so `n` still counts questions.

    Args:
        dataset: The questions.
        summaries: The summary of each of two or more repeats.
        rows: Their rows, merged by `merge_repeat_rows`.
        by: Metadata columns by which accuracy is also given.

    Returns:
        The summary, with `repeats`. Its `errors` counts the questions that failed in any repeat.
    """
    answers = {row["id"]: row["answer"] for row in rows}
    scores = {row["id"]: row["score"] for row in rows if row["score"] is not None}
    results_by_id = {row["id"]: row["repeats"] for row in rows}
    combined: dict[str, Any] = {**summarize_scores(dataset, answers, scores, summaries[0]["metric"], by)}
    combined["errors"] = count_failed_rows(rows)
    combined |= {key: sum(summary.get(key, 0) for summary in summaries) for key in _SUMMED_KEYS if key in summaries[0]}
    combined["metrics"] = {
        name: fmean(summary["metrics"][name] for summary in summaries if name in summary["metrics"])
        for name in summaries[0]["metrics"]
    }
    combined["extracted_accuracy"] = _average_extracted_accuracy(summaries)
    if "vqa" in combined:
        samples = [sample for sample in dataset.examples if sample.id in scores]
        combined["vqa"] = estimate_accuracy(
            [(sample.cluster, _average_vqa_accuracy(results_by_id[sample.id], sample.answers)) for sample in samples]
        )
    accuracies = [summary["accuracy"] for summary in summaries if summary["accuracy"] is not None]
    if len(accuracies) > 1:
        scored_results = [results_by_id[sample_id] for sample_id in scores]
        combined["repeats"] = RepeatSummary(
            accuracies=accuracies,
            standard_deviation=stdev(accuracies),
            majority_accuracy=100 * fmean(map(score_majority_vote, scored_results)),
            pass_at_k=100 * fmean(max(result["score"] or 0.0 for result in results) for results in scored_results),
        )
    return cast(EvaluationSummary, combined)


def score_majority_vote(results: Sequence[RepeatResult]) -> float:
    """Score the most frequent answer to one question.

    Args:
        results: The question's result in each repeat. A failure, or a response without an answer, does not vote.

    Returns:
        The score of that answer. For a tie, it is the mean over the tied answers, as if one were drawn at random.
    """
    results_by_answer = group_by(results, _get_vote)
    max_vote_count = max(map(len, results_by_answer.values()), default=0)
    winners = [result for votes in results_by_answer.values() if len(votes) == max_vote_count for result in votes]
    return fmean(result["score"] or 0.0 for result in winners) if winners else 0.0


def _get_vote(result: RepeatResult) -> str | None:
    answer = result["answer"]
    if answer is None or answer == UNPARSED:
        return None
    return " ".join(answer.casefold().split()).removesuffix(".")


def _average_extracted_accuracy(summaries: Sequence[Mapping[str, Any]]) -> float | None:
    """Average `extracted_accuracy`, which is None in a repeat where it equals `accuracy`."""
    if all(summary.get("extracted_accuracy") is None for summary in summaries):
        return None
    return fmean(
        summary["accuracy"] if summary.get("extracted_accuracy") is None else summary["extracted_accuracy"]
        for summary in summaries
        if summary["n"]
    )


def _average_vqa_accuracy(results: Sequence[RepeatResult], gold_answers: Sequence[str]) -> float:
    return fmean(
        0.0 if result["answer"] is None else compute_vqa_accuracy(result["answer"], gold_answers) for result in results
    )
