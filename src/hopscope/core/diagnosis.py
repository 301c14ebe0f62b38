"""Typed records of a diagnosis, as in docs/reference/diagnosis.md. Shares and intervals are in percent.

A probe contains gold answers of earlier steps, or a gold box, so it is an oracle, and never enters a run's accuracy.
"""

from typing import Final, Literal, TypedDict

from hopscope.core.paths import StepType
from hopscope.core.steps import StepSource

Cause = Literal["perception", "knowledge", "composition", "wording", "unknown", "shortcut"]
FAILURE_CAUSES: Final[tuple[Cause, ...]] = ("perception", "knowledge", "composition", "wording", "unknown")
CAUSES: Final[tuple[Cause, ...]] = (*FAILURE_CAUSES, "shortcut")  # only a correct answer can be a shortcut
ProbeKind = Literal["step", "remaining", "crop", "blind"]
DIAGNOSIS_KEYS: Final = ("cause", "failed_hop", "diagnosis")  # of a row
_MIN_CORRECT_SCORE = 0.5


class Probe(TypedDict):
    """One extra question that the program answered.

    Attributes:
        kind: `step` is step `hop` alone, and `crop` the same on a crop to `box`. `remaining` is the whole question with
            its first `hop` steps resolved. `blind` is the whole question without the image, and has no `hop`.
        gold: The expected answer.
        answer: The program's answer.
        relation: The relation or attribute of a `step` or `crop`.
        type: The reasoning type of a `step` or `crop`.
        box: The left, top, right and bottom of a `step` or `crop`, as fractions of the first image.
    """

    kind: ProbeKind
    hop: int | None
    question: str
    gold: str
    answer: str
    correct: bool
    relation: str | None
    type: StepType | None
    box: list[float] | None


class RowDiagnosis(TypedDict):
    """The evidence for a row's `cause`.

    Attributes:
        oracle: Always True.
        source: Where the steps come from, or None if the question has none.
        step_count: The number of steps, including those that are left out.
        steps_left_out: How many were not asked, because their answer is unknown or is in their own question.
        probes: The steps in order, and then the other probes.
        crop_fixes: Whether the failed step is correct on a crop. None if no crop was asked.
        reason: The evidence for the cause as a short phrase, or None if there is no cause.
    """

    oracle: Literal[True]
    source: StepSource | None
    step_count: int
    steps_left_out: int
    probes: list[Probe]
    crop_fixes: bool | None
    reason: str | None


class CauseShare(TypedDict):
    """How many answers have a cause. `share` is of the wrong answers, and for `shortcut` of the correct ones.

    `share` and its 95% `interval` are None if there is no such answer.
    """

    n: int
    share: float | None
    interval: list[float] | None


class Advice(TypedDict):
    """What to try against one cause. `text` is plain text."""

    cause: Cause
    text: str


class CauseChange(TypedDict):
    """What a change did to one cause, on the questions that two runs share.

    Attributes:
        before: The baseline's questions with this cause. None if the baseline has no diagnosis.
        after: The same for the other run.
        fixed: The baseline's questions with this cause that the other run answers correctly.
        broken: The questions that the baseline answers correctly, and that fail with this cause in the other run.
    """

    before: int | None
    after: int | None
    fixed: int | None
    broken: int | None


def is_correct_score(score: float) -> bool:
    """Tell whether a diagnosis counts an answer as correct. Metrics with partial credit need this threshold."""
    return score >= _MIN_CORRECT_SCORE


def get_failed_probe(diagnosis: RowDiagnosis, failed_hop: int | None) -> Probe | None:
    """Return the probe of the step that a row's `failed_hop` names, or None if no step failed."""
    step_probes = (probe for probe in diagnosis["probes"] if probe["kind"] == "step")
    return next((probe for probe in step_probes if probe["hop"] == failed_hop), None)
