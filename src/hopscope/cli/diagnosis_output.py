"""Print a diagnosis: its causes, the accuracy of its probes and what to try, and what a change did to each cause."""

from rich.table import Table

from hopscope.cli.evaluation_output import print_summary
from hopscope.cli.output import JsonObject, build_numeric_columns, escape_control_characters, print_output, print_usage

_MAX_PRINTED_RELATIONS = 10


def print_diagnosis(summary: JsonObject) -> None:
    """Print the summary of `diagnose`: that of its evaluation, and then the results of its probes."""
    print_summary(summary)
    diagnosis = summary["diagnosis"]
    print_output("\nDiagnosis. Probes are an oracle: they contain gold steps, and enter no accuracy above.", "cyan")
    print_output(build_cause_table(summary))
    for reason, count in diagnosis["unknown_reasons"].items():
        print_output(f"Unknown, {count:,}: {reason}.")
    if diagnosis["steps_asked"]:
        print_output(_build_step_table(diagnosis))
    _print_figures(diagnosis)
    print_usage(diagnosis)
    print_advice(diagnosis)


def print_advice(diagnosis: JsonObject) -> None:
    """Print what to try against each frequent cause."""
    if diagnosis["advice"]:
        print_output("\nWhat to try", "cyan")
    for advice in diagnosis["advice"]:
        print_output(f"- {advice['cause'].capitalize()}: {advice['text']}")


def print_cause_changes(by_cause: JsonObject) -> None:
    """Print how many questions of each cause a change fixed and broke. A run without a diagnosis has no counts."""
    keys = ("before", "after", "fixed", "broken")
    table = Table("Cause (oracle)", *build_numeric_columns(map(str.capitalize, keys)), box=None, pad_edge=False)
    for cause, change in by_cause.items():
        table.add_row(cause, *("-" if change[key] is None else str(change[key]) for key in keys))
    print_output(table)


def build_cause_table(summary: JsonObject) -> Table:
    """Build the table of each cause's count and share."""
    diagnosis = summary["diagnosis"]
    table = Table("Cause", *build_numeric_columns(["n", "Share", "95% interval"]))
    table.add_row("Wrong answers", str(diagnosis["wrong"]))
    for cause, share in summary["by_cause"].items():
        if cause == "shortcut":
            table.add_section()
            table.add_row("Correct answers", str(diagnosis["correct"]))
        table.add_row(f"  {cause}", str(share["n"]), *_format_estimate(share["share"], share["interval"]))
    return table


def _build_step_table(diagnosis: JsonObject) -> Table:
    """List each hop, and the relations that have the most failed steps."""
    table = Table("Steps asked alone", *build_numeric_columns(["n", "Correct (oracle)", "95% interval"]))
    hops = [(f"Hop {hop}", estimate) for hop, estimate in diagnosis["steps_by_hop"].items()]
    relations = sorted(diagnosis["steps_by_relation"].items(), key=lambda item: item[1]["correct"] - item[1]["n"])
    for group in (hops, relations[:_MAX_PRINTED_RELATIONS]):
        for label, estimate in group:
            cells = _format_estimate(estimate["accuracy"], estimate["interval"])
            table.add_row(escape_control_characters(label), str(estimate["n"]), *cells)
        table.add_section()
    if len(relations) > _MAX_PRINTED_RELATIONS:
        table.caption = f"{len(relations) - _MAX_PRINTED_RELATIONS} more relations are in --json"
    return table


def _print_figures(diagnosis: JsonObject) -> None:
    figures = [
        ("Composition gap (wrong, where every step is correct)", diagnosis["composition_gap"], "share"),
        ("Failed steps that a crop fixes", diagnosis["crop_fixes"], "share"),
        ("Correct answers that are also correct without the image", diagnosis["blind"], "accuracy"),
    ]
    for label, figure, key in figures:
        if figure[key] is not None:
            percentage, interval = _format_estimate(figure[key], figure["interval"])
            print_output(f"{label}: {percentage} ({interval})")
    sources = ", ".join(f"{source} {count:,}" for source, count in diagnosis["sources"].items())
    print_output(f"Questions by the source of their steps: {sources or 'none'}")
    print_output(f"Steps: {diagnosis['steps_asked']:,} asked, {diagnosis['steps_left_out']:,} left out")


def _format_estimate(percentage: float | None, interval: list[float] | None) -> tuple[str, str]:
    if percentage is None or interval is None:
        return "", ""
    return f"{percentage:.1f}%", f"{interval[0]:.1f} to {interval[1]:.1f}"
