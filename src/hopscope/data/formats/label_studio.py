"""Flatten the tasks of a Label Studio JSON export: their `data`, `annotations` and `predictions`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

from hopscope.data.cells import normalize_column_name, parse_list, parse_text
from hopscope.data.column_names import ROLE_COLUMN_NAMES

# The URLs under which Label Studio serves uploaded files and local storage.
_SERVED_FILE = re.compile(r"/data/(?:upload/\d+/|local-files/\?d=)(.+)")
# The keys of a result's `value` for the TextArea, Choices and Number tags. Other results are regions or ratings.
_ANSWER_KEYS = ("text", "choices", "number")


def is_label_studio_task(record: dict[str, Any]) -> bool:
    """Return whether `record` is a task in Label Studio's JSON format."""
    has_results = any(isinstance(record.get(key), list) for key in ("annotations", "predictions"))
    return has_results and isinstance(record.get("data"), dict)


class LabelStudioFlattener:
    """Flattens the tasks of one export.

    Each control tag becomes a column, named by its `from_name`, with one value for each annotation. If the export has
    only one control, that column is the gold answer, whatever its name.
    """

    def __init__(self, tasks: Sequence[Any]) -> None:
        records = [task for task in tasks if isinstance(task, dict)]
        self._controls = {control for task in records for control in _collect_annotations(task)}
        self._prediction_columns = dict.fromkeys(column for task in records for column in _collect_predictions(task))

    def flatten_task(self, task: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """Convert one task to a flat record.

        Args:
            task: One of the export's tasks.

        Yields:
            One record with the task's data, its id unless the data has one, its annotations that weren't skipped,
            and a `MODEL_CONTROL_prediction` column for each model and control of the export.
        """
        record = {name: _convert_file_url(value) for name, value in task["data"].items()}
        if "id" in task and not _has_role_column(record, "id"):
            record["id"] = task["id"]
        for control, values in _collect_annotations(task).items():
            column = control
            if len(self._controls) == 1 and not _has_role_column([control], "question"):
                # Beside an answer column of the data, a second gold column makes the reader ask which one counts.
                column = "gold" if _has_role_column(record, "answer") else "answer"
            record[column] = values[0] if len(values) == 1 else values
        yield record | self._prediction_columns | _collect_predictions(task)


def _collect_predictions(task: dict[str, Any]) -> dict[str, str]:
    return {
        f"{prediction.get('model_version') or 'model'}_{control}_prediction": values[0]
        for prediction in task.get("predictions") or ()
        if isinstance(prediction, dict)  # an export may list only their ids
        for control, values in _parse_results(prediction).items()
    }


def _collect_annotations(task: dict[str, Any]) -> dict[str, list[str]]:
    """Return the values by control. Annotations that are marked as ground truth replace all others."""
    annotations = [annotation for annotation in task.get("annotations") or () if isinstance(annotation, dict)]
    annotations = [annotation for annotation in annotations if not annotation.get("was_cancelled")]
    annotations = [annotation for annotation in annotations if annotation.get("ground_truth")] or annotations
    values_by_control = defaultdict(list)
    for annotation in annotations:
        for control, values in _parse_results(annotation).items():
            values_by_control[control].extend(values)
    return values_by_control


def _parse_results(annotation: dict[str, Any]) -> dict[str, list[str]]:
    values_by_control = {}
    for result in annotation.get("result") or ():
        value = result.get("value") if isinstance(result, dict) else None
        key = next((key for key in _ANSWER_KEYS if isinstance(value, dict) and key in value), None)
        if key is None or value is None or value.keys() & {"x", "start"}:
            continue
        texts = [parse_text(item) for item in parse_list(value[key])]
        if texts:
            # Several choices are one selection, and several texts are alternatives.
            values_by_control[str(result.get("from_name"))] = [", ".join(texts)] if key == "choices" else texts
    return values_by_control


def _has_role_column(columns: Any, role: str) -> bool:
    return any(normalize_column_name(column) in ROLE_COLUMN_NAMES[role] for column in columns)


def _convert_file_url(value: Any) -> Any:
    if isinstance(value, list):
        return [_convert_file_url(item) for item in value]
    match = _SERVED_FILE.fullmatch(value) if isinstance(value, str) else None
    return unquote(match[1]) if match else value
