"""Format the result of a suite as table cells, as Markdown for a pull request, and as JUnit XML for CI."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from xml.etree import ElementTree

from hopscope.core.text import remove_control_characters
from hopscope.eval.suite.records import GateResult, SuiteResult, SuiteRow

_NAME_HEADERS = ("Data", "Back end", "Program")
_HOP_HEADERS = (*_NAME_HEADERS, "Hops", "n", "Accuracy")
_AGREEMENT_HEADERS = ("Hop accuracy", "Strict match", "Partial match")
_ANALYSIS_HEADERS = ("Data", "Paths", "n", "Share by hops", "Beyond-visual by hops", *_AGREEMENT_HEADERS)
_MAX_LISTED_GATES = 50  # with the next limit, it keeps a comment under GitHub's limit of 65,536 characters
_MAX_MESSAGE_LENGTH = 600
_JUNIT_TAGS = {"failed": "failure", "skipped": "skipped"}


class TableCells(NamedTuple):
    """The unescaped text of a table. Its first `name_count` columns hold users' names."""

    header: list[str]
    rows: list[list[str]]
    name_count: int


def format_change(change: Mapping[str, Any] | None) -> str:
    """Format a paired change with its interval and verdict."""
    if change is None:
        return ""
    if change["verdict"] is None:
        return "no verdict (failed or missing questions could change it)"
    lower, upper = change["interval"]
    return f"{change['difference']:+.2f} ({lower:+.1f} to {upper:+.1f}) {change['verdict']}"


def format_headline(result: SuiteResult) -> str:
    """Say whether the invocation passed, and count its gates by status."""
    counts = Counter(gate["status"] for gate in result["gates"])
    details = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
    return f"Invocation {result['invocation']} {'passed' if result['passed'] else 'failed'}. Gates: {details}."


def build_tables(result: SuiteResult) -> list[TableCells]:
    """Return the table of the runs and, if they have rows, those of the runs by hops and of the analyses."""
    tables = [_build_run_table(result), _build_hop_table(result), _build_analysis_table(result)]
    return [table for table in tables if table.rows]


def _build_run_table(result: SuiteResult) -> TableCells:
    rows = result["rows"]
    columns = [
        ["Data", *(row["data"] for row in rows)],
        ["Back end", *(row["backend"] for row in rows)],
        ["Program", *(row["program"] for row in rows)],
        ["n", *(str(row["summary"]["n"]) if row["summary"] else "" for row in rows)],
        ["Accuracy", *map(_format_accuracy, rows)],
    ]
    for metric in dict.fromkeys(metric for row in rows for metric in row["other_metrics"]):
        accuracies = [row["other_metrics"].get(metric) for row in rows]
        columns.append([metric, *("" if accuracy is None else f"{accuracy:.2f}" for accuracy in accuracies)])
    columns.append([f"Against {rows[0]['program']}", *(format_change(row["program_change"]) for row in rows)])
    columns.append([f"Against {rows[0]['backend']}", *(format_change(row["backend_change"]) for row in rows)])
    return _remove_empty_columns(list(zip(*columns, strict=True)), len(_NAME_HEADERS))


def _build_hop_table(result: SuiteResult) -> TableCells:
    lines = [[*_HOP_HEADERS, f"Against {result['rows'][0]['program']}"]]
    for row in result["rows"]:
        changes = row["program_change"]["by_hops"] if row["program_change"] else {}
        for hops, group in (row["summary"]["by_hops"] if row["summary"] else {}).items():
            names = [row["data"], row["backend"], row["program"]]
            lines.append([*names, hops, str(group["n"]), _format_estimate(group), format_change(changes.get(hops))])
    return _remove_empty_columns(lines, len(_NAME_HEADERS))


def _build_analysis_table(result: SuiteResult) -> TableCells:
    lines = [list(_ANALYSIS_HEADERS)]
    for analysis in result["analyses"]:
        summary = analysis["summary"]
        hop_shares = [f"{hops}: {value['share']:.1f}" for hops, value in summary["hops"].items()]
        type_shares = [
            f"{hops}: {types['beyond-visual']['share'] if 'beyond-visual' in types else 0:.1f}"
            for hops, types in summary["types_by_hops"].items()
        ]
        count = f"{summary['n']} ({summary['errors']} errors)" if summary["errors"] else str(summary["n"])
        estimates = [summary.get("hop_accuracy"), summary.get("strict_match"), summary.get("partial_match")]
        shares = ["; ".join(hop_shares), "; ".join(type_shares)]
        lines.append([analysis["data"], summary["paths"], count, *shares, *map(_format_estimate, estimates)])
    return _remove_empty_columns(lines, name_count=1)


def _remove_empty_columns(lines: Sequence[Sequence[str]], name_count: int) -> TableCells:
    indexes = [index for index in range(len(lines[0])) if any(line[index] for line in lines[1:])]
    header, *rows = ([line[index] for index in indexes] for line in lines)
    return TableCells(header, rows, name_count)


def list_unpassed_gates(result: SuiteResult) -> list[GateResult]:
    """Return the failed gates, and then the skipped ones."""
    return [gate for status in ("failed", "skipped") for gate in result["gates"] if gate["status"] == status]


def render_markdown(result: SuiteResult) -> str:
    """Return the outcome, the gates that did not pass, and the table, in GitHub's Markdown."""
    lines = [f"### {_format_code_span(result['suite'])}: {format_headline(result)}", ""]
    gates = list_unpassed_gates(result)
    for gate in gates[:_MAX_LISTED_GATES]:
        texts = map(_format_code_span, (gate["run"], gate["gate"], gate["message"][:_MAX_MESSAGE_LENGTH]))
        lines.append(f"- **{gate['status'].capitalize()}** {' '.join(texts)}")
    if len(gates) > _MAX_LISTED_GATES:
        lines.append(f"- {len(gates) - _MAX_LISTED_GATES} more are in `junit.xml`.")
    if gates:
        lines.append("")
    for table in build_tables(result):
        lines += [*_format_markdown_table(table), ""]
    lines += ["Changes are paired by question. Their 95% intervals are corrected for multiple comparisons.", ""]
    return "\n".join(lines)


def render_junit(result: SuiteResult) -> str:
    """Return JUnit XML with one test case for each gate on each run."""
    counts = Counter(gate["status"] for gate in result["gates"])
    totals = {"tests": str(counts.total()), "failures": str(counts["failed"]), "errors": "0"}
    root = ElementTree.Element("testsuites", totals)
    test_suite = ElementTree.SubElement(root, "testsuite", totals, name=remove_control_characters(result["suite"]))
    test_suite.attrib |= {"skipped": str(counts["skipped"]), "timestamp": result["started_at"]}
    for gate in result["gates"]:
        run, name, message = map(remove_control_characters, (gate["run"], gate["gate"], gate["message"]))
        test_case = ElementTree.SubElement(test_suite, "testcase", classname=run, name=name)
        if gate["status"] == "passed":
            ElementTree.SubElement(test_case, "system-out").text = message
        else:
            ElementTree.SubElement(test_case, _JUNIT_TAGS[gate["status"]], message=message).text = message
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _format_markdown_table(table: TableCells) -> list[str]:
    fixed_headers = (*_HOP_HEADERS, *_ANALYSIS_HEADERS)  # any other holds a user's name
    header = [text if text in fixed_headers else _format_code_span(text) for text in table.header]
    rows = [[*map(_format_code_span, row[: table.name_count]), *row[table.name_count :]] for row in table.rows]
    escaped_rows = [[cell.replace("|", "\\|") for cell in cells] for cells in [header, ["---"] * len(header), *rows]]
    return [f"| {' | '.join(cells)} |" for cells in escaped_rows]


def _format_estimate(estimate: Mapping[str, Any] | None) -> str:
    return "" if estimate is None or estimate["accuracy"] is None else f"{estimate['accuracy']:.2f}"


def _format_accuracy(row: SuiteRow) -> str:
    summary = row["summary"]
    if summary is None:
        return "stopped"
    text = "not scored" if summary["accuracy"] is None else f"{summary['accuracy']:.2f}"
    if "repeats" in summary:
        text += f" (SD {summary['repeats']['standard_deviation']:.2f})"
    return f"{text} ({summary['errors']} errors)" if summary["errors"] else text


def _format_code_span(text: str) -> str:
    """Format text as inline code. Backslash escapes would not stop GitHub from linking a URL or an @name."""
    text = " ".join(remove_control_characters(text).split())
    if "`" not in text:
        return f"`{text or ' '}`"
    fence = "`" * (1 + max(map(len, re.findall("`+", text))))
    return f"{fence} {text} {fence}"
