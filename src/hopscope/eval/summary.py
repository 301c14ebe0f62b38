"""Build the summary of an evaluation: accuracy overall, by hops and by other groups, and the task's own figures."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hopscope.core.records import AccuracyEstimate, EvaluationSummary, GroupAccuracy, WrongExample
from hopscope.core.sample import Sample
from hopscope.data.cells import normalize_column_name
from hopscope.errors import InputError
from hopscope.eval.statistics import estimate_accuracy, estimate_accuracy_by_group, group_by
from hopscope.tasks.column_roles import format_column_names
from hopscope.tasks.dataset import Dataset
from hopscope.tasks.metrics import compute_vqa_accuracy
from hopscope.tasks.task import ScoredSample

SampleScores = Sequence[tuple[Sample, float | None]]  # None is a failed sample, which counts as wrong
MISSING_VALUE_GROUP = "(none)"
# An accuracy below this percentage is more often a format mismatch than a weak model, so the summary shows examples.
_SUSPICIOUS_ACCURACY = 5
_MAX_WRONG_EXAMPLES = 5


def summarize_scores(
    dataset: Dataset,
    answers: Mapping[str, str | None],
    scores: Mapping[str, float],
    metric: str,
    by: Iterable[str] = (),
) -> EvaluationSummary:
    """Summarize the scores of a data set's samples.

    Args:
        dataset: The samples, and the task that adds its own groups and figures.
        answers: The extracted answers by sample id. An answer that is None or absent is an error.
        scores: The scores by sample id, for the samples that count.
        metric: The name of the metric that gave `scores`.
        by: Metadata columns by which accuracy is also given.

    Returns:
        The summary, without the keys that only a run has, such as `usage`.
    """
    samples = dataset.examples
    sample_scores = [
        (sample, None if answers.get(sample.id) is None else scores[sample.id])
        for sample in samples
        if sample.id in scores
    ]
    scored_samples = [ScoredSample(sample, answers.get(sample.id), score or 0.0) for sample, score in sample_scores]
    overall = estimate_sample_accuracy(sample_scores)
    summary: EvaluationSummary = {
        "n": overall["n"],
        "correct": overall["correct"],
        "accuracy": overall["accuracy"],
        "interval": overall["interval"],
        "task": dataset.format,
        "metric": metric,
        "errors": sum(answers.get(sample.id) is None for sample in samples),
        "not_scored": sum(not (sample.answers and sample.counted) for sample in samples),
        "no_choice": sum(answers.get(sample.id) not in (None, *sample.choices) for sample in samples if sample.choices),
        "without_hops": sum(sample.hops is None for sample, _ in sample_scores),
        "by_hops": estimate_accuracy_by_attribute(sample_scores, "hops"),
        "by_kind": _estimate_by_attribute_and_hops(sample_scores, "kind"),
        "by_type": _estimate_by_attribute_and_hops(sample_scores, "type"),
        "by_steps": estimate_accuracy_by_attribute(sample_scores, "steps"),
        "by": {column: _estimate_by_column(sample_scores, column) for column in resolve_group_columns(dataset, by)},
        "metrics": dataset.task.figures(scored_samples) if scored_samples else {},
    }
    if sample_scores and metric == "votes":
        summary["vqa"] = _estimate_vqa_accuracy(scored_samples)
    if summary["accuracy"] is not None and summary["accuracy"] < _SUSPICIOUS_ACCURACY:
        summary["wrong_examples"] = _list_wrong_examples(scored_samples)
    return summary


def estimate_sample_accuracy(sample_scores: SampleScores) -> AccuracyEstimate:
    """Estimate the accuracy of (sample, score) pairs, clustered by image."""
    return estimate_accuracy([(sample.cluster, score) for sample, score in sample_scores])


def estimate_accuracy_by_attribute(sample_scores: SampleScores, attribute: str) -> dict[str, AccuracyEstimate]:
    """Estimate the accuracy for each value of a `Sample` attribute, omitting the samples where it is None."""
    return estimate_accuracy_by_group(
        (getattr(sample, attribute), sample.cluster, score) for sample, score in sample_scores
    )


def resolve_group_columns(dataset: Dataset, by: Iterable[str]) -> list[str]:
    """List the metadata columns by which a summary is grouped.

    Args:
        dataset: The data set, whose task declares default groups.
        by: The columns that the user requested.

    Returns:
        The task's groups that the file has, then the requested ones, spelled as in the file.

    Raises:
        InputError: If a requested column does not exist.
    """
    columns = dataset.get_metadata_columns()
    task_groups = set(map(normalize_column_name, dataset.task.groups))
    default_columns = [column for column in columns if normalize_column_name(column) in task_groups]
    return list(dict.fromkeys([*default_columns, *match_columns(by, columns, dataset.file)]))


def match_columns(requested: Iterable[str], columns: Iterable[str], source: object) -> list[str]:
    """Match column names regardless of case and punctuation.

    Args:
        requested: The names that the user gave, or one name.
        columns: The metadata columns that exist.
        source: The file or run that an error message names.

    Returns:
        The requested columns, spelled as in `columns`.

    Raises:
        InputError: If a requested column does not exist.
    """
    columns_by_key = {normalize_column_name(column): column for column in columns}
    names = [requested] if isinstance(requested, str) else list(requested)
    for name in names:
        if normalize_column_name(name) not in columns_by_key:
            available = format_column_names(columns_by_key.values()) or "none"
            raise InputError(f"{source}: has no metadata column {name}; there are: {available}")
    return [columns_by_key[normalize_column_name(name)] for name in names]


def format_group_name(value: Any) -> str:
    """Return the name of the group for one value of a metadata column."""
    return MISSING_VALUE_GROUP if value is None else str(value)


def _estimate_by_attribute_and_hops(sample_scores: SampleScores, attribute: str) -> dict[str, GroupAccuracy]:
    groups = group_by(sample_scores, lambda pair: getattr(pair[0], attribute))
    return {
        name: {**estimate_sample_accuracy(group), "by_hops": estimate_accuracy_by_attribute(group, "hops")}
        for name, group in groups.items()
    }


def _estimate_by_column(sample_scores: SampleScores, column: str) -> dict[str, AccuracyEstimate]:
    return estimate_accuracy_by_group(
        (format_group_name(sample.metadata.get(column)), sample.cluster, score) for sample, score in sample_scores
    )


def _estimate_vqa_accuracy(scored_samples: Sequence[ScoredSample]) -> AccuracyEstimate:
    """Estimate the leave-one-out accuracy, which II-MMR reports beside the `votes` metric."""
    return estimate_sample_accuracy(
        [
            (item.sample, None if item.answer is None else compute_vqa_accuracy(item.answer, item.sample.answers))
            for item in scored_samples
        ]
    )


def _list_wrong_examples(scored_samples: Sequence[ScoredSample]) -> list[WrongExample]:
    wrong = [item for item in scored_samples if item.answer is not None and not item.score]
    return [
        WrongExample(id=item.sample.id, answer=item.answer, gold=item.sample.answer)
        for item in wrong[:_MAX_WRONG_EXAMPLES]
    ]
