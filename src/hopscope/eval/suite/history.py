"""Record a suite's invocations in `history.json`, and decide whether a command resumes one or starts the next."""

import logging
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel

from hopscope.data.files import validate_record, write_json
from hopscope.data.json_files import read_json
from hopscope.eval.suite.naming import RunKey, format_directory_name
from hopscope.eval.suite.records import SuiteResult
from hopscope.runtime.provenance import read_git_state
from hopscope.runtime.run_directory import SUMMARY_NAME

logger = logging.getLogger(__name__)
HISTORY_NAME = "history.json"
# Shorter than a day, so that a nightly job never completes the previous night's interrupted invocation.
MAX_RESUME_AGE = timedelta(hours=12)


class RunEntry(BaseModel):
    """One run's result. `accuracy` is None if the run stopped, has no gold answers, or answered no question."""

    data: str
    backend: str
    program: str
    metric: str | None
    accuracy: float | None
    interval: list[float] | None
    failed_gates: list[str]

    @property
    def key(self) -> RunKey:
        return RunKey(self.data, self.backend, self.program)


class Invocation(BaseModel):
    """One invocation of a suite. It has no `runs` while it executes, or if it was interrupted."""

    number: int
    started_at: AwareDatetime
    commit: str | None = None
    finished: bool = False
    runs: list[RunEntry] = []


class _HistoryFile(BaseModel):
    format_version: Literal[1]
    invocations: list[Invocation]


class History:
    """The invocations in a suite's output directory, oldest first. A writer must hold the directory's lock."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.invocations: list[Invocation] = []
        self._file = directory / HISTORY_NAME
        if self._file.exists():
            content = validate_record(_HistoryFile, read_json(self._file), self._file, "expected a suite's history")
            self.invocations = content.invocations

    def get_directory(self, number: int, key: RunKey | None = None) -> Path:
        """Return the directory of an invocation, or of one of its runs."""
        return self.directory.joinpath("invocations", f"{number:04d}", *map(format_directory_name, key or ()))

    def find_resumable(self, resume: bool | None) -> Invocation | None:
        """Return the invocation that a command continues, if any. `resume` is that of `run_suite`."""
        if resume is False or not self.invocations or self.invocations[-1].finished:
            return None
        latest = self.invocations[-1]
        if not resume and datetime.now(UTC) - latest.started_at > MAX_RESUME_AGE:
            logger.warning(
                "Invocation %d is unfinished, but started over %g hours ago, so only --resume reuses its rows",
                latest.number,
                MAX_RESUME_AGE / timedelta(hours=1),
            )
            return None
        logger.info(
            "Resuming invocation %d of %s. Pass --no-resume for fresh results.", latest.number, latest.started_at
        )
        return latest

    def get_next_number(self) -> int:
        """Return the number of a new invocation. Its directory does not exist, even if the history was deleted."""
        number = self.invocations[-1].number + 1 if self.invocations else 1
        while self.get_directory(number).exists():
            number += 1
        return number

    def start_invocation(self, suite_file: Path) -> Invocation:
        """Record a new, unfinished invocation, with the commit of the repository that holds `suite_file`."""
        git_state = read_git_state(suite_file.parent)
        invocation = Invocation(
            number=self.get_next_number(),
            started_at=datetime.now(UTC).replace(microsecond=0),
            commit=git_state["commit"] if git_state else None,
        )
        self.invocations.append(invocation)
        self._write_file()
        return invocation

    def record_result(self, result: SuiteResult) -> None:
        """Record the result of the latest invocation."""
        entries = []
        for row in result["rows"]:
            key = RunKey(row["data"], row["backend"], row["program"])
            summary = row["summary"]
            scored = summary if summary and summary["errors"] < summary["n"] else None
            failures = [gate for gate in result["gates"] if gate["run"] == str(key) and gate["status"] == "failed"]
            entry = RunEntry(
                **key._asdict(),
                metric=summary["metric"] if summary else None,
                accuracy=scored["accuracy"] if scored else None,
                interval=scored["interval"] if scored else None,
                failed_gates=[f"{gate['gate']}: {gate['message']}" for gate in failures],
            )
            entries.append(entry)
        self.invocations[-1].runs = entries
        self.invocations[-1].finished = result["finished"]
        self._write_file()

    def find_earlier_run(self, key: RunKey, must_have_passed: bool) -> int | None:
        """Return the number of the latest earlier invocation that still holds scores for `key`, if there is one."""
        for invocation in reversed(self.invocations[:-1]):
            entry = next((run for run in invocation.runs if run.key == key), None)
            if entry is None or entry.accuracy is None or (must_have_passed and entry.failed_gates):
                continue
            if (self.get_directory(invocation.number, key) / SUMMARY_NAME).is_file():
                return invocation.number
        return None

    def _write_file(self) -> None:
        write_json(self._file, _HistoryFile(format_version=1, invocations=self.invocations).model_dump(mode="json"))
