"""Define the commands for prompt tuning: optimize, workbench, save-program, save-bank and prompts."""

import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import hopscope
from hopscope.cli import options, tuning_output
from hopscope.cli.backend_options import load_backends
from hopscope.cli.cost_options import add_cost_options
from hopscope.cli.exit_status import exit_with_result, handle_library_errors
from hopscope.cli.output import print_diagnostic

app = Typer()

ProgramFile = Annotated[Path, Option("--out", metavar="PROGRAM.json", help="The program file to write.")]
StartingProgram = Annotated[
    str | None,
    Option(
        "--program",
        metavar="P",
        help=f"The starting program: {options.PROGRAM_CHOICES}. The default depends on --metric.",
    ),
]
_OPTIMIZER_HELP = (
    "The optimizer: auto, labeled, bootstrap, random-search, nearest, constants, mipro, gepa, simba or file.py:Class."
)
_OBJECTIVE_HELP = (
    "The metric to maximize: answer (the task's metric), any metric of eval, path (for ktprompt) or question (for "
    "multistepgen)."
)
_MAX_COST_HELP = (
    "Maximum tokens per question, as a multiple of the starting program's, which counts as at least 100. At 1, no "
    "demos are added. Below 1, the cheapest program that is no worse is selected."
)
_HOLDOUT_HELP = (
    "Maximum number of questions, from at most a quarter of the images, that only measure the result. They are outside "
    "the budget. The default is none, or 400 with --keep-any."
)
_BUDGET_HELP = (
    "Maximum number of program runs, of one question each. The default is 8,000 on the local engine, 2,000 on a "
    "server, and 1,000 for DSPy's optimizers."
)
_SHOTS_HELP = "Maximum number of demos per predictor. The default is 16, or 3 for DSPy's optimizers."


@app.command("optimize")
@add_cost_options
def optimize_program(
    data: options.DataPath,
    out: ProgramFile,
    optimizer: Annotated[str, Option(metavar="NAME", help=_OPTIMIZER_HELP)] = "auto",
    images: options.ImageDirectory = None,
    program: StartingProgram = None,
    state: options.StateFile = None,
    metric: Annotated[str, Option(metavar="NAME", help=_OBJECTIVE_HELP)] = "answer",
    budget: Annotated[int | None, Option(min=1, metavar="N", help=_BUDGET_HELP)] = None,
    minutes: Annotated[
        float | None, Option(metavar="N", help="Time limit of the search. Runs in flight finish.")
    ] = None,
    shots: Annotated[int | None, Option(min=1, metavar="N", help=_SHOTS_HELP)] = None,
    max_cost: Annotated[float, Option(metavar="N", help=_MAX_COST_HELP)] = 10,
    keep_any: Annotated[
        bool, Option("--keep-any", help="Save a DSPy optimizer's result whatever its gain is.")
    ] = False,
    holdout: Annotated[int | None, Option(min=1, metavar="N", help=_HOLDOUT_HELP)] = None,
    seed: options.RandomSeed = 0,
    task: options.TaskName = None,
    columns: options.ColumnRoles = None,
    answers: options.AnswerFile = None,
    inputs: options.InputColumns = None,
    limit: options.QuestionLimit = None,
    multiple_choice: options.MultipleChoiceFlag = False,
    config_file: options.ConfigFile = None,
    overrides: options.ConfigOverrides = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Optimize a program on your data, and estimate its gain on new questions."""
    with handle_library_errors():
        from hopscope.tuning.optimization import get_default_program

        result = hopscope.optimize(
            data,
            optimizer=optimizer,
            out=out,
            images=images,
            program=hopscope.load_program(program or get_default_program(metric), state),
            config=hopscope.load_config(config_file, overrides or ()),
            metric=metric,
            budget=budget,
            minutes=minutes,
            shots=shots,
            max_cost=max_cost,
            keep_any=keep_any,
            holdout=holdout,
            seed=seed,
            task=task,
            columns=columns,
            answers=answers,
            inputs=inputs or (),
            limit=limit,
            multiple_choice=multiple_choice,
        )
    exit_with_result(result, as_json, tuning_output.print_optimization, failed=result["errors"] > 0)


@app.command("workbench")
@add_cost_options
def serve_workbench(
    data: Annotated[Path | None, Argument(metavar="[DATA]", help="The questions. By default, the demo's.")] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The directory for trials. The default is runs/workbench-NAME.")
    ] = None,
    images: options.ImageDirectory = None,
    program: StartingProgram = None,
    state: options.StateFile = None,
    metric: Annotated[str | None, Option(metavar="NAME", help="Any metric of eval, or path for ktprompt.")] = None,
    config_files: options.BackendConfigFiles = None,
    models: options.BackendModels = None,
    overrides: options.ConfigOverrides = None,
    task: options.TaskName = None,
    columns: options.ColumnRoles = None,
    answers: options.AnswerFile = None,
    inputs: options.InputColumns = None,
    limit: options.QuestionLimit = None,
    multiple_choice: options.MultipleChoiceFlag = False,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="The port to listen on. 0 picks a free one.")] = 0,
) -> None:
    """Edit a program in the browser, and see which questions each change fixes and breaks."""
    original_stdout = sys.stdout  # `handle_library_errors` redirects it.
    with handle_library_errors(), suppress(KeyboardInterrupt):
        server = hopscope.open_workbench(
            data,
            out=out,
            images=images,
            program=program,
            state=state,
            configs=load_backends(config_files or (), models or (), overrides or ()),
            metric=metric,
            inputs=inputs or (),
            port=port,
            task=task,
            columns=columns,
            answers=answers,
            limit=limit,
            multiple_choice=multiple_choice,
        )
        with server as url:
            print(url, file=original_stdout, flush=True)
            print_diagnostic("Open this URL in a browser. Press Ctrl-C to stop the workbench; its trials are kept.")
            while True:
                time.sleep(60)


@app.command("save-program")
def save_program(
    program: Annotated[str, Argument(metavar="P", help=f"The program: {options.PROGRAM_CHOICES}.")],
    out: ProgramFile,
    state: options.StateFile = None,
) -> None:
    """Save a program's arguments, instructions and demos as an editable JSON file."""
    with handle_library_errors():
        hopscope.save_program(hopscope.load_program(program, state), out)
    print_diagnostic(f"Saved to {out}. Edit it, and pass it as --program or --state.")


@app.command("save-bank")
def save_bank(out: Annotated[Path, Option(metavar="FILE.jsonl", help="The file to write.")]) -> None:
    """Save KtPrompt's built-in demos as an editable JSON Lines file."""
    with handle_library_errors():
        hopscope.save_bank(out)
    print_diagnostic(f"Saved to {out}. Edit it, and pass it to analyze as --bank.")


@app.command("prompts")
@add_cost_options
def trace_prompts(
    image: options.ImagePath,
    question: options.QuestionText,
    program: options.ProgramName = "direct",
    state: options.StateFile = None,
    config_file: options.ConfigFile = None,
    overrides: options.ConfigOverrides = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Run a program on one question, and print the exact prompts that it sends."""
    with handle_library_errors():
        config = hopscope.load_config(config_file, overrides or ())
        calls = hopscope.prompts(image, question, hopscope.load_program(program, state), config)
    exit_with_result(calls, as_json, tuning_output.print_prompts)
