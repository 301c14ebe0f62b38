"""Typed records that the report and the workbench send to the browser as JSON. Keys follow JavaScript's convention."""

from typing import Any, Literal, NotRequired, TypedDict

from hopscope.core.diagnosis import Advice, Cause, CauseShare, Probe
from hopscope.core.records import AccuracyEstimate, CallEntry, Verdict

DiffSegment = tuple[Literal["equal", "removed", "added"], str]


class DiffEntry(TypedDict):
    """One setting that differs between two runs, with its old and new value interleaved word by word."""

    label: str
    segments: list[DiffSegment]


class DiagnosisView(TypedDict):
    """The diagnosis of one answer. `failedProbe` is the first step that fails."""

    cause: Cause | None
    reason: str | None
    failedProbe: Probe | None
    probes: list[Probe]


class CausesView(TypedDict):
    """The causes of one run's wrong answers, and what to try against them."""

    shares: dict[Cause, CauseShare]
    advice: list[Advice]


class ResultView(TypedDict):
    """One run's result for one question. The workbench adds `id`."""

    answer: str | None
    score: float | None
    error: str | None
    truncated: bool | None
    path: list[Any] | None
    calls: list[CallEntry] | None
    firstAnswer: str | None
    diagnosis: NotRequired[DiagnosisView]
    id: NotRequired[str]


class QuestionView(TypedDict):
    """One question card.

    Attributes:
        results: Each run's result, by run name.
        annotations: The reasoning paths and boxes that analyses and generated sets give the question.
        groups: The question's group under each grouping.
        files: The absolute path of each image, and `digests` the hash that each had in the run.
        imageIds: How the page refers to each image; None if it is unavailable.
        key: The question's identity in the report's ticks and reviews, which is the same in every report.
        record: The record of a generated question, for review.
    """

    id: str
    image: str
    images: list[str]
    question: str
    gold: str | None
    hops: int | None
    type: str | None
    choices: list[str] | None
    metadata: dict[str, Any]
    results: dict[str, ResultView]
    annotations: list[dict[str, Any]]
    groups: dict[str, str]
    files: list[str]
    digests: list[str]
    imageIds: list[int | str | None]
    hasGoldConflict: NotRequired[bool]
    key: NotRequired[str]
    record: NotRequired[dict[str, Any]]


class RunView(AccuracyEstimate):
    """One row of the table of runs.

    Attributes:
        tunedOn: The number of the run's questions that its program was tuned on.
        causes: None unless the run was diagnosed.
        savedProgram: Its program in the format of a saved program, without demos, retrievers or a reranker.
    """

    name: str
    program: str | None
    model: str | None
    data: str
    metric: str | None
    unfinished: int
    tunedOn: int
    truncated: int
    isRunning: bool
    causes: CausesView | None
    savedProgram: dict[str, Any]


class ChangeView(TypedDict, total=False):
    """The comparison of a run with a baseline, or the `error` that prevents it.

    `biasWarning` explains a missing verdict where the questions were not a fair sample. `groups` has the change
    on each group, by grouping and then by group.
    """

    n: int
    before: float
    after: float
    difference: float
    interval: list[float]
    verdict: Verdict | None
    fixed: int
    broken: int
    comparisonCount: int
    diff: list[DiffEntry]
    groups: dict[str, dict[str, "ChangeView"]]
    error: str
    biasWarning: str


class GroupView(TypedDict):
    """One group of questions, with each run's accuracy on it."""

    name: str
    size: int
    runs: dict[str, AccuracyEstimate]


class GroupingView(TypedDict):
    """One way to group the questions, such as by hops."""

    name: str
    groups: list[GroupView]


class HistoryView(TypedDict):
    """One suite's directory, and the invocations of its `history.json` that have results."""

    name: str
    invocations: list[dict[str, Any]]


class RankingView(TypedDict):
    """The runs, best first, and their `changes` by baseline and then by run. The page opens on `run` and `against`."""

    runs: list[RunView]
    changes: dict[str, dict[str, ChangeView]]
    run: str | None
    against: str | None
    best: NotRequired[str | None]
