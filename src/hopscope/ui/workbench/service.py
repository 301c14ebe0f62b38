"""The workbench's actions on trials: run, resume, optimize, diagnose, evaluate on the holdout split, and save."""

import re
import shlex
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TypedDict

import dspy

from hopscope.backends.concurrency import raise_if_stopped
from hopscope.backends.disk_cache import compute_fingerprint
from hopscope.backends.response_scope import use_response_scope
from hopscope.config import Config
from hopscope.core.sample import Sample
from hopscope.data.files import write_json
from hopscope.errors import InputError
from hopscope.runtime.backend_checks import describe_backends
from hopscope.runtime.program_io import save_program
from hopscope.runtime.program_registry import BUILT_IN_PROGRAMS, get_program_name
from hopscope.runtime.workers import open_workers
from hopscope.ui.workbench.backend_options import BackendOption, BackendOptions
from hopscope.ui.workbench.background_job import Job, JobRunner
from hopscope.ui.workbench.draft_store import DraftStore
from hopscope.ui.workbench.image_registry import ImageRegistry
from hopscope.ui.workbench.program_editor import ProgramEdit
from hopscope.ui.workbench.programs import ProgramFactory, StartingProgram
from hopscope.ui.workbench.targets import AnswerTarget, PathTarget
from hopscope.ui.workbench.trial_store import PROGRAM_NAME, TrialRecord, TrialStore


class SavedProgram(TypedDict):
    """A saved program's file, and the shell command that runs it on the full data set."""

    file: str
    command: str


class WorkbenchService:
    """Implements each action of the page by calling the library.

    Args:
        target: The data set and what is tuned on it.
        start: The program that the editor starts with.
        backends: The selectable back ends, by name.
        store: The workbench directory.
        data_arguments: The command-line arguments that name the data set and the metric.

    Attributes:
        optimization_file: Holds the result of the last `optimize`, and the trial that it became.
    """

    def __init__(
        self,
        target: AnswerTarget,
        start: StartingProgram,
        backends: Mapping[str, BackendOption],
        store: TrialStore,
        data_arguments: Sequence[str],
    ) -> None:
        self.target = target
        self.store = store
        self.samples: dict[str, Sample] = {}
        self.holdout_samples: dict[str, Sample] = {}
        for sample in target.dataset.examples:
            split = self.holdout_samples if sample.cluster in store.holdout_clusters else self.samples
            split[sample.id] = sample
        self.backends = BackendOptions(backends, store)
        self.images = ImageRegistry(store.directory / "images")
        self.programs = ProgramFactory(start, target, self.samples, store, self.images)
        self.drafts = DraftStore(store.directory / "drafts", self.programs)
        self.job_runner = JobRunner()
        self.optimization_file = store.directory / "optimization" / "result.json"
        self._data_arguments = data_arguments

    def get_sample(self, sample_id: str) -> Sample:
        """Return a question outside the holdout split, or raise `InputError`."""
        if sample_id not in self.samples:
            raise InputError(f"unknown question id {sample_id!r:.80}")
        return self.samples[sample_id]

    def start_trial(self, edit: ProgramEdit, backend_name: str, sample_ids: Sequence[str], by_result: bool) -> str:
        """Start a trial in the background.

        Args:
            edit: The program to run.
            backend_name: The back end to run it on.
            sample_ids: The questions, none of which may be in the holdout split.
            by_result: Whether the questions were selected by earlier results.

        Returns:
            The trial's name.
        """
        module = self.programs.build_edited_program(edit)
        record = self._build_record(backend_name, sample_ids)
        with self.job_runner.start_lock:
            self.job_runner.require_idle()
            trial = self._create_trial(module, record, backend_name, by_result)
            config = self.backends.get_config(backend_name)
            self.job_runner.start(Job("trial", trial), partial(self._run_trial, trial, config))
        return trial

    def resume_trial(self, trial: str) -> None:
        """Run the unfinished and failed questions of `trial` in the background, with its own program and back end."""
        self._get_trial_samples(trial)
        self.programs.load_unchanged_program(trial)
        config = self.backends.get_trial_config(trial)
        self.job_runner.start(Job("trial", trial), partial(self._run_trial, trial, config))

    def start_optimization(
        self, edit: ProgramEdit, backend_name: str, sample_ids: Sequence[str], by_result: bool, minutes: float
    ) -> None:
        """Tune a program in the background, on all questions outside the holdout split.

        A changed program then runs as a trial, with the arguments of `start_trial`, and replaces an unedited draft.
        """
        module = self.programs.build_edited_program(edit)
        record = self._build_record(backend_name, sample_ids)
        config = self.backends.get_config(backend_name)
        program_file = self.optimization_file.with_name(PROGRAM_NAME)
        job = Job("optimization")

        @use_response_scope()
        def optimize_and_run() -> None:
            self.optimization_file.unlink(missing_ok=True)
            samples = list(self.samples.values())
            result = self.target.optimize_program(samples, module, config, program_file, minutes, job.record_progress)
            raise_if_stopped()
            if result["steps"]:
                tuned_module = self.programs.load_saved_program(program_file)
                job.trial = self._create_trial(tuned_module, record, backend_name, by_result)
            write_json(self.optimization_file, {**result, "trial": job.trial})
            if job.trial:
                job.kind = "trial"
                if not self.drafts.has_edits:
                    self.drafts.restore(job.trial)
                self._run_trial(job.trial, config)

        self.job_runner.start(job, optimize_and_run)

    def start_diagnosis(self, trial: str) -> None:
        """Find the cause of each wrong answer of `trial` in the background, with its own program and back end."""
        if not self.target.can_diagnose:
            raise InputError("--metric path scores paths, which have no answers to diagnose")
        arguments = (
            self._get_trial_samples(trial),
            self.programs.load_unchanged_program(trial),
            self.backends.get_trial_config(trial),
            self.store.get_run_directory(trial),
        )
        self.job_runner.start(Job("diagnosis", trial), partial(self.target.diagnose_samples, *arguments))

    def start_holdout_evaluation(self, baseline_trial: str, trial: str) -> None:
        """Run both trials on the holdout split in the background, or retry the questions that failed there."""
        modules = {name: self.programs.load_unchanged_program(name) for name in (baseline_trial, trial)}
        configs = {name: self.backends.get_trial_config(name) for name in modules}
        job = Job("holdout", baseline_trial)

        def evaluate_trials() -> None:
            for name, module in modules.items():
                self._validate_same_models(name, module, configs[name])
            for name, module in modules.items():
                job.trial = name
                self.store.record_holdout_evaluation(name)  # it counts as soon as it starts
                run_directory = self.store.get_run_directory(name, is_holdout=True)
                save_program(module, run_directory / PROGRAM_NAME)
                self.target.run_samples(list(self.holdout_samples.values()), module, configs[name], run_directory)

        self.job_runner.start(job, evaluate_trials)

    def save_trial(self, trial: str, name: str) -> SavedProgram:
        """Save the program of `trial` as `programs/NAME.json` in the workbench directory, which must not exist."""
        if not re.fullmatch(r"\w[\w-]{0,59}", name):
            raise InputError(f"the name must be 1 to 60 letters, digits, underscores or hyphens, got {name!r:.80}")
        module = self.programs.load_unchanged_program(trial)
        program_file = self.store.directory / "programs" / f"{name}.json"
        if program_file.exists():
            raise InputError(f"{program_file}: already exists; choose another name")
        save_program(module, program_file)
        arguments = ["hopscope", *self.target.command, *self._data_arguments]
        reference = None if get_program_name(module) in BUILT_IN_PROGRAMS else self.programs.start.reference
        if reference:
            arguments += ["--program", reference]
        arguments += ["--state" if reference or isinstance(self.target, PathTarget) else "--program", str(program_file)]
        arguments += self.backends.format_trial_arguments(trial)
        arguments += ["--out", str(self.store.directory / "runs" / name)]
        return SavedProgram(file=str(program_file), command=shlex.join(arguments))

    def _build_record(self, backend_name: str, sample_ids: Sequence[str]) -> TrialRecord:
        if not sample_ids:
            raise InputError("no question matches the filters")
        return TrialRecord(
            config=self.backends.get_config(backend_name).model_dump(mode="json", exclude_unset=True),
            starting_program=self.programs.fingerprint,
            question_ids=[self.get_sample(sample_id).id for sample_id in dict.fromkeys(sample_ids)],
        )

    def _create_trial(self, module: dspy.Module, record: TrialRecord, backend_name: str, by_result: bool) -> str:
        trial = self.store.create_trial(record, backend_name, by_result)
        save_program(module, self.store.get_program_file(trial))
        return trial

    def _run_trial(self, trial: str, config: Config) -> None:
        module = self.programs.load_program(trial)
        self.target.run_samples(self._get_trial_samples(trial), module, config, self.store.get_run_directory(trial))

    def _get_trial_samples(self, trial: str) -> list[Sample]:
        record = self.store.read_record(trial)
        if record is None:
            raise InputError(f"{trial} is from an earlier release, which sent other prompts. Restore it, and run it.")
        return [self.get_sample(sample_id) for sample_id in record.question_ids]

    def _validate_same_models(self, trial: str, module: dspy.Module, config: Config) -> None:
        """Raise `InputError` if the trial's config now gives other weights, as when its URL serves another model."""
        manifest = self.store.read_manifest(trial) if self.store.read_record(trial) else None
        if manifest is None:
            return
        with open_workers(config) as workers:
            models = workers.broadcast(partial(describe_backends, module))["models"]
        if compute_fingerprint(models) != compute_fingerprint(manifest.get("models")):
            raise InputError(
                f"The back end's model has changed since {trial} ran. Restore the trial, and run it on the new model."
            )
