"""Read the data sheet of an xlsx workbook, with each cell as Excel displays it."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from hopscope.data.cells import UnrenderedCell, is_blank, parse_text
from hopscope.data.files import validate_file_size
from hopscope.data.formats.number_formats import UnsupportedFormatError, render_cell
from hopscope.data.formats.records import (
    MAX_HEADER_ROW,
    RecordStream,
    apply_header,
    count_known_columns,
    find_header_index,
)
from hopscope.errors import InputError

# The header key that says whether pictures are placed on the sheets. They belong to no cell, and are not read.
HAS_PICTURES_KEY = "has_unread_pictures"

_MERGED_RANGE = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')
# XML parsers raise subclasses of SyntaxError, and a missing archive member is a KeyError.
_WORKBOOK_ERRORS = (zipfile.BadZipFile, zlib.error, OSError, SyntaxError, LookupError, ValueError, TypeError)


def read_spreadsheet(file: Path, known_columns: Collection[str]) -> RecordStream:
    """Read the visible sheet whose header has the most known column names, or the first of several such sheets.

    Args:
        file: An xlsx or xlsm workbook.
        known_columns: Normalized names by which the header is recognized.

    Returns:
        The records. A number or date that has a format is its displayed text, or an `UnrenderedCell` if that is
        unknown. A vertically merged cell has its value in each of its rows.

    Raises:
        InputError: If the file is not such a workbook, is too large, or has no header.
    """
    import openpyxl

    try:
        with zipfile.ZipFile(file) as archive:
            validate_file_size(file, sum(member.file_size for member in archive.infolist()))
            has_pictures = any(name.startswith("xl/media/") for name in archive.namelist())
        with warnings.catch_warnings(), file.open("rb") as stream:
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions that it would not save
            with closing(openpyxl.load_workbook(stream, read_only=True, data_only=True)) as workbook:
                sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
                sheet = max(sheets, key=lambda sheet: _rank_sheet(sheet, known_columns))
                rows = list(_iter_rows(sheet))
                merged_ranges = _read_merged_ranges(sheet)
    except _WORKBOOK_ERRORS as error:
        raise InputError(f"{file}: can't be read as a spreadsheet in xlsx format: {error}") from error
    header_index = find_header_index(rows[:MAX_HEADER_ROW], known_columns, file)
    _fill_merged_cells(rows, merged_ranges, header_index)
    located = ((f"row {index + 1}", rows[index]) for index in range(header_index + 1, len(rows)))
    header = {"sheet_name": sheet.title, HAS_PICTURES_KEY: has_pictures}
    return RecordStream(apply_header(rows[header_index], located, file), header=header)


def _rank_sheet(sheet: Any, known_columns: Collection[str]) -> tuple[int, bool]:
    rows = list(islice(_iter_rows(sheet), MAX_HEADER_ROW))
    known_count = max((count_known_columns(cells, known_columns) for cells in rows), default=0)
    return known_count, any(not is_blank(cell) for cells in rows for cell in cells)


def _iter_rows(sheet: Any) -> Iterator[list[Any]]:
    sheet.reset_dimensions()  # some writers declare a wrong range
    for cells in sheet.iter_rows():
        yield [_read_cell(cell, sheet.title) for cell in cells]


def _read_cell(cell: Any, sheet_name: str) -> Any:
    from openpyxl.utils.escape import unescape

    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return unescape(value).replace("\r\n", "\n")
    if isinstance(value, bool):
        return value
    try:
        text = render_cell(value, cell.number_format)
    except UnsupportedFormatError:
        return UnrenderedCell(value, f"{sheet_name}!{cell.coordinate}", cell.number_format)
    return value if isinstance(value, int | float) and text == parse_text(value) else text


def _read_merged_ranges(sheet: Any) -> list[tuple[int, int, int]]:
    """Return the 0-based column, first row and last row of each merged range."""
    from openpyxl.utils import column_index_from_string

    # openpyxl's streaming mode omits merged ranges. `_get_source` is private, and exists throughout version 3.1.
    with sheet._get_source() as source:
        matches = _MERGED_RANGE.findall(source.read())
    return [
        (column_index_from_string(column.decode()) - 1, int(first) - 1, int(last) - 1)
        for column, first, last in matches
    ]


def _fill_merged_cells(rows: list[list[Any]], merged_ranges: list[tuple[int, int, int]], header_index: int) -> None:
    for column, first_row, last_row in merged_ranges:
        if not header_index < first_row < len(rows) or column >= len(rows[first_row]):
            continue
        for cells in rows[first_row + 1 : last_row + 1]:
            if not all(map(is_blank, cells)):
                cells.extend([""] * (column + 1 - len(cells)))
                cells[column] = rows[first_row][column]
