"""Helpers for leaderboard submissions: write a spreadsheet, and merge A-OKVQA's two settings into one file."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from hopscope.data.files import format_json, open_atomic_writer
from hopscope.data.json_files import read_json
from hopscope.data.output_files import validate_output_path, write_output
from hopscope.errors import InputError


def merge_submissions(runs: Iterable[str | Path], out: str | Path) -> None:
    """Merge the submissions of a direct-answer run and a multiple-choice run on A-OKVQA.

    Args:
        runs: The run directories.
        out: The JSON file to write.

    Raises:
        InputError: If a run is not an A-OKVQA run, or if two runs answer a question in the same setting.
    """
    output_file = validate_output_path(out)
    merged: dict[str, dict[str, str]] = {}
    for run in runs:
        entries = read_json(Path(run) / "submission.json")
        if not isinstance(entries, dict) or not all(isinstance(entry, dict) for entry in entries.values()):
            raise InputError(f"{run}: not an A-OKVQA run")
        for question_id, entry in entries.items():
            merged_entry = merged.setdefault(question_id, {})
            if merged_entry.keys() & entry.keys():
                raise InputError(f"{run}: an earlier run already answers question {question_id} in this setting")
            merged_entry.update(entry)
    write_output(output_file, format_json(merged))


def write_spreadsheet(file: Path, rows: Iterable[Sequence[str | int | None]]) -> None:
    """Write an xlsx file in which text stays text, even if it looks like a formula or a URL.

    Args:
        file: The file to write.
        rows: The header and the data rows. None is an empty cell.
    """
    import xlsxwriter

    options = {"strings_to_formulas": False, "strings_to_urls": False, "in_memory": True}
    with open_atomic_writer(file) as stream, xlsxwriter.Workbook(stream, options) as workbook:
        sheet = workbook.add_worksheet()
        for row_index, row in enumerate(rows):
            sheet.write_row(row_index, 0, row)


def format_id(sample_id: str) -> int | str:
    """Return `sample_id` as an integer if it is one, as the evaluation servers require."""
    return int(sample_id) if sample_id.isdecimal() else sample_id
