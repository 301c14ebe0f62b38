"""Keep the editor's content in the workbench directory, so that it survives a restart and every tab shows the same."""

import threading
from pathlib import Path
from typing import TypedDict, cast

from pydantic import BaseModel

from hopscope.data.files import validate_record, write_json
from hopscope.data.json_files import read_json
from hopscope.ui.workbench.program_editor import ProgramEdit, ProgramView
from hopscope.ui.workbench.programs import ProgramFactory

_STARTING_LABEL = "the start"


class Draft(BaseModel):
    """The content of a draft's file.

    Attributes:
        revision: The number of changes so far. A change names the revision that it is based on.
        label: The trial or starting program that `program` equals, or None if it has edits that were never run.
    """

    revision: int
    label: str | None
    program: ProgramEdit


class DraftView(TypedDict):
    """A `Draft` with all that the editor shows about its program."""

    revision: int
    label: str | None
    program: ProgramView


class DraftStore:
    """Holds the draft of the starting program. Each starting program has its own, so another `--program` loses none.

    Args:
        directory: The directory of all drafts.
        programs: Builds the program that a draft edits.
    """

    def __init__(self, directory: Path, programs: ProgramFactory) -> None:
        self._file = directory / f"{programs.fingerprint}.json"
        self._programs = programs
        self._lock = threading.Lock()
        if self._file.exists():
            self._draft = validate_record(Draft, read_json(self._file), self._file, "draft")
        else:
            self._draft = self._build_draft(programs.find_latest_trial(), revision=0)

    @property
    def revision(self) -> int:
        return self._draft.revision

    @property
    def has_edits(self) -> bool:
        """Whether the draft has edits that were never run."""
        return self._draft.label is None

    def build_view(self) -> DraftView:
        """Return the draft for the editor."""
        draft = self._draft
        program = self._programs.build_view(draft.program.trial)
        edits = {edit.name: edit.model_dump() for edit in draft.program.predictors}
        predictors = [{**predictor, **edits.get(predictor["name"], {})} for predictor in program["predictors"]]
        edited_program = {**program, "predictors": predictors, "keep_reranker": draft.program.keep_reranker}
        return DraftView(revision=draft.revision, label=draft.label, program=cast(ProgramView, edited_program))

    def update(self, draft: Draft) -> bool:
        """Store `draft` as the next revision. Return False, and store nothing, if it is based on an outdated one."""
        with self._lock:
            is_current = draft.revision == self.revision and draft.program.trial == self._draft.program.trial
            if is_current:
                self._save(draft.model_copy(update={"revision": draft.revision + 1}))
            return is_current

    def restore(self, trial: str | None) -> None:
        """Replace the draft with the program of `trial`, or with the starting program for None."""
        with self._lock:
            self._save(self._build_draft(trial, self.revision + 1))

    def _build_draft(self, trial: str | None, revision: int) -> Draft:
        program = ProgramEdit.model_validate(self._programs.build_view(trial))
        return Draft(revision=revision, label=trial or _STARTING_LABEL, program=program)

    def _save(self, draft: Draft) -> None:
        write_json(self._file, draft.model_dump())
        self._draft = draft
