"""Define the `diagnose` command."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

import hopscope
from hopscope.cli import diagnosis_output, options
from hopscope.cli.cost_options import add_cost_options
from hopscope.cli.exit_status import exit_with_result, handle_library_errors
from hopscope.cli.output import print_diagnostic, print_failures

app = Typer()


@app.command("diagnose")
@add_cost_options
def diagnose_program(
    data: options.DataPath,
    out: options.RunDirectory,
    images: options.ImageDirectory = None,
    program: options.ProgramName = "direct",
    state: options.StateFile = None,
    scene_graphs: Annotated[
        Path | None, Option(metavar="FILE", help="GQA's scene graphs, which give its steps their answers and boxes.")
    ] = None,
    step_program: Annotated[
        str | None, Option(metavar="P", help="A saved program or file.py:Class that writes the missing steps.")
    ] = None,
    crops: Annotated[bool, Option(help="Whether a failed step is asked again on a crop.")] = True,
    task: options.TaskName = None,
    columns: options.ColumnRoles = None,
    answers: options.AnswerFile = None,
    inputs: options.InputColumns = None,
    metric: options.MetricName = None,
    by: options.GroupColumns = None,
    limit: options.QuestionLimit = None,
    multiple_choice: options.MultipleChoiceFlag = False,
    analysis: options.AnalysisRun = None,
    seed: options.RandomSeed = 0,
    config_file: options.ConfigFile = None,
    overrides: options.ConfigOverrides = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Run a program on a data set, and find the cause of each wrong answer and the step at which it fails."""
    with handle_library_errors():
        from hopscope.eval.diagnosis.diagnose import PROBES_DIRECTORY_NAME

        summary = hopscope.diagnose(
            data,
            out=out,
            images=images,
            program=hopscope.load_program(program, state),
            config=hopscope.load_config(config_file, overrides or ()),
            scene_graphs=scene_graphs,
            step_program=step_program,
            crops=crops,
            task=task,
            columns=columns,
            answers=answers,
            inputs=inputs or (),
            metric=metric,
            by=by or (),
            limit=limit,
            multiple_choice=multiple_choice,
            analysis=analysis,
            seed=seed,
        )
    print_diagnostic(f"To browse the causes: hopscope report {out} --out FILE.html")
    probe_error_count = summary["diagnosis"]["errors"]
    print_failures(out, summary["errors"])
    print_failures(out / PROBES_DIRECTORY_NAME, probe_error_count)
    has_errors = summary["errors"] + probe_error_count > 0
    exit_with_result(summary, as_json, diagnosis_output.print_diagnosis, failed=has_errors)
