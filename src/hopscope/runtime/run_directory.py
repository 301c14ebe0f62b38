"""Create, lock and resume a run directory, and write and read the rows in its `predictions.jsonl`."""

import json
import logging
import sys
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TextIO, cast

from filelock import FileLock, Timeout

from hopscope.core.records import RunManifest, SampleResult
from hopscope.data.files import (
    InputRecord,
    annotate_write_errors,
    open_atomic_writer,
    suspend_garbage_collection,
    validate_record,
    write_json,
)
from hopscope.data.json_files import read_jsonl_log
from hopscope.errors import HopscopeError, RunDirectoryError
from hopscope.runtime.provenance import compute_latency_percentiles, read_git_state
from hopscope.runtime.run_manifest import (
    FORMAT_VERSION,
    MANIFEST_NAME,
    PROMPT_VERSION,
    UNKNOWN_STATE_PREFIX,
    format_release,
    get_library_versions,
    get_prompt_version,
    read_manifest,
    validate_legacy_identity,
    validate_run_identity,
)

logger = logging.getLogger(__name__)
ROWS_NAME = "predictions.jsonl"
SUMMARY_NAME = "summary.json"
_RESULT_FILE_NAMES = (ROWS_NAME, SUMMARY_NAME, "submission.json", "submission.jsonl", "submission.xlsx")

ResultRow = dict[str, Any]  # a row of any command; a row of `eval` is a `SampleResult`


class _RequiredRowFields(InputRecord):
    id: str
    error: str | None


class RunWriter:
    """An open, locked run directory.

    Attributes:
        directory: The run directory.
        manifest: The content of `run.json`.
        rows: The rows so far by sample id, without their `calls`, which are large.
        previously_failed_ids: The samples whose failed rows were dropped on opening, so that they run again.
        later_repeats: The open runs of an evaluation's other repeats, if this is its first.
    """

    def __init__(
        self, directory: Path, manifest: RunManifest, rows: dict[str, ResultRow], previously_failed_ids: set[str]
    ) -> None:
        self.directory = directory
        self.manifest = manifest
        self.rows = rows
        self.previously_failed_ids = previously_failed_ids
        self.later_repeats: list[RunWriter] = []
        self._rows_file: TextIO | None = None
        self._start_time = time.monotonic()
        self._has_new_rows = False

    @property
    def is_resumable(self) -> bool:
        """Whether this release sends the prompts and pixels with which the run was started."""
        return get_prompt_version(self.manifest) == PROMPT_VERSION

    def validate_resumable(self) -> None:
        """Raise `RunDirectoryError` unless the run `is_resumable`."""
        if not self.is_resumable:
            raise RunDirectoryError(
                f"{self.directory}: is an unfinished run of {format_release(self.manifest)}, which sent other prompts "
                "and image sizes than this release; finish it with that release, or choose another directory"
            )

    def append(self, row: ResultRow) -> None:
        """Append a row and flush it, so that it survives a crash.

        Raises:
            RunDirectoryError: If the run is not resumable.
        """
        with annotate_write_errors(self.directory / ROWS_NAME):
            if self._rows_file is None:
                self.validate_resumable()
                # A summary marks the rows as complete and scored, which no longer holds.
                (self.directory / SUMMARY_NAME).unlink(missing_ok=True)
                self._rows_file = (self.directory / ROWS_NAME).open("a", encoding="utf-8")
            self._rows_file.write(_format_row(row))
            self._rows_file.flush()
        self.rows[row["id"]] = _drop_calls(row)
        self._has_new_rows = True

    def update_rows(self, updates: Mapping[str, Mapping[str, Any]], removed_keys: Collection[str] = ()) -> None:
        """Change existing rows. The file is rewritten only if there is a change.

        Args:
            updates: The keys to overwrite, by sample id.
            removed_keys: Keys that are first removed from every row.
        """

        def update_row(row: ResultRow) -> ResultRow:
            kept = {key: value for key, value in row.items() if key not in removed_keys}
            return kept | dict(updates.get(row["id"], {}))

        has_removed_key = any(key in row for row in self.rows.values() for key in removed_keys)
        if not has_removed_key and not any(_differs(self.rows[key], update) for key, update in updates.items()):
            return
        self.close()
        file = self.directory / ROWS_NAME
        with open_atomic_writer(file) as writer:
            writer.writelines(_format_row(update_row(row)).encode() for row in _iter_rows(file))
        for sample_id, row in self.rows.items():
            self.rows[sample_id] = update_row(row)

    def set_metric(self, metric: str) -> None:
        """Record in `run.json` the metric that gave the rows' scores."""
        if self.manifest.get("metric") != metric:
            self.manifest["metric"] = metric
            write_json(self.directory / MANIFEST_NAME, self.manifest)

    def set_repeat_count(self, repeat_count: int) -> None:
        """Record in `run.json` how many repeats the run has.

        Raises:
            RunDirectoryError: If it already has more, or is a run of an earlier release.
        """
        stored_count = self.manifest.get("repeats", 1)
        if repeat_count < stored_count:
            raise RunDirectoryError(
                f"{self.directory}: belongs to a different run (it has {stored_count} repeats, not {repeat_count}); "
                f"pass --repeats {stored_count} or more, or choose another directory"
            )
        if repeat_count > stored_count:
            self.validate_resumable()
            (self.directory / SUMMARY_NAME).unlink(missing_ok=True)
            self.manifest["repeats"] = repeat_count
            write_json(self.directory / MANIFEST_NAME, self.manifest)

    def record_timing(self) -> None:
        """Add the time since opening to the duration in `run.json`, and update its latency, if any sample has run."""
        runs = [self, *self.later_repeats]
        if not any(run._has_new_rows for run in runs):
            return
        elapsed_seconds = time.monotonic() - self._start_time
        self.manifest["duration_seconds"] = round(self.manifest.get("duration_seconds", 0) + elapsed_seconds, 3)
        latencies = [row["seconds"] for run in runs for row in run.rows.values() if "seconds" in row]
        if latencies:
            self.manifest["latency_seconds"] = compute_latency_percentiles(latencies)
        write_json(self.directory / MANIFEST_NAME, self.manifest)

    def close(self) -> None:
        """Close `predictions.jsonl`."""
        if self._rows_file is not None:
            with suppress(OSError):  # only buffered data that `append` has already failed to write
                self._rows_file.close()
            self._rows_file = None


@contextmanager
def open_run(directory: Path, identity: Mapping[str, Any], metadata: Mapping[str, Any]) -> Iterator[RunWriter]:
    """Start a run, or resume the run in `directory`.

    Resuming drops the failed rows, so that those samples run again. A run with another `PROMPT_VERSION` keeps all of
    its rows, and accepts no new ones. A run whose `program_state` is unknown starts again.

    Args:
        directory: The run directory, which is created and locked.
        identity: Everything that determines the results. It must equal the stored identity.
        metadata: Other keys to record in a new `run.json`.

    Yields:
        The open run.

    Raises:
        RunDirectoryError: If the directory is locked, is not a run, or holds the results of a different run.
    """
    with lock_directory(directory):
        stored_manifest = _read_existing_manifest(directory)
        stored_rows = read_rows(directory)
        rows = {row["id"]: row for row in stored_rows if row["error"] is None}
        failed_ids = {row["id"] for row in stored_rows} - rows.keys()
        if stored_manifest is None or not rows:
            run = RunWriter(directory, _start_run(directory, identity, metadata), {}, failed_ids)
        elif get_prompt_version(stored_manifest) == PROMPT_VERSION:
            validate_run_identity(directory, stored_manifest, identity)
            program_state = identity.get("program_state") or ""
            if program_state.startswith(UNKNOWN_STATE_PREFIX):
                logger.warning(
                    "%s: all questions run again, since the program depends on %s, which may have changed",
                    directory,
                    program_state.removeprefix(UNKNOWN_STATE_PREFIX),
                )
                run = RunWriter(directory, _start_run(directory, identity, metadata), {}, set())
            else:
                _drop_failed_rows(directory / ROWS_NAME)
                run = RunWriter(directory, stored_manifest, rows, failed_ids)
        else:
            validate_legacy_identity(directory, stored_manifest, identity, metadata.get("config") or {})
            run = RunWriter(directory, stored_manifest, {row["id"]: row for row in stored_rows}, set())
        with closing(run):
            try:
                yield run
            except BaseException:
                with suppress(OSError, HopscopeError):  # a full disk must not hide the first error
                    run.record_timing()
                raise
            run.record_timing()


def lock_directory(directory: Path) -> AbstractContextManager[Any]:
    """Create a directory, and lock it against other processes.

    Returns:
        A context manager that releases the lock.

    Raises:
        RunDirectoryError: If another process holds the lock, or the directory cannot be created.
    """
    try:
        directory.mkdir(parents=True, exist_ok=True)
        return FileLock(directory / ".lock").acquire(timeout=0)
    except Timeout:
        raise RunDirectoryError(f"{directory}: another process is writing to this run") from None
    except OSError as error:
        raise RunDirectoryError(f"{directory}: can't be used as a run directory: {error.strerror}") from error


def get_generation_run_directory(question_set: Path) -> Path:
    """Return the run directory beside a question file that `generate` or `expand` wrote."""
    return question_set.with_name(f"{question_set.name}.run")


@suspend_garbage_collection()
def read_rows(directory: Path, with_calls: bool = False) -> list[ResultRow]:
    """Read the rows of a run of any command, finished or not.

    Args:
        directory: The run directory.
        with_calls: Whether to keep each row's `calls`, which are most of the file.

    Returns:
        The last row of each sample id.
    """
    file = directory / ROWS_NAME
    if not file.exists():
        return []
    rows_by_id = {row["id"]: row if with_calls else _drop_calls(row) for row in _iter_rows(file)}
    return list(rows_by_id.values())


def read_sample_results(directory: Path, with_calls: bool = False) -> list[SampleResult]:
    """Call `read_rows` for a run of `eval`, whose rows have a fixed type."""
    return cast(list[SampleResult], read_rows(directory, with_calls))


def _read_existing_manifest(directory: Path) -> RunManifest | None:
    """Return None for a new run, and reject a directory whose files another tool wrote."""
    if (directory / MANIFEST_NAME).exists():
        manifest = read_manifest(directory)
        if "hopscope" in (manifest.get("versions") or ()):
            return manifest
    for name in (MANIFEST_NAME, *_RESULT_FILE_NAMES):
        if (directory / name).exists():
            raise RunDirectoryError(f"{directory}: has a {name} but is not a hopscope run; choose another directory")
    return None


def _start_run(directory: Path, identity: Mapping[str, Any], metadata: Mapping[str, Any]) -> RunManifest:
    for name in _RESULT_FILE_NAMES:
        (directory / name).unlink(missing_ok=True)
    manifest = {
        "format_version": FORMAT_VERSION,
        "prompt_version": PROMPT_VERSION,
        **identity,
        "started_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "git": metadata["git"] if "git" in metadata else read_git_state(Path()),
        **metadata,
        "versions": get_library_versions(),
    }
    write_json(directory / MANIFEST_NAME, manifest)
    (directory / ROWS_NAME).touch()
    return cast(RunManifest, manifest)


def _drop_failed_rows(file: Path) -> None:
    """Rewrite the file without its failed rows and a torn last line."""
    with open_atomic_writer(file) as writer:
        writer.writelines(_format_row(row).encode() for row in _iter_rows(file) if row["error"] is None)


def _iter_rows(file: Path) -> Iterator[ResultRow]:
    for location, row in read_jsonl_log(file):
        validate_record(_RequiredRowFields, row, file, location)
        yield row


def _differs(row: ResultRow, update: Mapping[str, Any]) -> bool:
    """Compare values, allowing for tuples that JSON has turned into lists."""
    for key, value in update.items():
        stored_form = list(value) if isinstance(value, tuple) else value
        if row.get(key) not in (value, stored_form):
            return True
    return False


def _format_row(row: ResultRow) -> str:
    return json.dumps(row) + "\n"  # ASCII, so a torn write cannot split a character


def _drop_calls(row: ResultRow) -> ResultRow:
    # Without interning, each parsed row holds its own copy of every key.
    return {sys.intern(key): value for key, value in row.items() if key != "calls"}
