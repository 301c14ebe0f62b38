"""Label a data set's samples with the hop counts and types that an analysis found."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from hopscope.core.paths import StepType
from hopscope.data.files import InputRecord, validate_record
from hopscope.errors import InputError
from hopscope.runtime.run_directory import read_rows
from hopscope.runtime.run_manifest import count_unfinished, read_manifest
from hopscope.tasks.dataset import Dataset


class HopLabel(InputRecord):
    """The result of analyzing one question. `hops` is None if the analysis failed on it."""

    question: str
    hops: int | None
    type: StepType | None


def apply_hop_labels(dataset: Dataset, analysis: str | Path | None) -> Dataset:
    """Replace the `hops` and `type` of every sample with those of an analysis.

    Args:
        dataset: The data set.
        analysis: A run of `analyze`, or None to return `dataset` unchanged.

    Returns:
        The relabeled data set. A question that the analysis failed on has no label.
    """
    if analysis is None:
        return dataset
    labels = read_hop_labels(Path(analysis), {sample.id: sample.question for sample in dataset.examples}, dataset.file)
    samples = [replace(sample, hops=labels[sample.id].hops, type=labels[sample.id].type) for sample in dataset.examples]
    return replace(dataset, examples=samples)


def read_hop_labels(directory: Path, questions: Mapping[str, str], source: Path) -> dict[str, HopLabel]:
    """Read an analysis's label for each question.

    Args:
        directory: A run of `analyze`.
        questions: The text of each question, by id.
        source: The file or run that holds `questions`, for error messages.

    Returns:
        A label for each id in `questions`.

    Raises:
        InputError: If `directory` is not an analysis of all of these questions.
    """
    manifest = read_manifest(directory)
    if manifest.get("command") != "analyze":
        raise InputError(f"{directory}: not an analysis; make one with hopscope analyze")
    stored_labels = {
        row["id"]: validate_record(HopLabel, row, directory, f"question {row['id']}") for row in read_rows(directory)
    }
    if stored_labels.keys().isdisjoint(questions):
        raise InputError(f"{directory}: has none of the questions in {source}")
    unlabeled_count = len(questions.keys() - stored_labels.keys())
    if unlabeled_count:
        is_unfinished = count_unfinished(manifest, len(stored_labels)) > 0
        advice = "rerun analyze to finish it" if is_unfinished else "analyze all of them"
        raise InputError(
            f"{directory}: lacks {unlabeled_count} of the {len(questions)} questions in {source}; {advice}"
        )
    for sample_id, question in questions.items():
        if stored_labels[sample_id].question != question:
            raise InputError(f"{directory}: its question {sample_id} is not the one in {source}")
    return {sample_id: stored_labels[sample_id] for sample_id in questions}
