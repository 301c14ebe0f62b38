"""Render a report as CSV or Markdown, escaping text that a spreadsheet or a Markdown viewer would interpret."""

import csv
import io
import re
from typing import Any

from hopscope.core.records import AccuracyEstimate
from hopscope.core.text import remove_control_characters
from hopscope.ui.report.groups import assign_groups, build_grouping_view, estimate_run_accuracy
from hopscope.ui.report.sources import ReportContent

_QUESTION_COLUMNS = ("id", "image", "question", "gold", "hops", "type")
_RESULT_COLUMNS = ("answer", "score", "error")
_FORMULA_PREFIXES = "=+-@\uff1d\uff0b\uff0d\uff20"  # with their full-width forms
_BYTE_ORDER_MARK = "\ufeff"  # Excel reads a CSV file as UTF-8 only if it starts with this


def render_csv(content: ReportContent) -> str:
    """Return a CSV table with one row for each question: its fields, each run's result, and its metadata."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    metadata_columns = content.list_metadata_columns()
    result_headers = [f"{run_name} {key}" for run_name in content.run_directories for key in _RESULT_COLUMNS]
    writer.writerow(map(_escape_formula, [*_QUESTION_COLUMNS, *result_headers, *metadata_columns]))
    for question in content.questions:
        cells = [question.get(key) for key in _QUESTION_COLUMNS]
        for run_name in content.run_directories:
            result = question["results"].get(run_name)
            cells += [result and result.get(key) for key in _RESULT_COLUMNS]
        cells += [question["metadata"].get(column) for column in metadata_columns]
        writer.writerow(map(_escape_formula, cells))
    return _BYTE_ORDER_MARK + buffer.getvalue()


def render_markdown(content: ReportContent) -> str:
    """Return a Markdown table of each run's accuracy by group, or of the questions by hops if there is no run."""
    groupings = assign_groups(content.questions, content.group_columns)
    if content.run_directories:
        header, *rows = _build_accuracy_rows(content, requested_groupings=groupings[: len(content.group_columns)])
    else:
        header = ["Hops", "Questions"]
        groups = build_grouping_view(content.questions, "hops", ())["groups"]
        rows = [[group["name"], str(group["size"])] for group in groups]
    separator = ["---"] * len(header)
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, separator, *rows))


def _build_accuracy_rows(content: ReportContent, requested_groupings: list[str]) -> list[list[str]]:
    run_names = list(content.run_directories)
    columns = {"All": {run_name: estimate_run_accuracy(content.questions, run_name) for run_name in run_names}}
    for grouping in dict.fromkeys(["hops", "type", *requested_groupings]):
        prefix = f"{grouping}: " if grouping in requested_groupings else ""
        for group in build_grouping_view(content.questions, grouping, run_names)["groups"]:
            columns[_escape_markdown(prefix + group["name"])] = group["runs"]
    rows = [["Run", *columns]]
    for run_name in run_names:
        cells = [_format_estimate(estimates[run_name]) for estimates in columns.values()]
        rows.append([_escape_markdown(run_name), *cells])
    return rows


def _escape_formula(value: Any) -> Any:
    """Remove control characters, and put an apostrophe before a formula, also after a semicolon, tab or line break."""
    if isinstance(value, int | float | None):
        return value
    segments = re.split(r"(?<=[;\t\n])", remove_control_characters(str(value)))
    # Iterating backward carries `is_formula` across blank segments; a lookahead would be quadratic in their number.
    is_formula = False
    for index in reversed(range(len(segments))):
        stripped_segment = segments[index].lstrip()
        if stripped_segment:
            is_formula = stripped_segment[0] in _FORMULA_PREFIXES
        if is_formula:
            segments[index] = "'" + segments[index]
    return "".join(segments)


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~!])", r"\\\1", " ".join(remove_control_characters(text).split()))


def _format_estimate(estimate: AccuracyEstimate) -> str:
    if estimate["interval"] is None:
        return ""
    lower, upper = estimate["interval"]
    error_note = f"; {estimate['errors']} errors" if estimate["errors"] else ""
    return f"{estimate['accuracy']:.2f} ({lower:.1f} to {upper:.1f}; n={estimate['n']}{error_note})"
