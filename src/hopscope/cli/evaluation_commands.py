"""Define the commands that run and score programs: demo, ask, eval, score, analyze, ground, tasks and check."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import hopscope
from hopscope.cli import demo_output, evaluation_output, options
from hopscope.cli.cost_options import add_cost_options
from hopscope.cli.exit_status import check_accuracy_gate, exit_with_result, handle_library_errors
from hopscope.cli.output import print_diagnostic, print_failures
from hopscope.cli.tracking_options import add_tracking_option

app = Typer()


@app.command("demo")
@add_cost_options
def run_demo(
    program: options.ProgramName = "direct",
    out: Annotated[Path, Option(metavar="FILE.html", help="The report to write.")] = Path("hopscope-demo.html"),
    config_file: options.ConfigFile = None,
    overrides: options.ConfigOverrides = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Edit a prompt, test whether the edit helps and diagnose the wrong answers, on bundled photographs."""
    with handle_library_errors():
        result = hopscope.demo(program, hopscope.load_config(config_file, overrides or ()), out)
    exit_with_result(result, as_json, demo_output.print_demo, failed=result["summary"]["errors"] > 0)


@app.command("ask")
@add_cost_options
def ask_question(
    image: options.ImagePath,
    question: options.QuestionText,
    program: options.ProgramName = "direct",
    state: options.StateFile = None,
    config_file: options.ConfigFile = None,
    overrides: options.ConfigOverrides = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Answer one question about one image."""
    from hopscope.eval.program_inputs import serialize_prediction

    with handle_library_errors():
        config = hopscope.load_config(config_file, overrides or ())
        prediction = hopscope.ask(image, question, hopscope.load_program(program, state), config)
        result = serialize_prediction(prediction)
    exit_with_result(result, as_json, evaluation_output.print_prediction)


@app.command("eval")
@add_cost_options
@add_tracking_option
def evaluate_program(
    data: options.DataPath,
    out: options.RunDirectory,
    images: options.ImageDirectory = None,
    program: options.ProgramName = "direct",
    state: options.StateFile = None,
    task: options.TaskName = None,
    columns: options.ColumnRoles = None,
    answers: options.AnswerFile = None,
    inputs: options.InputColumns = None,
    metric: options.MetricName = None,
    by: options.GroupColumns = None,
    limit: options.QuestionLimit = None,
    multiple_choice: options.MultipleChoiceFlag = False,
    analysis: options.AnalysisRun = None,
    repeats: options.RepeatCount = 1,
    seed: options.RandomSeed = 0,
    fail_under: options.MinAccuracy = None,
    config_file: options.ConfigFile = None,
    overrides: options.ConfigOverrides = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Run a program on a data set, and print its accuracy by hop count."""
    with handle_library_errors():
        summary = hopscope.evaluate(
            data,
            out=out,
            images=images,
            program=hopscope.load_program(program, state),
            config=hopscope.load_config(config_file, overrides or ()),
            task=task,
            columns=columns,
            answers=answers,
            inputs=inputs or (),
            metric=metric,
            by=by or (),
            limit=limit,
            multiple_choice=multiple_choice,
            analysis=analysis,
            repeats=repeats,
            seed=seed,
        )
    print_diagnostic(f"To browse the answers: hopscope report {out} --out FILE.html")
    print_failures(out, summary["errors"])
    passes_gate = check_accuracy_gate(summary["accuracy"], fail_under, out, summary["n"])
    exit_with_result(summary, as_json, evaluation_output.print_summary, failed=summary["errors"] > 0 or not passes_gate)


@app.command("score")
@add_cost_options
def score_predictions(
    data: options.DataPath,
    predictions: Annotated[Path, Argument(metavar="PREDICTIONS", help="A predictions file or a run directory.")],
    task: options.TaskName = None,
    columns: options.ColumnRoles = None,
    answers: options.AnswerFile = None,
    metric: options.MetricName = None,
    by: options.GroupColumns = None,
    multiple_choice: options.MultipleChoiceFlag = False,
    analysis: options.AnalysisRun = None,
    fail_under: options.MinAccuracy = None,
    partial: Annotated[bool, Option("--partial", help="Exclude questions that have no prediction.")] = False,
    config_file: options.ConfigFile = None,
    overrides: options.ConfigOverrides = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Score existing predictions from any tool. Only the judge metric calls a model."""
    with handle_library_errors():
        config = hopscope.load_config(config_file, overrides or ()) if config_file or overrides else None
        summary = hopscope.score(
            data,
            predictions,
            task=task,
            columns=columns,
            answers=answers,
            metric=metric,
            by=by or (),
            config=config,
            multiple_choice=multiple_choice,
            partial=partial,
            analysis=analysis,
        )
    unfinished_count = summary.get("unfinished", 0)
    passes_gate = check_accuracy_gate(summary["accuracy"], fail_under, predictions, summary["n"], unfinished_count)
    exit_with_result(summary, as_json, evaluation_output.print_summary, failed=summary["errors"] > 0 or not passes_gate)


@app.command("tasks")
def list_tasks(as_json: options.JsonFlag = False) -> None:
    """List the built-in benchmarks that --task accepts."""
    with handle_library_errors():
        from hopscope.tasks import registry

        tasks = registry.list_tasks()
    exit_with_result(tasks, as_json, evaluation_output.print_tasks)


@app.command("analyze")
@add_cost_options
def analyze_questions(
    data: options.DataPath,
    paths: Annotated[
        str, Option(metavar="SOURCE", help="The source of reasoning paths: program (gold), ktprompt or apcot.")
    ],
    out: options.RunDirectory,
    images: options.ImageDirectory = None,
    demos: Annotated[Path | None, Option(metavar="FILE", help="Gold paths to add to KtPrompt's demos.")] = None,
    bank: Annotated[Path | None, Option(metavar="FILE", help="Gold paths that replace KtPrompt's demos.")] = None,
    state: options.StateFile = None,
    task: options.TaskName = None,
    columns: options.ColumnRoles = None,
    answers: options.AnswerFile = None,
    limit: options.QuestionLimit = None,
    config_file: options.ConfigFile = None,
    overrides: options.ConfigOverrides = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Label each question with its hop count and, given images, its reasoning type."""
    with handle_library_errors():
        summary = hopscope.analyze(
            data,
            paths=paths,
            out=out,
            task=task,
            columns=columns,
            answers=answers,
            images=images,
            config=hopscope.load_config(config_file, overrides or ()),
            limit=limit,
            demos=demos,
            bank=bank,
            state=state,
        )
    print_failures(out, summary["errors"])
    exit_with_result(summary, as_json, evaluation_output.print_analysis, failed=summary["errors"] > 0)


@app.command("ground")
@add_cost_options
def ground_phrases(
    image: options.ImagePath,
    phrases: Annotated[list[str], Argument(metavar="PHRASE...", help="The phrases to locate.")],
    draw: Annotated[Path | None, Option(metavar="FILE.png", help="Save the image with the boxes drawn on it.")] = None,
    config_file: options.ConfigFile = None,
    overrides: options.ConfigOverrides = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Locate phrases in an image, and print their bounding boxes."""
    with handle_library_errors():
        groundings = hopscope.ground(image, phrases, hopscope.load_config(config_file, overrides or ()), draw)
    exit_with_result([vars(grounding) for grounding in groundings], as_json, evaluation_output.print_groundings)


@app.command("check")
@add_cost_options
def check_backends(
    config_file: options.ConfigFile = None,
    overrides: options.ConfigOverrides = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Print the resolved config, and send a test request to each back end."""
    with handle_library_errors():
        result = hopscope.check(hopscope.load_config(config_file, overrides or ()))
    all_passed = all(check["ok"] for check in result["checks"])
    exit_with_result(result, as_json, evaluation_output.print_checks, failed=not all_passed)


@app.command("merge-submissions")
def merge_submissions(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="The run directories to merge.")],
    out: Annotated[Path, Option(metavar="FILE", help="The submission file to write.")],
) -> None:
    """Merge a direct-answer and a multiple-choice A-OKVQA run into one submission file."""
    with handle_library_errors():
        hopscope.merge_submissions(runs, out)
