"""The workbench directory: its trials, its holdout split, and the record of evaluations on that split."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from hopscope.core.records import RunManifest
from hopscope.data.files import InputRecord, validate_record, write_json
from hopscope.data.json_files import read_json
from hopscope.errors import InputError
from hopscope.runtime.run_directory import ROWS_NAME, SUMMARY_NAME, ResultRow, read_rows
from hopscope.runtime.run_manifest import MANIFEST_NAME, read_manifest
from hopscope.tasks.dataset import Dataset
from hopscope.tuning.split import ImageSplitter

PROGRAM_NAME = "program.json"
_RECORD_NAME = "trial.json"
_MAX_HOLDOUT_SIZE = 400


class _WorkbenchIndex(InputRecord):
    """The content of `workbench.json`."""

    format_version: Literal[1] = 1
    data_sha256: str
    set_aside: list[str]  # the clusters (images) of the holdout split
    backends: dict[str, str] = Field(default_factory=dict)  # each trial's back end, in order of creation
    by_result: list[str] = Field(default_factory=list)  # the trials whose questions were selected by earlier results
    looks: list[str] = Field(default_factory=list)  # the trials that were evaluated on the holdout split


class TrialRecord(InputRecord):
    """The content of `trial.json`, which is written before the trial starts. A trial of release 0.4.0 has none.

    Attributes:
        config: The keys that its config sets.
        starting_program: The fingerprint of the program with which the workbench was started.
        question_ids: Its questions, in order.
    """

    config: dict[str, Any]
    starting_program: str
    question_ids: list[str]


class TrialStore:
    """Opens or creates a workbench directory. A trial is a run directory that also holds its program.

    Args:
        directory: The workbench directory.
        dataset: The data set, which must be the one that the directory was created for.
        image_directory: Used to keep duplicates of an image on one side of a new holdout split.
    """

    def __init__(self, directory: Path, dataset: Dataset, image_directory: Path | None) -> None:
        self.directory = directory
        self._index_file = directory / "workbench.json"
        if self._index_file.exists():
            self._index = validate_record(_WorkbenchIndex, read_json(self._index_file), self._index_file, "workbench")
        elif (directory / "trials").exists():
            raise InputError(f"{directory}: has trials, but no {self._index_file.name}; choose another --out")
        else:
            holdout_clusters = _select_holdout_clusters(dataset, image_directory)
            self._index = _WorkbenchIndex(data_sha256=dataset.sha256, set_aside=holdout_clusters)
            self._save_index()
        if self._index.data_sha256 != dataset.sha256:
            raise InputError(
                f"{directory}: holds trials on other data, or on an earlier version of {dataset.file}; "
                "choose another --out"
            )
        self.holdout_clusters = set(self._index.set_aside)

    @property
    def holdout_evaluations(self) -> Sequence[str]:
        """The trials that have been evaluated on the holdout split."""
        return self._index.looks

    def list_trials(self) -> list[str]:
        """Return the trials whose program has been saved, oldest first."""
        trials = list(self._index.backends)  # a copy, since another thread may add a trial
        return [trial for trial in trials if self.get_program_file(trial).exists()]

    def get_backend_name(self, trial: str) -> str:
        return self._index.backends[trial]

    def is_selected_by_result(self, trial: str) -> bool:
        """Return whether the trial's questions were selected by earlier results, which biases its score."""
        return trial in self._index.by_result

    def read_record(self, trial: str) -> TrialRecord | None:
        file = self.get_run_directory(trial) / _RECORD_NAME
        return validate_record(TrialRecord, read_json(file), file, "trial") if file.exists() else None

    def read_manifest(self, trial: str, is_holdout: bool = False) -> RunManifest | None:
        """Return the `run.json` of a trial's run, or None if that run has not started."""
        run_directory = self.get_run_directory(trial, is_holdout)
        return read_manifest(run_directory) if (run_directory / MANIFEST_NAME).exists() else None

    def create_trial(self, record: TrialRecord, backend_name: str, is_selected_by_result: bool) -> str:
        """Record a new trial, and return its name."""
        trial = f"trial-{len(self._index.backends) + 1}"
        self._index.backends[trial] = backend_name
        if is_selected_by_result:
            self._index.by_result.append(trial)
        self._save_index()
        write_json(self.get_run_directory(trial) / _RECORD_NAME, record.model_dump())
        return trial

    def record_holdout_evaluation(self, trial: str) -> None:
        if trial not in self._index.looks:
            self._index.looks.append(trial)
            self._save_index()

    def get_run_directory(self, trial: str, is_holdout: bool = False) -> Path:
        """Return the directory of a trial's run, or raise `InputError` if `trial` is not a recorded name."""
        if trial not in self._index.backends or not re.fullmatch(r"trial-\d+", trial):
            raise InputError(f"unknown trial {trial!r:.80}")
        return self.directory / ("set-aside" if is_holdout else "trials") / trial

    def get_program_file(self, trial: str) -> Path:
        return self.get_run_directory(trial) / PROGRAM_NAME

    def _save_index(self) -> None:
        write_json(self._index_file, self._index.model_dump())


def get_results_version(run_directory: Path) -> str:
    """Return a value that changes whenever a run's rows or summary do."""
    statuses = []
    for name in (MANIFEST_NAME, ROWS_NAME, SUMMARY_NAME):
        with suppress(FileNotFoundError):
            statuses.append((run_directory / name).stat())
    return " ".join(f"{status.st_size}:{status.st_mtime_ns}" for status in statuses)


def read_cached_rows(run_directory: Path) -> list[ResultRow]:
    """Return a run's rows with their calls, parsing the file again only if the run has changed."""
    return _read_rows_version(run_directory, get_results_version(run_directory))


@lru_cache(maxsize=4)
def _read_rows_version(run_directory: Path, _version: str) -> list[ResultRow]:
    return read_rows(run_directory, with_calls=True)


def _select_holdout_clusters(dataset: Dataset, image_directory: Path | None) -> list[str]:
    splitter = ImageSplitter(dataset.examples, image_directory, seed=0)
    if splitter.remaining_image_count < 2:
        return []
    samples = splitter.take_samples(_MAX_HOLDOUT_SIZE, max_image_fraction=1 / 4, samples_per_image=_MAX_HOLDOUT_SIZE)
    return sorted({sample.cluster for sample in samples})
