"""Give a command `--dollars`, `--dry-run` and `--cache/--no-cache`, and print what its model calls cost."""

import inspect
import io
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.table import Column, Table

from hopscope.cli.exit_status import exit_with_result, handle_library_errors
from hopscope.cli.output import (
    JsonObject,
    build_numeric_columns,
    escape_control_characters,
    print_diagnostic,
    print_output,
)

if TYPE_CHECKING:
    from hopscope.backends.cost_meter import CostTotals

_CACHE_HELP = "Whether responses of earlier runs are read. The default is yes for local weights, and no for a server."
_OPTIONS = {
    "dollars": Annotated[float | None, typer.Option(metavar="N", help="A hard limit on all that the command spends.")],
    "dry_run": Annotated[bool, typer.Option("--dry-run", help="Estimate calls, tokens and dollars. Call no model.")],
    "cache": Annotated[bool | None, typer.Option("--cache/--no-cache", help=_CACHE_HELP, show_default=False)],
}


def add_cost_options(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate a command that calls a model. Place it below `@app.command`.

    Args:
        command: The command. In a dry run, its parameter `out` is redirected to a temporary directory.

    Returns:
        The command with the three options.
    """

    @wraps(command)
    def run_command(*, dollars: float | None, dry_run: bool, cache: bool | None, **arguments: Any) -> None:
        from hopscope.backends.cost_meter import track_cost

        if dollars is not None and not 0 < dollars < float("inf"):
            raise typer.BadParameter(f"must be greater than 0 and finite, got {dollars}", param_hint="--dollars")
        if dry_run:
            _run_dry(command, arguments, dollars)
        with track_cost(dollars, cache=cache) as meter:
            try:
                command(**arguments)
            except typer.Exit as exit_signal:
                if meter.totals.requests or meter.totals.calls or not _is_error(exit_signal):
                    print_diagnostic(format_totals(meter.totals))
                raise
            print_diagnostic(format_totals(meter.totals))

    signature = inspect.signature(command)
    added_parameters = [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=False if name == "dry_run" else None, annotation=annotation
        )
        for name, annotation in _OPTIONS.items()
    ]
    parameters = [*signature.parameters.values(), *added_parameters]
    vars(run_command)["__signature__"] = signature.replace(parameters=parameters)
    run_command.__annotations__ = command.__annotations__ | _OPTIONS
    return run_command


def format_totals(totals: "CostTotals") -> str:
    """Format a command's calls, cached calls and cost on one line."""
    from hopscope.backends.cost_meter import format_dollars

    cost = f"cost {format_dollars(totals.dollars)}"
    if totals.unpriced_requests:
        cost = f"{cost} plus {totals.unpriced_requests:,} requests with no known price"
        cost = cost if totals.dollars else "cost unknown (set input_price and output_price)"
    if totals.unconfirmed_dollars:
        cost += f", of which {format_dollars(totals.unconfirmed_dollars)} is assumed for requests with no usage report"
    requests = f" ({totals.requests:,} requests with probes and retries)" if totals.requests else ""
    return f"This command: {totals.calls:,} model calls{requests}, {totals.cached_calls:,} cached calls, {cost}."


def _is_error(exit_signal: typer.Exit) -> bool:
    """Return whether `handle_library_errors` raised the signal, as opposed to a command that has a result."""
    return exit_signal.__context__ is not None


def _run_dry(command: Callable[..., None], arguments: dict[str, Any], dollars: float | None) -> None:
    from hopscope.backends.dry_run import DryRunFinished, estimate_cost

    def run_silently(**redirected_arguments: Any) -> None:
        try:
            with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                command(**redirected_arguments)
        except typer.Exit as exit_signal:  # scores and gates mean nothing with placeholder answers
            error = exit_signal.__context__
            if error is not None and not isinstance(error, DryRunFinished):
                raise error from error.__cause__

    with handle_library_errors():
        estimate = estimate_cost(run_silently, **arguments)
    if dollars is not None and (estimate["dollars"] or 0) > dollars:
        print_diagnostic(f"The estimate exceeds --dollars {dollars:g}, so the limit would end this command early.")
    exit_with_result(estimate, arguments.get("as_json", False), _print_estimate)


def _print_estimate(estimate: JsonObject) -> None:
    from hopscope.backends.cost_meter import format_dollars

    columns = build_numeric_columns(["Calls", "Tokens in", "Tokens out", "Cost", "At token limits"])
    table = Table(Column("Model", overflow="fold"), *columns, box=None)
    for name, usage in [*estimate["models"].items(), ("Total", estimate)]:
        counts = [f"{usage[key]:,}" for key in ("calls", "input_tokens", "output_tokens")]
        prices = ["unknown" if usage[key] is None else format_dollars(usage[key]) for key in ("dollars", "max_dollars")]
        table.add_row(escape_control_characters(name), *counts, *prices)
    print_output(table)
    print_output("This is an estimate; no model was called. It assumes:", "bold")
    for assumption in estimate["assumptions"]:
        print_output(f"- {assumption}")
