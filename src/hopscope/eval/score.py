"""Score existing predictions, from another tool's file or from a stored run, without calling an answering model."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from hopscope.backends.response_scope import use_response_scope
from hopscope.config import Config
from hopscope.core.records import RunManifest, SampleResult
from hopscope.core.sample import Sample
from hopscope.data.cells import parse_id, parse_list
from hopscope.data.files import suspend_garbage_collection
from hopscope.errors import InputError
from hopscope.eval.hop_labels import apply_hop_labels
from hopscope.eval.repeat_summary import summarize_repeats
from hopscope.eval.results import Summary, build_summary
from hopscope.eval.scorer import ProgramOutputs, Scorer, build_scorer, score_samples, summarize_extraction
from hopscope.eval.summary import resolve_group_columns, summarize_scores
from hopscope.runtime.repeats import list_repeat_directories, merge_repeat_rows
from hopscope.runtime.run_directory import ROWS_NAME
from hopscope.runtime.run_manifest import PROMPT_VERSION, count_unfinished, get_prompt_version, read_evaluation_manifest
from hopscope.tasks.column_roles import format_column_names, parse_column_overrides
from hopscope.tasks.dataset import Dataset
from hopscope.tasks.metrics import METRICS
from hopscope.tasks.prediction_reader import Predictions, StoredResult, find_run_directory, read_predictions
from hopscope.tasks.question_reader import ReadOptions, read_questions
from hopscope.tasks.task import Task

# Runs of releases up to 0.4.0 store these gold answers as yes and no.
_LEGACY_GOLD_SPELLINGS = {"true": "yes", "false": "no"}


@use_response_scope(Path, path_parameter="predictions")
def score(
    data: Any,
    predictions: Any,
    *,
    metric: Any = None,
    by: Iterable[str] = (),
    partial: bool = False,
    analysis: str | Path | None = None,
    config: Config | None = None,
    **reading: Unpack[ReadOptions],
) -> Summary:
    """Score predictions against the gold answers of a data set.

    Args:
        data: Anything that `read_questions` reads. It needs no question text and no images.
        predictions: A run directory, with any repeats, or a file or an in-memory table.
        metric: A metric's name or a function. By default a run keeps its stored answers and scores, except where the
            gold answer has changed, and other predictions are scored by the task's metric.
        by: Columns by which accuracy is also given.
        partial: Whether samples without a prediction are left out. Otherwise they are errors, and score 0.
        analysis: A run of `analyze`, whose hops and types replace those of `data`.
        config: The configuration for a metric that calls a model.
        reading: The options of `read_questions`.

    Returns:
        The summary, with a row for each sample.

    Raises:
        InputError: If `data` has no gold answers, or the predictions can't be paired with it unambiguously.
    """
    run_directory = find_run_directory(predictions)
    manifest = read_evaluation_manifest(run_directory) if run_directory else None
    dataset = apply_hop_labels(_read_gold(data, reading, None if metric else manifest), analysis)
    by = resolve_group_columns(dataset, by)
    if manifest and dataset.task.requires_same_setting:
        _validate_same_setting(manifest, dataset, run_directory)
    sources = list_repeat_directories(run_directory) if run_directory else [predictions]
    summaries = [_score_source(data, source, dataset, metric, by, partial, config, reading) for source in sources]
    if len(summaries) == 1:
        return summaries[0]
    rows = merge_repeat_rows([summary.rows for summary in summaries])
    if partial:
        row_ids = {row["id"] for row in rows}
        dataset = replace(dataset, examples=[sample for sample in dataset.examples if sample.id in row_ids])
    figures = summarize_repeats(dataset, summaries, rows, by)
    figures["unmatched"] = max(summary["unmatched"] for summary in summaries)
    if partial:
        figures["unfinished"] = max(summary["unfinished"] for summary in summaries)
    return build_summary(figures, rows)


def _score_source(
    data: Any,
    predictions: Any,
    dataset: Dataset,
    metric: Any,
    by: Iterable[str],
    partial: bool,
    config: Config | None,
    reading: ReadOptions,
) -> Summary:
    """Score a file, a table or one repeat of a run. The arguments are those of `score`."""
    run_directory = find_run_directory(predictions)
    manifest = read_evaluation_manifest(run_directory) if run_directory else None
    if run_directory and manifest and manifest.get("repeat") and not (run_directory / ROWS_NAME).stat().st_size:
        paired = Predictions(responses={}, unmatched_count=0)  # a later repeat that has not started
    else:
        paired = read_predictions(
            predictions,
            dataset,
            reading.get("columns"),
            is_question_file=_is_same_source(data, predictions),
            is_dataset_truncated=reading.get("limit") is not None,
        )
    dataset = _attach_prediction_choices(dataset, paired)
    if partial:
        dataset = replace(dataset, examples=[sample for sample in dataset.examples if sample.id in paired.responses])

    kept_results: dict[str, StoredResult] = {}
    if manifest and not metric:
        kept_results = _select_valid_results(paired, dataset, manifest, reading)
        scorer = _build_stored_scorer(kept_results, paired, dataset, manifest, run_directory, config)
    else:
        scorer = build_scorer(metric or dataset.metric, config)
    # The extraction figures describe today's extractor, which did not produce these answers.
    is_legacy = bool(manifest and kept_results and get_prompt_version(manifest) < PROMPT_VERSION)

    with suspend_garbage_collection() if scorer.is_builtin else nullcontext():
        answers = _extract_answers(paired, dataset, kept_results)
        scores = score_samples(dataset, scorer, answers, {} if scorer.is_builtin else _collect_outputs(paired))
        figures: dict[str, Any] = {**summarize_scores(dataset, answers, scores, scorer.name, by)}
        if paired.is_submission or is_legacy:
            figures |= {"ambiguous": 0, "extracted_accuracy": None}
        else:
            extraction_scorer = (
                build_scorer(scorer.name) if scorer.name in METRICS else replace(scorer, is_builtin=False)
            )
            figures |= summarize_extraction(dataset, extraction_scorer, paired.responses, paired.prefer_letter)
        rows = [build_sample_row(sample, answers.get(sample.id), scores.get(sample.id)) for sample in dataset.examples]
    figures["unmatched"] = paired.unmatched_count
    if manifest and partial:  # without `partial`, unfinished samples are errors
        figures["unfinished"] = max(0, count_unfinished(manifest, len(paired.responses) + paired.unmatched_count))
    return build_summary(figures, rows)


def get_run_metric(manifest: RunManifest, dataset: Dataset, run_directory: Path | None) -> Any:
    """Return the metric by which a stored run's samples are scored if none is named.

    Args:
        manifest: The run's manifest.
        dataset: Its questions, whose task provides the metric if the run records none or the task's own function.
        run_directory: The run, for the error message.

    Returns:
        A metric's name or the task's function.

    Raises:
        InputError: If the run was scored by a user's function or a judge. Reading a run never executes code.
    """
    recorded = manifest.get("metric")
    if recorded is None or (recorded not in METRICS and callable(dataset.metric)):
        return dataset.metric
    if recorded not in METRICS:
        name = recorded.split()[0]
        raise InputError(f"{run_directory}: was scored by {name}; name that, or another metric, with --metric")
    return recorded


def build_sample_row(sample: Sample, answer: str | None = None, score: float | None = None) -> SampleResult:
    """Build the part of a result row that doesn't depend on the program.

    Args:
        sample: The question.
        answer: The extracted answer, or None if the sample failed.
        score: From 0 to 1, or None if the sample is not scored.

    Returns:
        The row. Optional fields of `sample` that are empty are omitted.
    """
    row = SampleResult(
        id=sample.id,
        image=sample.image,
        question=sample.question,
        answer=answer,
        gold=sample.answer,
        score=score,
        hops=sample.hops,
        type=sample.type,
    )
    if len(sample.answers) > 1:
        row["gold_answers"] = sample.answers
    if sample.more_images:
        row["more_images"] = sample.more_images
    if sample.choices:
        row["choices"] = sample.choices
    if sample.hint:
        row["hint"] = sample.hint
    if sample.metadata:
        row["metadata"] = dict(sample.metadata)
    return row


def _read_gold(data: Any, reading: ReadOptions, manifest: RunManifest | None) -> Dataset:
    """Read the questions. A stored run of the generic task keeps it, even if a benchmark now recognizes the file."""
    if manifest and manifest.get("data", {}).get("format") == Task.name and not reading.get("task"):
        reading = reading | {"task": Task}
    dataset = read_questions(data, keep_images=False, **reading)
    if not any(sample.answers for sample in dataset.examples):
        columns = dataset.get_metadata_columns()
        raise InputError(
            f"{dataset.file}: has no gold answers; name their column with --column answer=NAME, or their file with "
            "--answers" + (f" (its other columns are {format_column_names(columns)})" if columns else "")
        )
    return dataset


def _validate_same_setting(manifest: RunManifest, dataset: Dataset, run_directory: Path | None) -> None:
    had_choices = manifest.get("data", {}).get("multiple_choice")
    if had_choices != dataset.multiple_choice:
        setting = "with" if had_choices else "without"
        raise InputError(f"{run_directory}: was run {setting} --multiple-choice; score it {setting} that option too")


def _is_same_source(data: Any, predictions: Any) -> bool:
    if isinstance(data, Dataset):
        data = data.file
    if isinstance(data, str | Path) and isinstance(predictions, str | Path):
        return Path(data).resolve() == Path(predictions).resolve()
    return data is predictions


def _attach_prediction_choices(dataset: Dataset, paired: Predictions) -> Dataset:
    """Give the choices in the predictions file to samples that have none, as those of an answer key."""
    samples = []
    for sample in dataset.examples:
        if not sample.choices and sample.id in paired.choices:
            sample = dataset.task.attach_prediction_choices(sample, paired.choices[sample.id])
        samples.append(sample)
    return replace(dataset, examples=samples)


def _select_valid_results(
    paired: Predictions, dataset: Dataset, manifest: RunManifest, reading: ReadOptions
) -> dict[str, StoredResult]:
    """Return the stored results that have a score, and whose gold answers are still those of `dataset`."""
    has_other_gold_source = reading.get("answers") or "answer" in parse_column_overrides(reading.get("columns"))
    is_same_data = manifest.get("data", {}).get("sha256") == dataset.sha256 and not has_other_gold_source
    results = {}
    for sample in dataset.examples:
        result = paired.stored_results.get(sample.id)
        if result is None or result.score is None:
            continue
        if is_same_data or _normalize_gold(result.gold) == _normalize_gold(sample.answers):
            results[sample.id] = result
    return results


def _normalize_gold(answers: Iterable[str]) -> list[str]:
    """Apply the conversions of releases up to 0.4.0, which also split a text such as "[0, 1]" into two answers."""
    items = [str(item) for answer in answers for item in parse_list(answer)]
    return [_LEGACY_GOLD_SPELLINGS.get(item.lower(), parse_id(item)) for item in items]


def _build_stored_scorer(
    kept_results: Mapping[str, StoredResult],
    paired: Predictions,
    dataset: Dataset,
    manifest: RunManifest,
    run_directory: Path | None,
    config: Config | None,
) -> Scorer:
    """Build a scorer that returns stored scores, and applies the run's metric only to samples that have none."""
    needs_metric = "metric" not in manifest or any(
        sample.answers and sample.counted and paired.responses.get(sample.id) and sample.id not in kept_results
        for sample in dataset.examples
    )
    fallback = build_scorer(get_run_metric(manifest, dataset, run_directory), config) if needs_metric else None

    def score_sample(sample: Sample, answer: str, outputs: ProgramOutputs) -> float:
        if fallback is None or sample.id in kept_results:
            return kept_results[sample.id].score or 0.0
        return fallback.score(sample, answer, outputs)

    if fallback is None:
        return Scorer(manifest["metric"], score_sample, is_builtin=True)
    return replace(fallback, score=score_sample)


def _extract_answers(
    paired: Predictions, dataset: Dataset, kept_results: Mapping[str, StoredResult]
) -> dict[str, str | None]:
    """Return the answer by sample id. It is None if the response is missing or blank."""
    answers: dict[str, str | None] = {}
    for sample in dataset.examples:
        response = paired.responses.get(sample.id)
        if sample.id in kept_results:
            answers[sample.id] = kept_results[sample.id].answer
        elif response is None or not response.strip():
            answers[sample.id] = None
        elif paired.is_submission:
            answers[sample.id] = response
        else:
            answers[sample.id] = dataset.task.answer_in(response, sample, paired.prefer_letter)
    return answers


def _collect_outputs(paired: Predictions) -> dict[str, ProgramOutputs]:
    """Return what a user's metric gets as each prediction: a run's outputs, or else only the response."""
    outputs: dict[str, ProgramOutputs] = {key: {"answer": response} for key, response in paired.responses.items()}
    return outputs | {key: result.outputs for key, result in paired.stored_results.items()}
