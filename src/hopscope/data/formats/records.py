"""The record stream that every format reader returns, and the header detection that CSV and spreadsheets share."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hopscope.data.cells import is_blank, normalize_column_name
from hopscope.errors import InputError

MAX_HEADER_ROW = 50

# Each record with its location in the file, such as "line 3", or with its id if the file is keyed by id.
LocatedRecords = Iterator[tuple[str, Any]]


@dataclass(frozen=True)
class RecordStream:
    """The records of a file, which can be iterated once. `header` is what the file holds beside them."""

    records: LocatedRecords
    is_keyed_by_id: bool = False
    header: dict[str, Any] = field(default_factory=dict)


def number_records(records: Iterable[Any], unit: str = "row") -> LocatedRecords:
    """Pair each record with a location such as "row 1"."""
    return ((f"{unit} {number}", record) for number, record in enumerate(records, start=1))


def count_known_columns(cells: Sequence[Any], known_columns: Collection[str]) -> int:
    """Count the distinct cells that are known column names."""
    names = {normalize_column_name(cell) for cell in cells if isinstance(cell, str) and len(cell) < 200}
    return sum(name in known_columns for name in names)


def find_header_index(rows: Sequence[Sequence[Any]], known_columns: Collection[str], file: Path) -> int:
    """Find the header among the first rows of a table, which may start with a title.

    Args:
        rows: The candidate rows.
        known_columns: Normalized column names.
        file: The file, for the error message.

    Returns:
        The index of the first row with two known names; else of the widest with one; else of the widest.

    Raises:
        InputError: If all rows are blank.
    """
    widths = [sum(not is_blank(cell) for cell in cells) for cells in rows]
    if not any(widths):
        raise InputError(f"{file}: has no header in its first {MAX_HEADER_ROW} lines")
    known_counts = [count_known_columns(cells, known_columns) for cells in rows]
    for index, known_count in enumerate(known_counts):
        if known_count >= 2:
            return index
    return max(range(len(rows)), key=lambda index: (known_counts[index], widths[index], -index))


def apply_header(
    header: Sequence[Any], rows: Iterable[tuple[str, Sequence[Any]]], file: Path, overflow_advice: str = ""
) -> LocatedRecords:
    """Convert rows of cells to records, skipping blank rows, repeated headers and unnamed columns.

    Args:
        header: The column names.
        rows: Each row's location and cells.
        file: The file, for error messages.
        overflow_advice: Appended to the message for a row with more cells than columns.

    Yields:
        Each location, with a dict of cells by column name.

    Raises:
        InputError: If a column name is repeated, or a row has more cells than columns.
    """
    names = [str(cell).strip() for cell in header]
    name, count = Counter(normalize_column_name(name) for name in names if name).most_common(1)[0]
    if count > 1:
        raise InputError(f"{file}: the column {name} is given twice")
    width = max(index for index, name in enumerate(names) if name) + 1
    for location, cells in rows:
        if not all(map(is_blank, cells[width:])):
            raise InputError(f"{file}, {location}: more cells than columns{overflow_advice}")
        is_repeated_header = [str(cell).strip() for cell in cells[:width]] == names[:width]
        if not is_repeated_header and not all(map(is_blank, cells)):
            yield (
                location,
                {name: cells[index] if index < len(cells) else "" for index, name in enumerate(names) if name},
            )
