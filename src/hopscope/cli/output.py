"""Print to the terminal. Text from users and models is never interpreted as markup or as an escape sequence."""

import logging
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rich.console import Console, RenderableType
from rich.table import Column

from hopscope.core.text import CONTROL_CHARACTER_PATTERN
from hopscope.redaction import redact_secrets

# A result of the library, or a part of one, in the form that `--json` prints.
JsonObject = Mapping[str, Any]

_MAX_PRINTED_FAILURES = 5
_MAX_PRINTED_SKIP_REASONS = 10


def escape_control_characters(value: object) -> str:
    """Return `str(value)` with each control character replaced by its Python escape sequence."""
    return CONTROL_CHARACTER_PATTERN.sub(lambda match: ascii(match[0])[1:-1], str(value))


def print_output(content: RenderableType, style: str | None = None) -> None:
    """Print to standard output.

    Args:
        content: A string, which is escaped, or a table, whose cells the caller must have escaped.
        style: A rich style, such as `bold`.
    """
    if isinstance(content, str):
        content = escape_control_characters(content)
    Console(markup=False, emoji=False, highlight=False).print(content, style=style)


def print_diagnostic(message: str) -> None:
    """Print `message` to standard error, with secrets redacted and control characters escaped."""
    print(escape_control_characters(redact_secrets(message)), file=sys.stderr)


def build_numeric_columns(headers: Iterable[str]) -> list[Column]:
    """Return a right-aligned table column for each of `headers`."""
    return [Column(escape_control_characters(header), justify="right") for header in headers]


class _DiagnosticHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print_diagnostic(prefix + record.getMessage())


def configure_logging() -> None:
    """Send the library's log records to standard error, from level INFO up."""
    logger = logging.getLogger("hopscope")
    logger.handlers = [_DiagnosticHandler()]
    logger.setLevel(logging.INFO)
    # Pillow warns about oversized images, which the image loader rejects with an error of its own.
    warnings.filterwarnings("ignore", "Image size .* exceeds limit")


def print_usage(summary: JsonObject) -> None:
    """Print what each predictor's guide did, and the calls, tokens and cost, as far as `summary` records them."""
    for predictor_name, guide_usage in summary.get("guides", {}).items():
        _print_guide_usage(predictor_name, guide_usage)
    usage = summary.get("usage")
    if not usage:
        return
    call_count = usage["calls"] + usage["cached_calls"]
    if usage["guided_replies"]:
        completion_count = call_count + usage["forced_replies"]
        print_output(
            f"Guides applied to {usage['guided_replies']:,} of {completion_count:,} completions, and fully determined "
            f"{usage['forced_replies']:,}. Disable them with --set guide=off."
        )
    if call_count:
        cost = "" if usage["cost"] is None else f", ${usage['cost']:.4f}"
        tokens = f"{usage['input_tokens']:,} input tokens, {usage['output_tokens']:,} output tokens"
        print_output(f"{usage['calls']:,} model calls ({tokens}{cost}), and {usage['cached_calls']:,} cache hits")


def _print_guide_usage(predictor_name: str, guide_usage: JsonObject) -> None:
    skip_counts: Counter[str] = Counter(guide_usage["skipped"])
    print_output(
        f"Guide of {predictor_name}: narrowed {guide_usage['narrowed']:,}, "
        f"fully determined {guide_usage['forced']:,}, skipped {skip_counts.total():,}"
    )
    for reason, count in skip_counts.most_common(_MAX_PRINTED_SKIP_REASONS):
        print_output(f"  Skipped {count:,}: {reason}")
    if len(skip_counts) > _MAX_PRINTED_SKIP_REASONS:
        print_output(f"  Further reasons: {len(skip_counts) - _MAX_PRINTED_SKIP_REASONS} (see `guides` in --json)")


def print_failures(run_directory: Path, error_count: int) -> None:
    """Print the first errors of a run to standard error.

    Args:
        run_directory: The run whose rows are read.
        error_count: The number of failed questions. With 0, nothing is read or printed.
    """
    if not error_count:
        return
    from hopscope.runtime.repeats import list_repeat_directories
    from hopscope.runtime.run_directory import read_rows

    repeat_directories = list_repeat_directories(run_directory)
    failed_rows = [row for directory in repeat_directories for row in read_rows(directory) if row["error"]]
    for row in failed_rows[:_MAX_PRINTED_FAILURES]:
        print_diagnostic(f"Question {row['id']} failed: {row['error']}")
    print_diagnostic(
        f"{error_count} failed in total; see {run_directory / 'predictions.jsonl'}. Rerun the command to retry them."
    )
