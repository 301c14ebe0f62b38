"""Build the programs that the workbench runs: the starting program, a trial's, and either with the page's edits."""

import random
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import dspy

from hopscope.backends.disk_cache import compute_fingerprint
from hopscope.core.sample import Sample
from hopscope.data.image_file import is_image_field
from hopscope.data.json_files import read_json
from hopscope.errors import InputError
from hopscope.predict.demo_pool import Demo
from hopscope.predict.reranked_program import strip_reranker
from hopscope.runtime.program_identity import describe_program
from hopscope.runtime.program_io import Program, load_program
from hopscope.runtime.program_registry import BUILT_IN_PROGRAMS, get_program_name
from hopscope.ui.workbench.image_registry import ImageRegistry
from hopscope.ui.workbench.program_editor import ProgramEdit, ProgramView, apply_edits, build_program_view
from hopscope.ui.workbench.targets import AnswerTarget
from hopscope.ui.workbench.trial_store import TrialStore
from hopscope.user_code import is_file_reference

_MAX_POOL_SIZE = 200  # each trial stores a copy of its pool's images


class StartingProgram(NamedTuple):
    """The program with which the workbench was started.

    Attributes:
        reference: Its `file.py:object`, or None for a built-in program or a module.
        is_from_file: Whether a saved program supplied its instructions and demos.
    """

    module: dspy.Module
    reference: str | None
    is_from_file: bool


def load_starting_program(program: Program, state: str | Path | None) -> StartingProgram:
    """Call `load_program`, and raise `InputError` if the program has nothing to edit."""
    module = load_program(program, state)
    if not module.predictors():
        raise InputError(f"{type(module).__name__} has no dspy.Predict to edit")
    name = str(program) if isinstance(program, str | Path) else ""
    reference = name if is_file_reference(name) else None
    return StartingProgram(module, reference, is_from_file=state is not None or name.lower().endswith(".json"))


class ProgramFactory:
    """Returns a new module for each call, so that jobs and requests share none.

    Args:
        start: The starting program.
        target: The data set and what is tuned on it.
        samples: The questions outside the holdout split.
        store: The trials.
        images: Resolves the images of demos.

    Attributes:
        fingerprint: Identifies the starting program, with its code, instructions and demos.
    """

    def __init__(
        self,
        start: StartingProgram,
        target: AnswerTarget,
        samples: Mapping[str, Sample],
        store: TrialStore,
        images: ImageRegistry,
    ) -> None:
        self.start = start._replace(module=target.select_module(start.module))
        self.fingerprint = compute_fingerprint(describe_program(self.start.module))[:16]
        self._target = target
        pool_samples = random.Random(0).sample(list(samples.values()), min(len(samples), _MAX_POOL_SIZE))
        self._pool_fields = [self.build_known_fields(sample) for sample in pool_samples]
        self._store = store
        self._images = images

    def load_program(self, trial: str | None) -> dspy.Module:
        """Return the program of `trial`, or the starting program for None."""
        if trial is None:
            return self.start.module.deepcopy()
        return self.load_saved_program(self._store.get_program_file(trial))

    def load_saved_program(self, file: Path) -> dspy.Module:
        """Load a built-in program, or the starting program's class. Raise `InputError` if `file` needs other code."""
        name = _read_program_name(file)
        if name in BUILT_IN_PROGRAMS:
            return self._target.select_module(load_program(file))
        if name != get_program_name(self.start.module):
            raise InputError(f"{file}: is a {name}; start the workbench with that --program to use this trial")
        return load_program(strip_reranker(self.start.module).deepcopy(), file)

    def load_unchanged_program(self, trial: str) -> dspy.Module:
        """Call `load_program`, and raise `InputError` if the program's code has changed since `trial` ran."""
        module = self.load_program(trial)
        manifest = self._store.read_manifest(trial) if self._store.read_record(trial) else None
        if manifest and (manifest.get("program") or {}).get("code") != describe_program(module).get("code"):
            raise InputError(f"The program's code has changed since {trial} ran. Restore the trial, and run it again.")
        return module

    def build_edited_program(self, edit: ProgramEdit) -> dspy.Module:
        """Return the program that the page's editor shows."""
        module = self.load_program(edit.trial)
        apply_edits(edit, module, self._images, self._build_pool)
        return module if edit.keep_reranker else strip_reranker(module)

    def build_view(self, trial: str | None) -> ProgramView:
        """Describe the program of `trial`, or the starting program for None, for the editor."""
        return build_program_view(self.load_program(trial), trial, self._images, self._build_pool)

    def find_latest_trial(self) -> str | None:
        """Return the latest trial that descends from this starting program."""
        return next(filter(self._descends_from_start, reversed(self._store.list_trials())), None)

    def build_known_fields(self, sample: Sample) -> dict[str, Any]:
        """Return the values that a demo made from `sample` has without a model call: its inputs and gold outputs."""
        layers = (self._target.build_gold_fields(sample), self._target.build_inputs(self.start.module, sample))
        return {name: value for fields in layers for name, value in fields.items() if value is not None}

    def _build_pool(self, signature: type[dspy.Signature]) -> list[Demo]:
        demos = (select_demo_fields(fields, signature) for fields in self._pool_fields)
        return [demo for demo in demos if demo]

    def _descends_from_start(self, trial: str) -> bool:
        record = self._store.read_record(trial)
        if record:
            return record.starting_program == self.fingerprint
        name = _read_program_name(self._store.get_program_file(trial))
        return name == get_program_name(self.start.module) and not self.start.is_from_file


def select_demo_fields(values: Mapping[str, Any], signature: type[dspy.Signature]) -> Demo | None:
    """Return those of `values` that are fields of `signature`, or None if a required one is missing."""
    for name, field in signature.fields.items():
        if field.is_required() and name not in values and not is_image_field(field):
            return None
    return {name: values[name] for name in signature.fields if name in values}


def _read_program_name(file: Path) -> str:
    return str(read_json(file).get("program"))
