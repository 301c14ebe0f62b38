"""Define the `hopscope` command line: each command parses its arguments, calls the library and prints the result.

To keep start-up fast, this package imports the library only when a command runs.
"""

import atexit
import gc
import io
import sys
from typing import Annotated

from typer import Exit, Option, Typer

from hopscope.cli import (
    comparison_commands,
    diagnosis_commands,
    evaluation_commands,
    export_commands,
    generation_commands,
    scene_commands,
    suite_commands,
    training_commands,
    tuning_commands,
)

_GC_THRESHOLD = 100_000

app = Typer(
    help="Typed DSPy programs for multi-hop visual question answering.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(evaluation_commands.app)
app.add_typer(diagnosis_commands.app)
app.add_typer(comparison_commands.app)
app.add_typer(suite_commands.app)
app.add_typer(tuning_commands.app)
app.add_typer(export_commands.app)
app.add_typer(scene_commands.app)
app.add_typer(generation_commands.app)
app.add_typer(training_commands.app, name="train")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(version("hopscope"))
        raise Exit


@app.callback()
def _declare_global_options(
    _: Annotated[bool, Option("--version", callback=_print_version, help="Print the version and exit.")] = False,
) -> None:
    pass


def main() -> None:
    """Run the command in `sys.argv`."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Model output can contain characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    # torch and transformers allocate about a million long-lived objects, which the garbage collector would otherwise
    # scan repeatedly.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(_skip_final_collection)
    app(prog_name="hopscope")


def _skip_final_collection() -> None:
    """Save the second or two that collecting those objects takes, unless a user's file may rely on a finalizer."""
    from hopscope.user_code import has_loaded_user_code

    if not has_loaded_user_code():
        gc.freeze()
