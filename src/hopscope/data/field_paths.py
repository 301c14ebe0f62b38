"""Look up nested fields of a record by paths such as `a.b[0].c`, for `--column ROLE=PATH`."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from hopscope.data.cells import normalize_column_name, parse_list, parse_object

_SEGMENT = re.compile(r"\[(?:-?\d{1,9}|\*)\]|[^.\[\]]+|[\[\]]")


def is_field_path(name: str) -> bool:
    """Return whether `name` could denote a nested field. A column with exactly that name takes precedence."""
    return "." in name or "[" in name


def extract_fields(record: dict[str, Any], paths: Iterable[str]) -> dict[str, Any]:
    """Look up field paths.

    Args:
        record: A record whose cells may be objects, lists, or JSON text of either.
        paths: Keys separated by periods, in any case or naming style. `[0]` is the first item of a list, `[-1]` the
            last, and `[*]` each item.

    Returns:
        The value by path, for each path that exists in `record` and is not itself the name of a column.
    """
    column_names = {normalize_column_name(column) for column in record}
    values = {}
    for path in paths:
        if normalize_column_name(path) not in column_names:
            with suppress(LookupError):
                values[path] = _resolve_segments(record, _SEGMENT.findall(path))
    return values


def get_root_column(path: str) -> str:
    """Return the normalized name of the top-level column that `path` starts in."""
    return normalize_column_name(re.split(r"[.\[]", path)[0])


def _resolve_segments(value: Any, segments: Sequence[str]) -> Any:
    if not segments:
        return value
    segment, *rest = segments
    if segment == "[*]":
        items = []
        for item in parse_list(value):
            with suppress(LookupError):
                items.append(_resolve_segments(item, rest))
        return items
    if segment.startswith("[") and segment.endswith("]"):
        return _resolve_segments(parse_list(value)[int(segment[1:-1])], rest)
    value = parse_object(value)
    if not isinstance(value, dict):
        raise KeyError(segment)
    members = {normalize_column_name(str(key)): member for key, member in value.items()}
    return _resolve_segments(members[normalize_column_name(segment)], rest)
