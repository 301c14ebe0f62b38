"""Parse table cells into text, ids, lists and JSON metadata, as spreadsheets, pandas and people write them."""

import ast
import json
import math
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

MAX_METADATA_LENGTH = 10_000  # characters of a cell that a run stores

# NumPy prints arrays without commas, and Python would concatenate the adjacent string literals.
_SPACE_BETWEEN_LITERALS = re.compile(r"""(?<=[^,\s\[]['"])\s+(?=['"])""")


@dataclass(frozen=True)
class UnrenderedCell:
    """A spreadsheet cell whose displayed text is unknown. It is valid as metadata, and an error as text."""

    value: Any
    address: str
    number_format: str


@lru_cache(maxsize=4096)
def normalize_column_name(name: str) -> str:
    """Convert a column name to snake case, so that "Question ID", "questionId" and "question_id" are equal."""
    separated = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip())
    return re.sub(r"[\s_-]+", "_", separated).lower()


def is_blank(value: Any) -> bool:
    """Return whether `value` is None, NaN, or a string of only whitespace."""
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or (isinstance(value, float) and math.isnan(value))


def is_missing(value: Any) -> bool:
    """Return whether `value` is blank, or the text that pandas writes for a missing value."""
    return is_blank(value) or (isinstance(value, str) and value.strip() in ("nan", "NaN", "<NA>"))


def parse_text(value: Any) -> str:
    """Convert a scalar cell to text.

    Args:
        value: A string, number, boolean, NumPy scalar or enum member.

    Returns:
        A string without surrounding whitespace. True is "yes". The float 2.0 is "2", because pandas stores integers
        as floats in a column that has a missing value.

    Raises:
        ValueError: If `value` is a container, bytes or an `UnrenderedCell`.
    """
    if isinstance(value, str):
        return value.replace("\N{NO-BREAK SPACE}", " ").strip()
    if isinstance(value, UnrenderedCell):
        raise ValueError(
            f"cell {value.address} has the number format {value.number_format!r}, whose displayed text can't be "
            "determined; format the cell as Text and enter its value again, or save the sheet as CSV"
        )
    value = value.item() if hasattr(value, "item") else getattr(value, "value", value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, dict | list | tuple | bytes):
        raise ValueError(f"expected text or a number, not a {type(value).__name__}")
    return str(value)


def parse_id(value: Any) -> str:
    """Convert a cell to an id: as `parse_text`, and the text "2.0" is "2"."""
    text = parse_text(value)
    if text.endswith(".0") and text[:-2].removeprefix("-").isdecimal():
        return text[:-2]
    return text


def parse_integer(value: Any) -> int | None:
    """Return the integer that a cell holds as a number or as text, or None if it holds anything else."""
    text = parse_id(value)
    return int(text) if re.fullmatch(r"-?[0-9]{1,18}", text) else None


def parse_list(value: Any) -> list[Any]:
    """Convert a cell to a list.

    Args:
        value: A sequence, a list written as JSON, Python or NumPy text, or any other value.

    Returns:
        The items. A blank value has none, and any other value is the only item.
    """
    if isinstance(value, str) and value.lstrip().startswith("[") and value.rstrip().endswith("]"):
        with suppress(ValueError, RecursionError):
            return list(json.loads(value))
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
            return _parse_python_list(value)
    if isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1:
        return list(value)
    return [] if is_blank(value) else [value]


def parse_object(value: Any) -> Any:
    """Return the dict that `value` holds as JSON or Python text, or else `value` unchanged."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        items = parse_list(f"[{value}]")
        if len(items) == 1 and isinstance(items[0], dict):
            return items[0]
    return value


def parse_metadata(value: Any) -> Any:
    """Convert a cell to a JSON value that a run can store.

    Args:
        value: Any cell, nested to any depth.

    Returns:
        The JSON value, with None in place of bytes, blank cells and text longer than `MAX_METADATA_LENGTH`.
    """
    if isinstance(value, str):
        return None if is_blank(value) or len(value) > MAX_METADATA_LENGTH else value.strip()
    if isinstance(value, bool | int) or value is None:
        return value
    if isinstance(value, float):
        if not math.isfinite(value):
            return None
        return int(value) if value.is_integer() else value
    if isinstance(value, dict):
        return {str(key): parse_metadata(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [parse_metadata(item) for item in value]
    if isinstance(value, UnrenderedCell):
        return parse_metadata(value.value)
    if hasattr(value, "tolist"):
        return parse_metadata(value.tolist())
    return value.isoformat() if hasattr(value, "isoformat") else None


def _parse_python_list(text: str) -> list[Any]:
    """Parse a list literal, in which pandas writes a missing item as the bare name `nan`."""
    expression = ast.parse(_SPACE_BETWEEN_LITERALS.sub(", ", text.strip()), mode="eval").body
    if not isinstance(expression, ast.List):
        raise ValueError("not a list literal")
    return [
        None if isinstance(item, ast.Name) and item.id == "nan" else ast.literal_eval(item) for item in expression.elts
    ]
