"""Find the records in a JSON document: JSON Lines, an array, an object of records by id, or an object of columns."""

from collections.abc import Collection
from itertools import islice
from pathlib import Path
from typing import Any

from hopscope.data.cells import normalize_column_name
from hopscope.data.column_names import ROLE_COLUMN_NAMES
from hopscope.data.formats.records import RecordStream, count_known_columns, number_records
from hopscope.data.json_files import get_first_character, is_json_lines, iter_json_lines, iter_members

_MAX_INSPECTED_MEMBERS = 100  # an object with more members is keyed by id, or is one wide record
_RECORD_LIST_KEYS = ("questions", "annotations", "data", "logs", "examples", "samples", "predictions", "results")
_RECORD_MAP_KEYS = (*_RECORD_LIST_KEYS, "outputs", "responses")


def parse_json_table(text: str, file: Path, known_columns: Collection[str]) -> RecordStream:
    """Parse the records of a JSON or JSON Lines document, incrementally where its layout allows.

    Args:
        text: The document.
        file: Its file, for error messages.
        known_columns: Normalized column names. An object that has one as a key is a record, or a set of columns.

    Returns:
        The records. The other members of an object that holds them are the header.

    Raises:
        InputError: When parsing reaches invalid JSON.
    """
    if is_json_lines(text):
        return RecordStream(iter_json_lines(text, file))
    members = iter_members(text, file)
    if get_first_character(text) == "[":
        return RecordStream((f"entry {member.key}", member.value) for member in members)
    root = {member.key: member.value for member in islice(members, _MAX_INSPECTED_MEMBERS)}
    has_known_column = count_known_columns(list(root), known_columns) > 0

    list_key = _find_record_list(root, has_known_column)
    if list_key:
        return RecordStream(number_records(root[list_key], "entry"), header=root | {list_key: None})
    if _is_list_of(root.get("columns"), str) and _is_list_of(root.get("data"), list):  # pandas' orient="split"
        return RecordStream(number_records(dict(zip(root["columns"], row, strict=False)) for row in root["data"]))
    if has_known_column and _are_parallel_lists(list(root.values())):
        return RecordStream(
            number_records(dict(zip(root, row, strict=True)) for row in zip(*root.values(), strict=True))
        )
    if has_known_column and all(isinstance(value, dict) for value in root.values()):  # pandas' orient="columns"
        return _transpose_columns(root, {})
    if has_known_column:
        return RecordStream(iter([("line 1", root | {member.key: member.value for member in members})]))
    record_maps = {key: root[key] for key in _RECORD_MAP_KEYS if isinstance(root.get(key), dict)}
    if record_maps:
        return _read_record_maps(record_maps, header=root | dict.fromkeys(record_maps))
    return RecordStream(((member.key, member.value) for member in iter_members(text, file)), is_keyed_by_id=True)


def _find_record_list(root: dict[str, Any], has_known_column: bool) -> str | None:
    keys = [key for key, value in root.items() if _is_list_of(value, dict) or value == []]
    usual_key = next((key for key in _RECORD_LIST_KEYS if key in keys), None)
    if usual_key:
        return usual_key
    return keys[0] if len(keys) == 1 and root[keys[0]] and not has_known_column else None


def _is_list_of(value: Any, item_type: type) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], item_type)


def _are_parallel_lists(values: list[Any]) -> bool:
    if len(values) < 2 or not all(isinstance(value, list) for value in values):
        return False
    return len({len(value) for value in values}) == 1


def _read_record_maps(record_maps: dict[str, dict[str, Any]], header: dict[str, Any]) -> RecordStream:
    """Read members such as `"results": {id: value}`. One holds the records, and several are columns."""
    if len(record_maps) > 1:
        return _transpose_columns(record_maps, header)
    ((key, records),) = record_maps.items()
    located = ((record_id, value if isinstance(value, dict) else {key: value}) for record_id, value in records.items())
    return RecordStream(located, is_keyed_by_id=True, header=header)


def _transpose_columns(columns: dict[str, dict[str, Any]], header: dict[str, Any]) -> RecordStream:
    row_keys = dict.fromkeys(key for cells in columns.values() for key in cells)
    records = ((key, {name: cells.get(key) for name, cells in columns.items()}) for key in row_keys)
    if any(normalize_column_name(name) in ROLE_COLUMN_NAMES["id"] for name in columns):
        return RecordStream(((f"row {key}", record) for key, record in records), header=header)
    return RecordStream(records, is_keyed_by_id=True, header=header)
