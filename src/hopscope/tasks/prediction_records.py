"""Parse the records of a predictions file: find the response in each, and whatever identifies its question."""

import json
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from hopscope.data.cells import is_blank, normalize_column_name, parse_id, parse_list, parse_text
from hopscope.data.column_names import (
    FALLBACK_COLUMN_NAMES,
    KNOWN_COLUMN_NAMES,
    ROLE_COLUMN_NAMES,
    is_gold_column,
    is_prediction_column,
)
from hopscope.data.embedded_images import is_base64_image
from hopscope.data.files import RECORD_ERRORS, locate_error
from hopscope.data.formats.chat_messages import extract_response_text
from hopscope.data.tables import Table
from hopscope.errors import InputError
from hopscope.tasks.choice_columns import ChoiceColumnReader
from hopscope.tasks.column_roles import ColumnResolver, ColumnsByRole, format_column_names
from hopscope.tasks.dataset import Dataset
from hopscope.tasks.responses import get_response_text

logger = logging.getLogger(__name__)

# Columns that other tools write beside a prediction, and that can't be one.
BOOKKEEPING_COLUMNS = frozenset(
    ["answer_id", "model", "model_id", "metadata", "image_id", "score", "confidence", "error", "answerable"]
)
_MAX_IRREGULAR_FRACTION = 0.05  # of cells that hold no single response; one is always tolerated


@dataclass(frozen=True, slots=True)
class PredictionRecord:
    """One prediction, with everything that can identify its question.

    Attributes:
        location: Its location in the file, for messages.
        response: The model's text without reasoning blocks, or None if the request failed.
        id: The id that the file gives it.
        question: The question, or a prompt that contains it.
        image: An image's name or id.
        gold: The file's copy of the gold answer.
        choices: The file's copy of the choices.
        is_number: Whether the response is a number in the file, as opposed to text.
        has_positional_id: Whether `id` was looked up from a row number, and so needs confirmation.
    """

    location: str
    response: str | None
    id: str | None = None
    question: str | None = None
    image: str | None = None
    gold: str | None = None
    choices: tuple[str, ...] = ()
    is_number: bool = False
    has_positional_id: bool = False


@dataclass(frozen=True)
class _RecordLayout:
    """The columns of one set of keys, by role."""

    predictions: list[str]
    ids: list[str]
    question: str | None
    image: str | None
    gold: str | None


class PredictionTableParser:
    """Parses the predictions of one table.

    Args:
        table: The predictions.
        dataset: The questions, whose columns and task help to find the roles.
        overrides: The user's `id` and `prediction` columns.
        is_question_file: Whether `table` is the source of `dataset` too.
    """

    def __init__(self, table: Table, dataset: Dataset, overrides: ColumnsByRole, is_question_file: bool) -> None:
        self.resolver = ColumnResolver(overrides)
        self._table = table
        self._dataset = dataset
        self._is_question_file = is_question_file
        self._choice_reader = ChoiceColumnReader(ColumnResolver({}))
        self._layouts: dict[tuple[str, ...], _RecordLayout] = {}
        self._irregular_locations: list[str] = []
        self._dataset_columns = {
            role: [normalize_column_name(column) for column in columns]
            for role, columns in dataset.task.roles.used_columns.items()
        }

    def parse(self) -> list[PredictionRecord]:
        """Parse every record. One that lacks the prediction column of the others is a failed request.

        Raises:
            InputError: If a record is invalid, or the prediction column is missing or ambiguous.
        """
        predictions = list(self._iter_predictions())
        if self._layouts and "prediction" not in self.resolver.used_columns:
            error = self.resolver.build_missing_error("prediction", self.resolver.seen_columns)
            raise locate_error(error, self._table.file, predictions[0].location)
        irregular_count = len(self._irregular_locations)
        if irregular_count:
            message = f"{self._table.file}, {self._irregular_locations[0]}: the prediction is a list or an object"
            if irregular_count == len(predictions) or irregular_count > max(
                1, _MAX_IRREGULAR_FRACTION * len(predictions)
            ):
                raise InputError(f"{message}; select one value, as in --column prediction=NAME[0] or NAME.FIELD")
            logger.warning("%s; %d such prediction(s) count as errors.", message, irregular_count)
        return predictions

    def _iter_predictions(self) -> Iterator[PredictionRecord]:
        for key, record in self._table.records:
            location = self._table.format_location(key)
            try:
                if not isinstance(record, dict):
                    if not self._table.is_keyed_by_id:
                        raise ValueError("expected a row with named columns: an id or a question, and a prediction")
                    prediction = self._parse_response(record, location)
                elif "filtered_resps" in record and "prediction" not in self.resolver.overrides:
                    prediction = self._parse_lmms_eval_sample(record, location)
                else:
                    prediction = self._parse_record(record, location)
            except (*RECORD_ERRORS, InputError) as error:
                raise locate_error(error, self._table.file, location) from None
            yield replace(prediction, id=key) if self._table.is_keyed_by_id else prediction

    def _parse_record(self, record: dict[str, Any], location: str) -> PredictionRecord:
        layout = self._layouts.get(tuple(record))
        if layout is None:
            layout = self._layouts[tuple(record)] = self._detect_layout(record)
        prediction_column = self.resolver.select_column("prediction", layout.predictions, record)
        id_column = self.resolver.select_column("id", layout.ids, record)
        try:
            choices = self._choice_reader.extract_choices(record, {})
        except ValueError:
            choices = ()  # they are optional here
        return replace(
            self._parse_response(record.get(prediction_column or ""), location),
            id=parse_id(record[id_column]) if id_column and not is_blank(record[id_column]) else None,
            question=_get_single_text(record.get(layout.question or "")),
            image=_get_single_text(record.get(layout.image or "")),
            gold=_get_single_text(record.get(layout.gold or "")),
            choices=choices,
        )

    def _parse_response(self, cell: Any, location: str) -> PredictionRecord:
        while isinstance(cell, list | tuple) and len(cell) <= 1:  # lmms-eval and pandas wrap a response in a list
            cell = next(iter(cell), None)
        if not isinstance(cell, str) and is_blank(cell):
            return PredictionRecord(location, None)
        if isinstance(cell, dict | list | tuple):
            cell = _format_structured_response(cell)
            if cell is None:
                self._irregular_locations.append(location)
                return PredictionRecord(location, None)
        return PredictionRecord(location, get_response_text(cell), is_number=isinstance(cell, int | float))

    def _parse_lmms_eval_sample(self, record: dict[str, Any], location: str) -> PredictionRecord:
        """Older logs hold the question's record as `doc`. Newer ones hold only its prompt and row index."""
        prediction = self._parse_response(record["filtered_resps"], location)
        document = {normalize_column_name(key): value for key, value in (record.get("doc") or {}).items()}
        for name in (*self._dataset_columns.get("id", ()), "id", "question_id"):
            if document.get(name) is not None:
                return replace(
                    prediction, id=parse_id(document[name]), question=_get_single_text(document.get("question"))
                )
        samples = self._dataset.examples
        row_index = record["doc_id"]
        return replace(
            prediction,
            id=samples[row_index].id if isinstance(row_index, int) and 0 <= row_index < len(samples) else None,
            question=_get_single_text(record.get("input")) or _get_single_text(document.get("question")),
            gold=_get_single_text(record.get("target")),
            has_positional_id=True,
        )

    def _detect_layout(self, record: dict[str, Any]) -> _RecordLayout:
        columns = self.resolver.index_columns(record)
        predictions = self._find_prediction_columns(record, columns)
        others = {name: column for name, column in columns.items() if column not in predictions}

        def find_first(role: str, *further_names: str) -> str | None:
            names = (*self._dataset_columns.get(role, ()), *ROLE_COLUMN_NAMES[role], *further_names)
            return next((others[name] for name in names if name in others), None)

        ids = self.resolver.list_candidates("id", record)
        if "id" not in self.resolver.overrides:
            ids = [others[name] for name in self._dataset_columns.get("id", ()) if name in others][:1] or ids
        question = find_first("question", *FALLBACK_COLUMN_NAMES["question"])
        return _RecordLayout(predictions, ids, question, find_first("image", "image_id"), find_first("answer"))

    def _find_prediction_columns(self, record: dict[str, Any], columns: Mapping[str, str]) -> list[str]:
        if "prediction" in self.resolver.overrides:
            return self.resolver.list_candidates("prediction", record)
        for name in map(normalize_column_name, self._dataset.task.get_prediction_columns()):
            if name in columns:
                return [columns[name]]
        names = [name for name in columns if is_prediction_column(name)]
        # In POPE's and LLaVA's question files, `text` is the question.
        if (len(names) > 1 or "label" in columns) and not columns.keys() & {"question", "prompt"}:
            names = [name for name in names if name != "text"]
        names = names or [name for name in FALLBACK_COLUMN_NAMES["prediction"] if name in columns]
        dataset_roles = ("question", "answer") if self._is_question_file else ("answer",)
        reserved = {name for role in dataset_roles for name in self._dataset_columns.get(role, ())}
        names = [name for name in names if name not in reserved] or ([] if self._is_question_file else names)
        if names:
            return [columns[name] for name in names]
        if "answer" in columns and not (self._is_question_file and "answer" in reserved):
            self._validate_answer_is_only_candidate(columns)
            return [columns["answer"]]
        return []

    def _validate_answer_is_only_candidate(self, columns: Mapping[str, str]) -> None:
        """`answer` is the gold in most files, so it is the prediction only if no other column could be."""
        explained = {*KNOWN_COLUMN_NAMES, *BOOKKEEPING_COLUMNS, *"abcdefgh"}
        explained.update(map(normalize_column_name, self._dataset.task.roles.seen_columns))
        explained.update(map(normalize_column_name, self._dataset.get_metadata_columns()))
        explained.update(name for name in self.resolver.overrides.values() if isinstance(name, str))
        others = [column for name, column in columns.items() if name not in explained and not is_gold_column(name)]
        if others:
            raise ValueError(
                f"{columns['answer']} or {format_column_names(others)} could be the prediction; "
                f"say which with --column prediction={others[0]}"
            )


def _format_structured_response(cell: Any) -> str | None:
    """Return the text of an API's response object, of a list of numbers or of a list of letters; otherwise None."""
    if isinstance(cell, dict):
        return extract_response_text(cell)
    if all(isinstance(item, int | float) for item in cell):  # a box, a point or an interval
        return json.dumps(cell)
    if all(isinstance(item, str) and len(item) == 1 and item.isalpha() for item in cell):
        return ", ".join(cell) if len(set(cell)) == len(cell) else None
    if all(isinstance(item, dict) and "type" in item for item in cell):
        return extract_response_text({"content": cell})
    return None


def _get_single_text(cell: Any) -> str | None:
    """Return the text of a cell that holds one scalar other than an embedded image, and otherwise None."""
    items = [cell] if isinstance(cell, str) else parse_list(cell)
    if (
        len(items) != 1
        or is_blank(items[0])
        or not isinstance(items[0], str | int | float)
        or is_base64_image(items[0])
    ):
        return None
    return parse_text(items[0])
