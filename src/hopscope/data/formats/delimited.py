"""Read CSV and TSV text, detecting the delimiter and the header row."""

import csv
import io
from collections.abc import Collection, Container, Iterator
from itertools import islice
from pathlib import Path

from hopscope.data.formats.records import (
    MAX_HEADER_ROW,
    RecordStream,
    apply_header,
    count_known_columns,
    find_header_index,
)
from hopscope.errors import InputError

_DELIMITERS = ",;\t|"
_MAX_CELL_LENGTH = 64 * 2**20  # characters; a cell may hold an image as base64
_MAX_HEADER_LENGTH = 10_000
_HEADERLESS_COLUMNS = ("id", "prediction")


def parse_delimited(text: str, file: Path, known_columns: Collection[str], known_ids: Container[str]) -> RecordStream:
    """Parse delimited text.

    Args:
        text: The file's content.
        file: The file, for error messages.
        known_columns: Normalized names by which the header is recognized.
        known_ids: Sample ids. If the first line is one of them and one more cell, the file has no header, and its
            columns are `id` and `prediction`.

    Returns:
        The records, whose cells are all strings.

    Raises:
        InputError: If there is no header, or when iteration reaches invalid CSV.
    """
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_LENGTH))
    lines = io.StringIO(text)
    candidates = [
        (
            line_index,
            delimiter,
            next(csv.reader([line[:_MAX_HEADER_LENGTH]], delimiter=delimiter, skipinitialspace=True)),
        )
        for line_index, line in enumerate(islice(lines, MAX_HEADER_ROW))
        for delimiter in _DELIMITERS
    ]
    lines.seek(0)
    for _, delimiter, cells in candidates[: len(_DELIMITERS)]:
        if len(cells) == 2 and cells[0].strip() in known_ids and count_known_columns(cells, known_columns) < 2:
            return _build_stream(list(_HEADERLESS_COLUMNS), lines, 0, delimiter, file)
    header_index = find_header_index([cells for _, _, cells in candidates], known_columns, file)
    line_index, delimiter, header = candidates[header_index]
    return _build_stream(header, lines, line_index + 1, delimiter, file)


def _build_stream(
    header: list[str], lines: io.StringIO, skipped_lines: int, delimiter: str, file: Path
) -> RecordStream:
    def iter_rows() -> Iterator[tuple[str, list[str]]]:
        reader = csv.reader(islice(lines, skipped_lines, None), delimiter=delimiter, skipinitialspace=True, strict=True)
        location = f"line {skipped_lines + 1}"
        try:
            for cells in reader:
                yield location, cells
                location = f"line {skipped_lines + reader.line_num + 1}"
        except csv.Error as error:
            raise InputError(f"{file}, {location}: not valid CSV: {error}") from error

    return RecordStream(apply_header(header, iter_rows(), file, f"; quote text that contains {delimiter!r}"))
