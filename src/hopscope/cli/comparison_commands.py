"""Define the commands that compare runs: compare, sweep and report."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import hopscope
from hopscope.cli import comparison_output, options
from hopscope.cli.backend_options import load_backends
from hopscope.cli.cost_options import add_cost_options
from hopscope.cli.exit_status import check_accuracy_gate, exit_with_result, handle_library_errors
from hopscope.cli.output import JsonObject, print_diagnostic, print_failures
from hopscope.cli.tracking_options import add_tracking_option

app = Typer()


@app.command("compare")
def compare_runs(
    runs: Annotated[list[Path], Argument(metavar="RUN RUN...", help="Run directories. The first is the baseline.")],
    by: options.GroupColumns = None,
    analysis: options.AnalysisRun = None,
    max_listed: Annotated[
        int, Option("--show", min=0, metavar="N", help="Number of fixed and of broken questions to list.")
    ] = 5,
    fail_if_worse: Annotated[
        bool,
        Option("--fail-if-worse", help="Exit with status 1 if a run is significantly worse, or has no verdict."),
    ] = False,
    fail_under: options.MinAccuracy = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Compare runs with a paired test, by hop count, and list the fixed and broken questions."""
    with handle_library_errors():
        result = hopscope.compare(*runs, analysis=analysis, by=by or ())
    gate_results = []
    for comparison in result["comparisons"]:
        unfinished_count = max(comparison["unfinished"])
        has_only_errors = "errors" in comparison and comparison["errors"][1] == comparison["n"]
        accuracy = None if has_only_errors else comparison["after"]
        gate_results.append(
            check_accuracy_gate(accuracy, fail_under, comparison["run"], comparison["n"], unfinished_count)
        )
        if fail_if_worse:
            gate_results.append(_check_regression_gate(comparison, result["baseline"]))
    print_result = partial(comparison_output.print_comparisons, max_listed=max_listed)
    exit_with_result(result, as_json, print_result, failed=not all(gate_results))


@app.command("sweep")
@add_cost_options
@add_tracking_option
def run_sweep(
    data: options.DataPath,
    programs: Annotated[
        list[str], Option("--program", metavar="P", help="A program to run. Repeatable; the first is the baseline.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The parent directory of the runs. Existing runs are resumed.")],
    images: options.ImageDirectory = None,
    config_files: options.BackendConfigFiles = None,
    models: options.BackendModels = None,
    overrides: options.ConfigOverrides = None,
    task: options.TaskName = None,
    columns: options.ColumnRoles = None,
    answers: options.AnswerFile = None,
    inputs: options.InputColumns = None,
    metric: options.MetricName = None,
    by: options.GroupColumns = None,
    limit: options.QuestionLimit = None,
    multiple_choice: options.MultipleChoiceFlag = False,
    analysis: options.AnalysisRun = None,
    fail_under: options.MinAccuracy = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Run each program on each back end, and print one table of accuracy by hop count."""
    with handle_library_errors():
        backends = load_backends(config_files or (), models or (), overrides or ())
        result = hopscope.sweep(
            data,
            programs=programs,
            configs={name: backend.config for name, backend in backends.items()},
            out=out,
            images=images,
            task=task,
            columns=columns,
            answers=answers,
            inputs=inputs or (),
            metric=metric,
            by=by or (),
            limit=limit,
            multiple_choice=multiple_choice,
            analysis=analysis,
        )
    failed = False
    for row in result["rows"]:
        print_failures(Path(row["run"]), row["errors"])
        passes_gate = check_accuracy_gate(row["accuracy"], fail_under, row["run"], row["n"])
        if row["errors"] or not passes_gate:
            failed = True
    exit_with_result(result, as_json, comparison_output.print_sweep, failed=failed)


@app.command("report")
def write_report(
    runs: Annotated[
        list[Path], Argument(metavar="RUN...", help="Runs of eval or analyze, or files from generate or expand.")
    ],
    out: Annotated[Path, Option(metavar="FILE", help="The file to write: .html, .csv or .md.")],
    images: Annotated[Path | None, Option(metavar="DIR", help="The image directory, if it has moved.")] = None,
    by: options.GroupColumns = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Export runs as an offline HTML report, or as a CSV or Markdown table."""
    with handle_library_errors():
        result = hopscope.report(*runs, out=out, images=images, by=by or ())
    exit_with_result(result, as_json, comparison_output.print_report_location)


def _check_regression_gate(comparison: JsonObject, baseline: str) -> bool:
    """Apply `--fail-if-worse`, and print the reason if it fails. Return whether it passes."""
    if comparison["verdict"] is None:
        reason = "it has no gold" if comparison["after"] is None else "failed or missing questions could change it"
        print_diagnostic(f"There is no verdict on {comparison['run']}: {reason}.")
        return False
    if comparison["verdict"] == "worse":
        print_diagnostic(f"{comparison['run']} is worse than {baseline}.")
        return False
    return True
