"""The `report` function: write runs to a file in the format that its extension selects."""

from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict

from hopscope.data.files import suspend_garbage_collection
from hopscope.data.output_files import validate_output_path, write_output
from hopscope.errors import InputError
from hopscope.eval.summary import match_columns
from hopscope.ui.report.html import render_html
from hopscope.ui.report.sources import load_sources
from hopscope.ui.report.tables import render_csv, render_markdown

_RENDERERS = {".html": render_html, ".csv": render_csv, ".md": render_markdown}


class ReportResult(TypedDict):
    """The file that was written, the names of its evaluations, and its number of questions."""

    out: str
    runs: list[str]
    questions: int


@suspend_garbage_collection()
def report(
    *runs: str | Path, out: str | Path, images: str | Path | None = None, by: Iterable[str] = ()
) -> ReportResult:
    """Write a report on evaluations, analyses and generated sets.

    Args:
        runs: Run directories, suites' directories, and question files that `generate` or `expand` wrote.
        out: The output file, ending in .html, .csv or .md.
        images: The image directory, if it has moved since the runs.
        by: Metadata columns by which accuracy is also given.

    Returns:
        What was written.
    """
    output_file = Path(out)
    render = _RENDERERS.get(output_file.suffix.lower())
    if render is None:
        raise InputError(f"{out}: a report's file name must end in one of {', '.join(_RENDERERS)}")
    if not runs:
        raise InputError(f"{out}: a report needs at least one run")
    validate_output_path(output_file)
    image_directory = Path(images) if images else None
    content = load_sources([Path(run) for run in runs], image_directory, is_html=render is render_html)
    content.group_columns = match_columns(by, content.list_metadata_columns(), runs[0])
    write_output(output_file, render(content))
    return ReportResult(out=str(output_file), runs=list(content.run_directories), questions=len(content.questions))
