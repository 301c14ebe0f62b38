"""Score the finished rows of an evaluation, or keep their stored scores, and write its summary and submission file."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, cast

from hopscope.core.diagnosis import DIAGNOSIS_KEYS
from hopscope.core.records import EvaluationSummary, OverlapCounts
from hopscope.core.sample import Sample
from hopscope.data.files import write_json
from hopscope.data.json_files import read_json
from hopscope.eval.repeat_summary import summarize_repeats
from hopscope.eval.score import build_sample_row
from hopscope.eval.scorer import Scorer, score_samples, summarize_extraction
from hopscope.eval.summary import summarize_scores
from hopscope.runtime.call_log import sum_usage
from hopscope.runtime.guide_usage import sum_guide_usage
from hopscope.runtime.repeats import merge_repeat_rows
from hopscope.runtime.run_directory import SUMMARY_NAME, ResultRow, RunWriter
from hopscope.tasks.dataset import Dataset
from hopscope.tasks.prediction_reader import get_stored_outputs, get_stored_response

logger = logging.getLogger(__name__)


def finish_evaluation(
    runs: Sequence[RunWriter],
    dataset: Dataset,
    scorer: Scorer | None,
    group_columns: Sequence[str],
    overlap: OverlapCounts,
) -> EvaluationSummary:
    """Score and summarize each repeat of an evaluation, and write their summaries.

    Args:
        runs: The repeats, which have a row for every sample. The first stores the summary of them all.
        dataset: Their data set.
        scorer: The metric, or None to keep the stored scores.
        group_columns: Metadata columns by which accuracy is also given.
        overlap: The overlap with the program's tuning data.

    Returns:
        The summary of the evaluation.
    """
    if scorer is None:
        summaries = [summarize_stored_scores(run, dataset, group_columns) for run in runs]
    else:
        summaries = [score_run(run, dataset, scorer, group_columns) for run in runs]
        if len(runs) > 1:
            summaries[0] = _combine_repeats(runs, summaries, dataset, group_columns)
    for run, summary in reversed(list(zip(runs, summaries, strict=True))):
        summary["overlap"] = overlap
        if run.is_resumable or scorer is not None:
            write_summary(run, dataset, summary)
    return summaries[0]


def can_keep_scores(run: RunWriter, dataset: Dataset, default_scorer: Scorer) -> bool:
    """Decide whether a run for which no metric is named keeps its stored scores.

    Args:
        run: The open run, before any sample is run.
        dataset: Its data set as it is read now.
        default_scorer: The task's metric.

    Returns:
        True if the run is finished and scored. A run of this release is still rescored if the user has since changed
        its gold answers or the task's metric function, or if that function's state is unknown.
    """
    if len(run.rows) < len(dataset.examples):
        return False
    has_summary = (run.directory / SUMMARY_NAME).is_file()
    if not run.is_resumable:
        return has_summary or any(row["score"] is not None for row in run.rows.values())
    is_same_metric = run.manifest["metric"] == default_scorer.name and not default_scorer.has_unknown_state
    if callable(dataset.metric) and not is_same_metric:
        return False
    return has_summary and all(_has_same_gold(run.rows[sample.id], sample) for sample in dataset.examples)


def summarize_stored_scores(run: RunWriter, dataset: Dataset, group_columns: Sequence[str]) -> EvaluationSummary:
    """Summarize a finished run without extracting or scoring anything again.

    Args:
        run: A run for which `can_keep_scores` holds.
        dataset: Its data set.
        group_columns: Metadata columns by which accuracy is also given.

    Returns:
        The stored summary, with `by` computed from the stored scores.
    """
    rows = merge_repeat_rows([repeat.rows.values() for repeat in (run, *run.later_repeats)])
    answers = {row["id"]: row["answer"] for row in rows}
    scores = {row["id"]: row["score"] for row in rows if row["score"] is not None}
    summary = _summarize_rows(run, dataset, answers, scores, run.manifest["metric"], group_columns)
    summary_file = run.directory / SUMMARY_NAME
    stored_summary = read_json(summary_file) if summary_file.is_file() else None
    if not isinstance(stored_summary, dict):
        return summary
    return cast(EvaluationSummary, {**summary, **stored_summary, "by": summary["by"]})


def score_run(run: RunWriter, dataset: Dataset, scorer: Scorer, group_columns: Sequence[str]) -> EvaluationSummary:
    """Extract and score the response of every row, and store the results in the rows.

    All rows are scored together, since the metric may be new, or the task may combine several rows into one score.

    Args:
        run: A run that has a row for every sample.
        dataset: Its data set.
        scorer: The metric, which becomes the run's own.
        group_columns: Metadata columns by which accuracy is also given.

    Returns:
        The summary.
    """
    responses: dict[str, str | None] = {}
    answers: dict[str, str | None] = {}
    outputs: dict[str, Mapping[str, Any]] = {}
    for sample in dataset.examples:
        row = run.rows[sample.id]
        response = get_stored_response(row)
        responses[sample.id] = response
        answers[sample.id] = None if response is None else dataset.task.answer_in(response, sample, False)
        if not scorer.is_builtin:
            outputs[sample.id] = get_stored_outputs(row)
    scores = score_samples(dataset, scorer, answers, outputs)
    # Until `write_summary`, the run must not look scored: a crash could leave new scores under the old metric's name.
    (run.directory / SUMMARY_NAME).unlink(missing_ok=True)
    run.update_rows(
        {sample.id: build_sample_row(sample, answers[sample.id], scores.get(sample.id)) for sample in dataset.examples},
        removed_keys=DIAGNOSIS_KEYS,  # a cause explains the old score
    )
    run.set_metric(scorer.name)
    summary = _summarize_rows(run, dataset, answers, scores, scorer.name, group_columns)
    return {**summary, **summarize_extraction(dataset, scorer, responses, prefer_letter=False)}


def write_summary(run: RunWriter, dataset: Dataset, summary: EvaluationSummary) -> None:
    """Write `summary.json`, which marks the run as scored, and the task's submission file if it has one."""
    answers = [(sample, run.rows[sample.id]["answer"] or "") for sample in dataset.examples]
    write_json(run.directory / SUMMARY_NAME, summary)
    dataset.task.write_submission(run.directory, answers)


def _combine_repeats(
    runs: Sequence[RunWriter], summaries: Sequence[EvaluationSummary], dataset: Dataset, group_columns: Sequence[str]
) -> EvaluationSummary:
    rows = merge_repeat_rows([run.rows.values() for run in runs])
    combined = summarize_repeats(dataset, summaries, rows, group_columns)
    combined["usage"] = sum_usage(summary["usage"] for summary in summaries)
    combined["guides"] = sum_guide_usage(summary["guides"] for summary in summaries)
    if not combined["errors"] and all(result == row["repeats"][0] for row in rows for result in row["repeats"]):
        logger.warning("All %d repeats gave the same answers. To sample, set vlm.temperature above 0", len(runs))
    return combined


def _summarize_rows(
    run: RunWriter,
    dataset: Dataset,
    answers: Mapping[str, str | None],
    scores: Mapping[str, float],
    metric: str,
    group_columns: Sequence[str],
) -> EvaluationSummary:
    rows = run.rows.values()
    summary = summarize_scores(dataset, answers, scores, metric, group_columns)
    summary["truncated"] = sum(bool(row.get("truncated")) for row in rows)
    summary["usage"] = sum_usage(row.get("usage") for row in rows)
    summary["guides"] = sum_guide_usage(row.get("guides") for row in rows)
    return summary


def _has_same_gold(row: ResultRow, sample: Sample) -> bool:
    return row["gold"] == sample.answer and tuple(row.get("gold_answers", sample.answers[:1])) == sample.answers
