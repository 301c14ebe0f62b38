"""Add `--log-to` to the commands that write evaluations to their `out` directory."""

import inspect
from collections.abc import Callable
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

import hopscope
from hopscope.cli.exit_status import handle_library_errors
from hopscope.cli.output import print_diagnostic


class Tracker(StrEnum):
    """An experiment tracker."""

    MLFLOW = "mlflow"


_LogToOption = Annotated[
    Tracker | None, typer.Option(metavar="mlflow", help="Also record parameters, metrics and the report there.")
]


def add_tracking_option(command: Callable[..., None]) -> Callable[..., None]:
    """Give `command` the option `--log-to`, which a dry run ignores. Place it below `@add_cost_options`."""

    @wraps(command)
    def run_command(*, log_to: Tracker | None, **arguments: Any) -> None:
        from hopscope.backends.dry_run import get_dry_run

        if log_to is None or get_dry_run():
            command(**arguments)
            return
        with handle_library_errors():
            hopscope.connect_mlflow()
        try:
            command(**arguments)
        except typer.Exit as exit_signal:
            if exit_signal.__context__ is None:  # a failed gate has a result, unlike a library error
                _log_runs(arguments["out"])
            raise
        _log_runs(arguments["out"])

    signature = inspect.signature(command)
    parameter = inspect.Parameter("log_to", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=_LogToOption)
    vars(run_command)["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), parameter])
    run_command.__annotations__ = command.__annotations__ | {"log_to": _LogToOption}
    return run_command


def _log_runs(directory: Path) -> None:
    with handle_library_errors():
        run_ids = hopscope.log_to_mlflow(directory)
    print_diagnostic(f"Logged to MLflow: {', '.join(run_ids) or 'no finished run'}")
