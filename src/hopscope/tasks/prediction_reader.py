"""Read predictions for a data set, from another tool's file or from a run directory, as responses by sample id."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hopscope.core.sample import Sample
from hopscope.data.cells import normalize_column_name, parse_id
from hopscope.data.column_names import KNOWN_COLUMN_NAMES, is_gold_column
from hopscope.data.files import locate_error, suspend_garbage_collection
from hopscope.data.json_files import read_jsonl_log
from hopscope.data.tables import Table, build_table, read_table
from hopscope.errors import InputError
from hopscope.tasks.column_roles import (
    ColumnOverrides,
    ColumnResolver,
    ColumnsByRole,
    format_column_names,
    list_override_columns,
    parse_column_overrides,
)
from hopscope.tasks.dataset import Dataset
from hopscope.tasks.index_predictions import convert_index_predictions
from hopscope.tasks.prediction_pairing import PairingContext, matches_gold, pair_predictions
from hopscope.tasks.prediction_records import BOOKKEEPING_COLUMNS, PredictionRecord, PredictionTableParser
from hopscope.tasks.responses import get_response_text

logger = logging.getLogger(__name__)

_ROWS_FILE_NAME = "predictions.jsonl"
# An `answer` column that equals the gold this often is a copy of it, if another column could be the prediction.
_MIN_GOLD_COPY_FRACTION = 0.9

PairedPredictions = list[tuple[PredictionRecord, Sample]]


@dataclass(frozen=True)
class StoredResult:
    """What a run stored for one sample: the extracted `answer`, its `score`, the `gold` and the program's `outputs`."""

    answer: str | None
    score: float | None
    gold: tuple[str, ...]
    outputs: dict[str, Any]


@dataclass(frozen=True)
class Predictions:
    """The predictions of one file that belong to a data set.

    Attributes:
        responses: The response by sample id, or None for a failed request.
        unmatched_count: The number of predictions for other questions.
        is_submission: Whether they are a benchmark's submission, which is scored without answer extraction.
        prefer_letter: Whether a response such as "A" is a choice's letter, even if it is another choice's text.
        choices: The file's own copy of the choices by sample id, where it has one.
        stored_results: The stored results by sample id, if the predictions are a run.
    """

    responses: dict[str, str | None]
    unmatched_count: int
    is_submission: bool = False
    prefer_letter: bool = False
    choices: dict[str, tuple[str, ...]] = field(default_factory=dict)
    stored_results: dict[str, StoredResult] = field(default_factory=dict)


def find_run_directory(source: Any) -> Path | None:
    """Return the run directory if `source` is one or its `predictions.jsonl`, and otherwise None."""
    if not isinstance(source, str | Path):
        return None
    path = Path(source)
    directory = path.parent if path.name == _ROWS_FILE_NAME else path
    return directory if (directory / "run.json").is_file() else None


@suspend_garbage_collection()
def read_predictions(
    source: Any,
    dataset: Dataset,
    columns: ColumnOverrides = None,
    *,
    is_question_file: bool = False,
    is_dataset_truncated: bool = False,
) -> Predictions:
    """Read predictions, and pair them with the samples.

    Args:
        source: A run directory, or any source of a table.
        dataset: The questions.
        columns: The user's column names. Those of the `id` and `prediction` roles apply.
        is_question_file: Whether `dataset` was read from `source` too.
        is_dataset_truncated: Whether `dataset` was read with a `limit`.

    Returns:
        The predictions that belong to `dataset`.

    Raises:
        InputError: If none belongs to it, or the prediction column or the pairing is ambiguous.
    """
    run_directory = find_run_directory(source)
    if run_directory:
        return _read_run(run_directory / _ROWS_FILE_NAME, dataset)
    overrides = {role: name for role, name in parse_column_overrides(columns).items() if role in ("id", "prediction")}
    table = _open_predictions(source, dataset, overrides)
    if "id" in overrides and not table.has_columns(normalize_column_name(str(overrides["id"]))):
        del overrides["id"]  # it names a column of the questions
    parser = PredictionTableParser(table, dataset, overrides, is_question_file)
    records = parser.parse()
    id_columns = parser.resolver.used_columns.get("id", [])
    context = PairingContext(
        table.file,
        id_column=normalize_column_name(id_columns[0]) if id_columns else None,
        is_id_column_named="id" in overrides and dataset.has_ids,
        are_ids_trusted=is_question_file,
        is_dataset_truncated=is_dataset_truncated,
    )
    pairs = _pair_records(records, dataset, context)
    _validate_prediction_column(pairs, parser.resolver, dataset, table.file, is_question_file)
    _validate_choice_order(pairs, dataset, table.file)
    is_submission = dataset.task.is_submission(table)
    try:
        letters = {} if is_submission else convert_index_predictions(pairs, dataset.task.choice_index_base)
    except ValueError as error:
        raise locate_error(error, table.file) from None
    logger.info("%s", _describe_reading(table, parser.resolver))
    return Predictions(
        responses={sample.id: record.response for record, sample in pairs} | letters,
        unmatched_count=len(records) - len(pairs),
        is_submission=is_submission,
        prefer_letter=dataset.task.has_lettered_choices or bool(letters),
        choices={sample.id: record.choices for record, sample in pairs if record.choices},
    )


def get_stored_response(row: Mapping[str, Any]) -> str | None:
    """Return the response in a row of a run as the program gave it, before extraction, or None if it failed."""
    if row.get("answer") is None:
        return None
    response = row.get("response") or row.get("outputs", {}).get("answer")
    return get_response_text(response) if isinstance(response, str) else row["answer"]


def get_stored_outputs(row: Mapping[str, Any]) -> dict[str, Any]:
    """Return the program's outputs in a row of a run, as a user's metric gets them."""
    return {**row.get("outputs", {}), "path": row.get("path"), "answer": get_stored_response(row)}


def _read_run(file: Path, dataset: Dataset) -> Predictions:
    records = []
    results_by_location = {}
    for location, row in read_jsonl_log(file) if file.is_file() else ():
        response = get_stored_response(row)
        records.append(PredictionRecord(location, response, parse_id(row["id"]), row.get("question"), row.get("image")))
        gold = tuple(row.get("gold_answers") or filter(None, [row.get("gold")]))
        results_by_location[location] = StoredResult(row.get("answer"), row.get("score"), gold, get_stored_outputs(row))
    pairs = _pair_records(records, dataset, PairingContext(file, are_ids_trusted=True))
    return Predictions(
        responses={sample.id: record.response for record, sample in pairs},
        unmatched_count=len(records) - len(pairs),
        stored_results={sample.id: results_by_location[record.location] for record, sample in pairs},
    )


def _open_predictions(source: Any, dataset: Dataset, overrides: ColumnsByRole) -> Table:
    records = dataset.task.read_records(Path(source)) if isinstance(source, str | Path) else None
    if records is not None:
        return build_table(Path(source), f"{dataset.task.name} files", records)
    known_ids = {sample.id for sample in dataset.examples}
    return read_table(source, list_override_columns(overrides), known_ids=known_ids)


def _pair_records(records: Sequence[PredictionRecord], dataset: Dataset, context: PairingContext) -> PairedPredictions:
    if not records:
        raise InputError(f"{context.file}: has no predictions")
    pairing = pair_predictions(records, dataset, context)
    pairs = [(record, sample) for record, sample in zip(records, pairing, strict=True) if sample]
    if not pairs:
        raise InputError(f"{context.file}: none of its predictions is for a question in {dataset.file}")
    responses: dict[str, str | None] = {}
    for record, sample in pairs:
        if responses.setdefault(sample.id, record.response) != record.response:
            raise InputError(
                f"{context.file}, {record.location}: a second, different prediction for question {sample.id}"
            )
    return pairs


def _validate_prediction_column(
    pairs: PairedPredictions, resolver: ColumnResolver, dataset: Dataset, file: Path, is_question_file: bool
) -> None:
    """Reject a prediction column that is the gold column, or an unnamed one that repeats the gold or the question."""
    if "prediction" not in resolver.used_columns:
        return
    column = resolver.used_columns["prediction"][0]
    gold_columns = dataset.task.roles.used_columns.get("answer", [])
    if is_question_file and column in gold_columns:
        raise InputError(f"{file}: {column} holds the gold answers, so it can't be the prediction too")
    if "prediction" in resolver.overrides:
        return
    advice = f"its columns are {format_column_names(resolver.seen_columns)}; say which with --column prediction=NAME"
    if all(sample.question and record.response == sample.question for record, sample in pairs):
        raise InputError(f"{file}: {column} repeats the questions, and is not a prediction; {advice}")
    min_fraction = _get_gold_copy_threshold(column, resolver, dataset)
    if min_fraction is None:
        return
    index_base = dataset.task.choice_index_base
    copy_count = sum(_is_gold_copy(record.response, sample, index_base) for record, sample in pairs)
    if copy_count >= min_fraction * len(pairs):
        raise InputError(f"{file}: {column} repeats the gold answers, and may not be the prediction; {advice}")


def _get_gold_copy_threshold(column: str, resolver: ColumnResolver, dataset: Dataset) -> float | None:
    """Return the agreement with the gold at which `column` is taken for a copy of it, or None if it never is."""
    name = normalize_column_name(column)
    other_names = {normalize_column_name(other) for other in resolver.seen_columns if not resolver.is_used(other)}
    other_names -= BOOKKEEPING_COLUMNS - {"model"}  # `model` may hold a model's name or its answers
    has_other_candidate = any(other not in KNOWN_COLUMN_NAMES and not is_gold_column(other) for other in other_names)
    gold_columns = dataset.task.roles.used_columns.get("answer", [])
    if name == "answer" or column in gold_columns:
        # A submission has only an id and `answer`. Beside another gold column, `answer` is the prediction.
        named_gold = {normalize_column_name(gold_column) for gold_column in gold_columns}
        if not other_names or other_names & named_gold or any(map(is_gold_column, other_names)):
            return None
        if has_other_candidate:
            return _MIN_GOLD_COPY_FRACTION
        has_all_question_columns = resolver.seen_columns.keys() >= {*gold_columns, *dataset.task.roles.seen_columns}
        return 1.0 if gold_columns and has_all_question_columns else None
    # The questions may have a second form of the gold, such as `short_answer`.
    is_in_questions = column in dataset.get_metadata_columns()
    is_suspect = name.endswith("_answer") and not name.startswith(("model_", "pred", "generated_"))
    return 1.0 if is_in_questions and is_suspect and has_other_candidate else None


def _is_gold_copy(response: str | None, sample: Sample, index_base: int | None) -> bool:
    if not response:
        return not sample.answers
    if sample.choices and index_base is not None:
        gold_indexes = [index for index, choice in enumerate(sample.choices, index_base) if choice in sample.answers]
        if response in map(str, gold_indexes):
            return True
    return matches_gold(response, sample)


def _validate_choice_order(pairs: PairedPredictions, dataset: Dataset, file: Path) -> None:
    """Reject predictions for shuffled choices, whose letters denote other choices than in the data set."""
    for record, sample in pairs:
        choices = sample.choices or ()
        if record.choices != choices and sorted(record.choices) == sorted(choices):
            raise InputError(
                f"{file}, {record.location}: has the choices of question {sample.id} in another order than "
                f"{dataset.file}, so its letters mean other choices; pass {file.name} as the questions too"
            )


def _describe_reading(table: Table, resolver: ColumnResolver) -> str:
    line = f"Read {table.file} as {table.kind}"
    if resolver.used_columns:
        line += f" ({', '.join(f'{role}={columns[0]}' for role, columns in resolver.used_columns.items())})"
    unused = [column for column in resolver.seen_columns if not resolver.is_used(column)]
    return f"{line}; unused: {format_column_names(unused)}." if unused else f"{line}; no column is unused."
