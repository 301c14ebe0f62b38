"""Write a generated or expanded question set: a file in GQA's format, and the summary in its run directory."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from hopscope.core.sample import Sample
from hopscope.data.files import format_json, write_json
from hopscope.data.output_files import validate_output_path, write_output
from hopscope.generation.summaries import QuestionSetSummary, YieldCounts
from hopscope.runtime.call_log import sum_usage
from hopscope.runtime.run_directory import SUMMARY_NAME, ResultRow, get_generation_run_directory

_FORMAT_VERSION = 1


def resolve_run_directory(out: str | Path) -> Path:
    """Check that a question file may be written, and locate the run directory from which it resumes.

    Args:
        out: The question file.

    Returns:
        `out` with the suffix ".run" appended.

    Raises:
        InputError: If writing `out` would overwrite a file that hopscope did not write.
    """
    return get_generation_run_directory(validate_output_path(out))


def build_base_record(question: str, answer: str, image_name: str) -> dict[str, Any]:
    """Build the keys that every record of a question set has.

    Args:
        question: The question's text.
        answer: Its preferred answer.
        image_name: The image's file name. GQA implies `imageId` + ".jpg", so any other name is also stored as
            `imageFile`.

    Returns:
        A record in GQA's question format.
    """
    record = {"question": question, "answer": answer, "imageId": image_name.removesuffix(".jpg"), "isBalanced": True}
    if not image_name.endswith(".jpg"):
        record["imageFile"] = image_name
    return record | {"formatVersion": _FORMAT_VERSION}


def build_failed_row(sample: Sample) -> ResultRow:
    """Build the row of a `sample` whose program raised. The runner adds the error."""
    return {"id": sample.id}


def count_by_frequency(values: Iterable[str]) -> dict[str, int]:
    """Count each distinct item of `values`, with the most frequent first."""
    return dict(Counter(values).most_common())


def compute_yield(rows: Sequence[ResultRow]) -> YieldCounts:
    """Count how many of `rows` have a `record`, which means that their question passed validation."""
    written_count = sum(bool(row.get("record")) for row in rows)
    percentage = 100 * written_count / len(rows) if rows else None
    return {"tried": len(rows), "written": written_count, "yield": percentage}


def summarize_rows(rows: Sequence[ResultRow], out: str | Path, run_directory: Path) -> QuestionSetSummary:
    """Compute the part of a summary that `generate` and `expand` share.

    Args:
        rows: One row for each question that was tried.
        out: The question file.
        run_directory: Its run directory.

    Returns:
        The yield, the rejection reasons and the model usage.
    """
    rejected_rows = [row for row in rows if not row.get("record") and not row["error"]]
    return {
        "out": str(out),
        "run": str(run_directory),
        **compute_yield(rows),
        "retried": sum(bool(row.get("record") and row["faults"]) for row in rows),
        "rejected": count_by_frequency(row["faults"][-1] for row in rejected_rows),
        "errors": sum(row["error"] is not None for row in rows),
        "usage": sum_usage(row.get("usage") for row in rows),
    }


def write_question_set(rows: Sequence[ResultRow], summary: QuestionSetSummary) -> None:
    """Write the question file and `summary.json`.

    Args:
        rows: The run's rows. Those with a `record` are written.
        summary: The command's complete summary, whose `out` and `run` are the output paths.
    """
    records = {row["id"]: row["record"] for row in rows if row.get("record")}
    write_output(Path(summary["out"]), format_json(records))
    write_json(Path(summary["run"]) / SUMMARY_NAME, summary)
