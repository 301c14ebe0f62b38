"""Define the command that exports a program."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import hopscope
from hopscope.cli import options
from hopscope.cli.exit_status import handle_library_errors
from hopscope.cli.output import print_diagnostic

app = Typer()


@app.command("export")
def export_program(
    program: Annotated[str, Argument(metavar="PROGRAM", help="A saved PROGRAM.json, or direct, cot or apcot.")],
    out: Annotated[Path, Option(metavar="DIR", help="The directory to write.")],
    without: Annotated[
        list[str] | None, Option(metavar="PART", help="Omit reranker, retrieval or guides. Repeatable.")
    ] = None,
    data: Annotated[
        Path | None, Option(metavar="FILE", help="The evaluated questions, to export their benchmark's prompt.")
    ] = None,
    task: options.TaskName = None,
    columns: options.ColumnRoles = None,
    multiple_choice: options.MultipleChoiceFlag = False,
    config_file: options.ConfigFile = None,
    overrides: options.ConfigOverrides = None,
) -> None:
    """Write a program as a DSPy state and a chat template, for an application without hopscope."""
    with handle_library_errors():
        result = hopscope.export(
            program,
            out=out,
            config=hopscope.load_config(config_file, overrides or ()),
            without=without or (),
            data=data,
            task=task,
            columns=columns,
            multiple_choice=multiple_choice,
        )
    for description in result["omitted"]:
        print_diagnostic(f"Omitted {description}, so the export's answers may differ from the evaluated ones.")
    print_diagnostic(f"Wrote {out}: template.json for render.py, and state.json for program.py.")
