"""Define the command that runs a suite, and print its table and gates."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.table import Table
from typer import Argument, Option, Typer

import hopscope
from hopscope.cli import options
from hopscope.cli.cost_options import add_cost_options
from hopscope.cli.exit_status import exit_with_result, handle_library_errors
from hopscope.cli.output import build_numeric_columns, escape_control_characters, print_diagnostic, print_output
from hopscope.cli.tracking_options import add_tracking_option

if TYPE_CHECKING:
    from hopscope.eval.suite.records import SuiteResult

app = Typer()


@app.command("run")
@add_cost_options
@add_tracking_option
def run_suite(
    file: Annotated[Path, Argument(metavar="SUITE.toml", help="The data sets, programs, back ends and gates.")],
    out: Annotated[Path, Option(metavar="DIR", help="The directory for the runs, the results and the history.")],
    resume: Annotated[
        bool | None,
        Option(help="Continue an unfinished invocation. By default, only if it started in the last 12 hours."),
    ] = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Run a suite, print one table with paired verdicts, and exit with status 1 if a gate fails."""
    with handle_library_errors():
        result = hopscope.run_suite(file, out=out, resume=resume)
    print_diagnostic(f"Wrote summary.md and junit.xml. To plot the history: hopscope report {out} --out FILE.html")
    if not result["finished"]:
        print_diagnostic("Some runs stopped. Rerun the command with --resume to continue them.")
    exit_with_result(result, as_json, _print_suite, failed=not result["passed"])


def _print_suite(result: "SuiteResult") -> None:
    from hopscope.eval.suite import formats

    for header, rows, name_count in formats.build_tables(result):
        table = Table(*header[:name_count], *build_numeric_columns(header[name_count:]), box=None, pad_edge=False)
        for column in table.columns:
            column.overflow = "fold"
        for cells in rows:
            table.add_row(*map(escape_control_characters, cells))
        print_output(table)
        print_output("")
    for gate in formats.list_unpassed_gates(result):
        line = f"{gate['status'].capitalize()}: {gate['run']}: {gate['gate']}: {gate['message']}"
        print_output(line, "red" if gate["status"] == "failed" else None)
    print_output(formats.format_headline(result), "bold")
