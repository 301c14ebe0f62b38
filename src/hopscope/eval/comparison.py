"""Compare stored runs with a baseline, question by question."""

import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from hopscope.core.records import ComparisonReport, RunComparison
from hopscope.core.sample import Sample
from hopscope.data.files import validate_record
from hopscope.errors import InputError
from hopscope.eval.analysis.comparison import compare_analyses
from hopscope.eval.diagnosis.cause_summary import compare_causes
from hopscope.eval.hop_labels import read_hop_labels
from hopscope.eval.input_tokens import collect_input_tokens
from hopscope.eval.paired_results import ScoredAnswer, compare_answers
from hopscope.eval.program_diff import RunSetup, diff_runs
from hopscope.eval.summary import match_columns
from hopscope.runtime.guide_usage import sum_guide_usage
from hopscope.runtime.repeats import count_complete_rows, read_merged_rows
from hopscope.runtime.run_directory import ROWS_NAME
from hopscope.runtime.run_manifest import count_unfinished, read_evaluation_manifest, read_manifest
from hopscope.tasks.metrics import METRICS
from hopscope.tasks.registry import TASKS
from hopscope.tasks.task import Task

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScoredRun:
    """A stored evaluation, as a comparison reads it.

    Attributes:
        directory: The run directory.
        setup: Its manifest and guide usage.
        answers: Its scored rows, with the mean score of any repeats.
        unfinished_count: The number of questions that have not run yet in every repeat.
    """

    directory: Path
    setup: RunSetup
    answers: list[ScoredAnswer]
    unfinished_count: int

    @property
    def metric(self) -> str:
        return self.setup.manifest.get("metric", "")

    @property
    def is_multiple_choice(self) -> bool:
        data = self.setup.manifest.get("data")
        return bool(data and data.get("multiple_choice"))


def compare(*runs: str | Path, analysis: str | Path | None = None, by: Iterable[str] = ()) -> ComparisonReport:
    """Compare each later run with the first, on the scored questions that the two share.

    Intervals and verdicts are corrected for the number of runs and groups.

    Args:
        runs: Two or more run directories: all of `eval`, or all of `analyze`.
        analysis: A run of `analyze`, whose hops replace the runs' own.
        by: Metadata columns by which the change is also given.

    Returns:
        The `baseline`, and one of the `comparisons` for each later run.

    Raises:
        InputError: If the runs share no question, or their scores are not comparable.
    """
    if len(runs) < 2:
        raise InputError(f"compare needs two runs or more, got {len(runs)}")
    baseline_directory, *directories = map(Path, runs)
    columns = [by] if isinstance(by, str) else list(by)
    if all(read_manifest(Path(run)).get("command") == "analyze" for run in runs):
        if analysis is not None or columns:
            raise InputError("analyses are compared by their own hops, so leave --analysis and --by out")
        analysis_comparisons = [
            compare_analyses(baseline_directory, directory, len(directories)) for directory in directories
        ]
        return ComparisonReport(baseline=str(baseline_directory), comparisons=analysis_comparisons)
    baseline = read_scored_run(baseline_directory, analysis)
    comparisons = [
        compare_scored_runs(baseline, read_scored_run(directory, analysis), columns, len(directories))
        for directory in directories
    ]
    return ComparisonReport(baseline=str(baseline_directory), comparisons=comparisons)


def compare_scored_runs(
    baseline: ScoredRun, run: ScoredRun, by: Iterable[str] = (), comparison_count: int = 1
) -> RunComparison:
    """Compare one run with a baseline.

    If their metrics differ, the run's answers are rescored in memory with the baseline's, with a warning. Otherwise the
    change would measure the metrics. The stored scores are never modified.

    Args:
        baseline: The run before the change.
        run: The run after the change.
        by: Metadata columns by which the change is also given.
        comparison_count: The number of run comparisons that are read together, for which verdicts are corrected.

    Returns:
        The comparison.

    Raises:
        InputError: If the runs share no question, only one is multiple choice, or rescoring is impossible.
    """
    if run.is_multiple_choice != baseline.is_multiple_choice:
        raise InputError(
            f"only one of {baseline.directory} and {run.directory} is multiple choice, so they don't compare"
        )
    is_rescored = run.metric != baseline.metric
    answers = score_like_baseline(run, baseline)
    if is_rescored:
        logger.warning(
            "%s was scored by %s; for this comparison its answers are rescored by the baseline's metric, %s",
            run.directory,
            run.metric,
            baseline.metric,
        )
    available_columns = dict.fromkeys(name for answer in [*baseline.answers, *answers] for name in answer.metadata)
    comparison = compare_answers(
        baseline.answers,
        answers,
        unfinished=(baseline.unfinished_count, run.unfinished_count),
        columns=match_columns(by, available_columns, run.directory),
        comparison_count=comparison_count,
    )
    if comparison is None:
        raise InputError(f"{baseline.directory} and {run.directory} cover different questions, and share none")
    by_cause = None
    if any("cause" in answer.model_fields_set for answer in [*baseline.answers, *answers]):
        outdated_keys = {"cause"} if is_rescored else set()  # a cause explains the score of the run's own metric
        by_cause = compare_causes(
            (answer.model_dump(exclude_unset=True) for answer in baseline.answers),
            (answer.model_dump(exclude_unset=True, exclude=outdated_keys) for answer in answers),
        )
    return {
        "run": str(run.directory),
        "metric": baseline.metric,
        "rescored_from": run.metric if is_rescored else None,
        "diff": diff_runs(baseline.setup, run.setup),
        "by_cause": by_cause,
        **comparison,
    }


def read_scored_run(directory: Path, analysis: str | Path | None = None) -> ScoredRun:
    """Read an evaluation with its stored scores.

    Args:
        directory: A run of `eval`, finished or not.
        analysis: A run of `analyze`, whose hops replace the run's own.

    Returns:
        The run.

    Raises:
        InputError: If the directory is not an evaluation, or has no scored row.
    """
    manifest = read_evaluation_manifest(directory)
    rows = read_merged_rows(directory)
    rows_file = directory / ROWS_NAME
    all_answers = (validate_record(ScoredAnswer, row, rows_file, f"question {row['id']}") for row in rows)
    answers = [answer for answer in all_answers if answer.score is not None]
    if not answers:
        raise InputError(f"{directory}: has no scored questions")
    if analysis is not None:
        labels = read_hop_labels(Path(analysis), {answer.id: answer.question for answer in answers}, directory)
        answers = [answer.model_copy(update={"hops": labels[answer.id].hops}) for answer in answers]
    setup = RunSetup(manifest, sum_guide_usage(row.get("guides") for row in rows), collect_input_tokens(rows))
    complete_count = count_complete_rows(rows, manifest.get("repeats", 1))
    return ScoredRun(directory, setup, answers, count_unfinished(manifest, complete_count))


def score_like_baseline(run: ScoredRun, baseline: ScoredRun) -> list[ScoredAnswer]:
    """Return `run`'s answers as the baseline's metric scores them, raising `InputError` if that is impossible."""
    if run.metric == baseline.metric:
        return run.answers
    if not _can_rescore(run, baseline):
        raise InputError(
            f"{baseline.directory} was scored by {baseline.metric}, and {run.directory} by {run.metric}; "
            "run eval on either again, with the other's --metric"
        )
    return [answer.model_copy(update={"score": _score_answer(answer, baseline.metric)}) for answer in run.answers]


def _can_rescore(run: ScoredRun, baseline: ScoredRun) -> bool:
    """Return whether rows alone suffice to give `run` the scores that the baseline's metric would have given."""
    if baseline.metric not in METRICS:
        return False
    if run.setup.manifest["format_version"] == 1:  # its rows keep only one gold answer
        return False
    data = run.setup.manifest.get("data")
    task = TASKS.get(data["format"], Task) if data else Task
    if task.combine is not Task.combine:  # a score depends on several rows
        return False
    # The metric may have changed since the baseline's release, or may read data that a row does not keep.
    return all(math.isclose(_score_answer(answer, baseline.metric), answer.score or 0.0) for answer in baseline.answers)


def _score_answer(answer: ScoredAnswer, metric: str) -> float:
    gold_answers = answer.gold_answers or (answer.gold or "",)
    sample = Sample(answer.id, answer.image, answer.question, gold_answers, answer.choices, metadata=answer.metadata)
    texts = [result.answer for result in answer.repeats] or [answer.answer]
    return fmean(0.0 if text is None else METRICS[metric](sample, text) for text in texts)
