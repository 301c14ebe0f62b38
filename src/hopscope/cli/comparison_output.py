"""Print the results of compare, sweep and report: paired differences, program diffs and changed questions."""

from collections.abc import Sequence
from itertools import groupby

from rich.table import Table

from hopscope.cli.diagnosis_output import print_cause_changes
from hopscope.cli.output import JsonObject, build_numeric_columns, escape_control_characters, print_output

_DIFF_STYLES = {"-": "red", "+": "green"}


def print_comparisons(result: JsonObject, max_listed: int) -> None:
    """Print each run's comparison with the baseline.

    Args:
        result: The result of `hopscope.compare`.
        max_listed: The maximum number of questions in each list of changed questions.
    """
    for comparison in result["comparisons"]:
        print_output(f"\n{comparison['run']} against {result['baseline']}", "cyan")
        if comparison["only_in_baseline"] or comparison["only_in_run"]:
            print_output(
                f"The runs cover different questions. Compared on the {comparison['n']} that they share; "
                f"{comparison['only_in_baseline']} are only in the baseline, and {comparison['only_in_run']} only in "
                "this run."
            )
        run_names = (result["baseline"], comparison["run"])
        for run_name, unfinished_count in zip(run_names, comparison["unfinished"], strict=True):
            if unfinished_count:
                print_output(f"{run_name} is unfinished: {unfinished_count} questions have not run.")
        print_diff(comparison.get("diff", []))
        if "same_hops" in comparison:
            _print_analysis_agreement(comparison, max_listed)
        if comparison["after"] is not None:
            print_paired_change(comparison)
            if comparison.get("by_cause"):
                print_cause_changes(comparison["by_cause"])
            print_changed_questions(comparison, max_listed)


def print_paired_change(change: JsonObject) -> None:
    """Print a table of the paired difference, overall and by group, followed by the verdict."""
    has_errors = any(change["errors"])
    headers = ["n", "Before", "After", "Change", "95% interval", "Fixed", "Broken"]
    if has_errors:
        headers.append("Errors")
    table = Table("Hops", *build_numeric_columns(headers), "Verdict", box=None, pad_edge=False)
    groups = {"All": change, **change["by_hops"], **_get_column_groups(change)}
    for label, group in groups.items():
        cells = [
            str(group["n"]),
            f"{group['before']:.2f}",
            f"{group['after']:.2f}",
            f"{group['difference']:+.2f}",
            _format_interval(group),
            str(group["fixed"]),
            str(group["broken"]),
        ]
        if has_errors:
            cells.append(", ".join(map(str, group["errors"])))
        table.add_row(escape_control_characters(label), *cells, group["verdict"] or "none")
    print_output(table)
    print_output(_format_verdict(change), "bold")
    if change.get("comparison_count", 1) > 1:
        print_output(f"Intervals are corrected for {change['comparison_count']} compared runs, and for any groups.")
    elif any(group.get("comparison_count", 1) > 1 for group in groups.values()):
        print_output("The groups' intervals are corrected for multiple comparisons.")
    if has_errors:
        errors_before, errors_after = change["errors"]
        print_output(f"Failed (counted as wrong): {errors_before} before, {errors_after} after.")


def print_diff(lines: Sequence[str]) -> None:
    """Print the lines of a diff, with removals in red and additions in green."""
    for line in lines:
        print_output(f"  {line}", _DIFF_STYLES.get(line[0]))


def print_changed_questions(change: JsonObject, max_listed: int) -> None:
    """Print the questions whose score rose, and those whose score fell.

    Args:
        change: A paired comparison with `fixed_questions` and `broken_questions`.
        max_listed: The maximum number of questions in each list.
    """
    for category in ("fixed", "broken"):
        rows = change[f"{category}_questions"][:max_listed]
        if rows:
            print_output(f"{category.capitalize()} ({len(rows)} of {change[category]}):")
        for row in rows:
            print_output(f"{_format_changed_question(row)} (gold: {row['gold']})")


def print_sweep(result: JsonObject) -> None:
    """Print the accuracy of each program on each back end, by hop count and by each `--by` column."""
    rows = result["rows"]
    hop_counts = sorted({hop_count for row in rows for hop_count in row["by_hops"]}, key=int)

    def get_groups(row: JsonObject) -> list[JsonObject]:
        return [*(row["by_hops"].get(hop_count, {}) for hop_count in hop_counts), row]

    headers = [*(f"{hop_count}-hop" for hop_count in hop_counts), "All", "Change (95% interval)"]
    table = Table("Program", *build_numeric_columns(headers))
    table.add_row("Questions", *(str(group.get("n", "")) for group in get_groups(rows[0])))
    for backend, backend_rows in groupby(rows, key=lambda row: row["backend"]):
        table.add_section()
        table.add_row(escape_control_characters(backend), style="bold")
        for row in backend_rows:
            cells = [_format_accuracy(group) if group.get("n") else "" for group in get_groups(row)]
            table.add_row(escape_control_characters(f"  {row['program']}"), *cells, _format_change(row["change"]))
    print_output(table)
    if _get_column_groups(rows[0]):
        print_output(_build_sweep_column_table(rows))
    print_output(
        "Each change is relative to the back end's first program, and within noise if its interval includes 0."
    )


def print_report_location(result: JsonObject) -> None:
    """Print how many questions `report` exported, and to which file."""
    print_output(f"Wrote {result['questions']} questions to {result['out']}.")


def _print_analysis_agreement(comparison: JsonObject, max_listed: int) -> None:
    print_output(f"The analyses agree on the hop count for {comparison['same_hops']:.2f}% of the questions.")
    if "metrics" in comparison:
        f1_before, f1_after = comparison["metrics"]["triplet_f1"]
        print_output(f"Triplet F1: {f1_before:.2f} before, {f1_after:.2f} after.")
    if comparison["after"] is not None:
        print_output("Hop accuracy:")
        return
    for row in comparison["different_questions"][:max_listed]:
        print_output(_format_changed_question(row))
    print_output("The questions have no gold paths or hop counts, so the analyses cannot be ranked.", "bold")


def _build_sweep_column_table(rows: Sequence[JsonObject]) -> Table:
    run_headers = [f"{row['backend']}\n{row['program']}" for row in rows]
    table = Table("Questions", *build_numeric_columns(["n", *run_headers]))
    groups_per_run = [_get_column_groups(row) for row in rows]
    for label, group in groups_per_run[0].items():
        cells = [_format_accuracy(groups[label]) for groups in groups_per_run]
        table.add_row(escape_control_characters(label), str(group["n"]), *cells)
    return table


def _get_column_groups(result: JsonObject) -> dict[str, JsonObject]:
    """Return the groups of `--by`, keyed by `column: value`."""
    return {
        f"{column}: {value}": group
        for column, groups_by_value in result.get("by", {}).items()
        for value, group in groups_by_value.items()
    }


def _format_verdict(change: JsonObject) -> str:
    if change["verdict"] is None:
        return "No verdict: the failed or missing questions could change it. Rerun them."
    if change["verdict"] == "within noise":
        return f"The change of {change['difference']:+.2f} points is within noise: its interval includes 0."
    return f"It is {change['verdict']} by {abs(change['difference']):.2f} points: the interval excludes 0."


def _format_changed_question(row: JsonObject) -> str:
    return f"  {row['id']}: {row['question']} {row['before']} -> {row['after']}"


def _format_accuracy(group: JsonObject) -> str:
    error_note = f" ({group['errors']} errors)" if group["errors"] else ""
    return f"{group['accuracy']:.2f}{error_note}"


def _format_change(change: JsonObject | None) -> str:
    if not change:
        return ""
    if change["verdict"] is None:
        return "no verdict"
    return f"{change['difference']:+.2f} ({_format_interval(change)})"


def _format_interval(change: JsonObject) -> str:
    lower_bound, upper_bound = change["interval"]
    return f"{lower_bound:+.1f} to {upper_bound:+.1f}"
