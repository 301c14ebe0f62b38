"""Convert a command's result or exception into output and an exit status.

The status is 0 on success; 1 if examples failed, a gate failed or the run was aborted; and 2 for invalid arguments or
input.
"""

import errno
import json
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, NoReturn

import typer

from hopscope.cli.output import configure_logging, print_diagnostic

EXIT_SUCCESS = 0
EXIT_FAILURE = 1
EXIT_INVALID_INPUT = 2
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def handle_library_errors() -> Iterator[None]:
    """Convert an exception into a message and an exit status, and redirect standard output to standard error.

    The redirection keeps whatever a user's module prints out of `--json` output.

    Raises:
        typer.Exit: The block raised an exception or was interrupted.
    """
    from hopscope.errors import CostLimitError, HopscopeError, InputError, ServerDownError, find_hopscope_cause

    configure_logging()
    try:
        with redirect_stdout(sys.stderr):
            yield
    except KeyboardInterrupt:
        print_diagnostic("Interrupted. Rerun the command to resume.")
        raise typer.Exit(EXIT_FAILURE) from None
    except (Exception, SystemExit) as error:
        cause = find_hopscope_cause(error)
        if not isinstance(cause, HopscopeError | OSError):
            print_diagnostic(traceback.format_exc())  # Python's own handler would neither redact nor escape it.
            raise typer.Exit(EXIT_FAILURE) from None
        print_diagnostic(f"Error: {_format_error_message(cause)}")
        is_invalid_input = isinstance(cause, InputError) and not isinstance(cause, ServerDownError | CostLimitError)
        raise typer.Exit(EXIT_INVALID_INPUT if is_invalid_input else EXIT_FAILURE) from None


def _format_error_message(error: BaseException) -> str:
    if not isinstance(error, OSError) or not error.filename:
        return str(error)
    message = f"{error.filename}: {error.strerror}"
    if error.errno in _DISK_FULL_ERRNOS:
        message += ". Free some disk space and rerun the command to resume"
    return message


def exit_with_result(result: Any, as_json: bool, print_result: Callable[[Any], None], failed: bool = False) -> NoReturn:
    """Print a command's result and exit.

    Args:
        result: A JSON-serializable value.
        as_json: Whether to print it as JSON instead of calling `print_result`.
        print_result: Prints the human-readable form.
        failed: Whether the exit status is 1 instead of 0.
    """
    if as_json:
        print(json.dumps(result))
    else:
        print_result(result)
    raise typer.Exit(EXIT_FAILURE if failed else EXIT_SUCCESS)


def check_accuracy_gate(
    accuracy: float | None, threshold: float | None, run_name: object, scored_count: int, unfinished_count: int = 0
) -> bool:
    """Apply `--fail-under`, and print the reason if it fails.

    Args:
        accuracy: The accuracy in percent, with errors counted as wrong. None if no question was scored.
        threshold: The option's value. None always passes.
        run_name: Identifies the run in the message.
        scored_count: The number of questions that `accuracy` covers.
        unfinished_count: The number of questions that have not run. They count as wrong.

    Returns:
        Whether the gate passes.
    """
    if threshold is None:
        return True
    if accuracy is not None and accuracy * (scored_count / (scored_count + unfinished_count)) >= threshold:
        return True
    reason = "no question was scored" if accuracy is None else f"accuracy is {accuracy:.2f}"
    if unfinished_count:
        reason += f" with {unfinished_count} questions unfinished"
    print_diagnostic(f"{run_name}: {reason}, but --fail-under requires {threshold:g}.")
    return False
