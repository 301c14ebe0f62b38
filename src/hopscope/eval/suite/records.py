"""Typed records of one invocation of a suite: the content of `suite.json`."""

from typing import Any, Literal, TypedDict

from hopscope.core.records import AnalysisSummary, EvaluationSummary

GateStatus = Literal["passed", "failed", "skipped"]


class SuiteRow(TypedDict):
    """One run of a suite.

    Attributes:
        run: Its directory.
        summary: Its summary. It is None if the run stopped, and `error` then says why.
        other_metrics: Its accuracy by each metric after the first.
        program_change: Its `RunComparison` with the first program, without the lists of questions.
        backend_change: The same with the first back end.
    """

    data: str
    backend: str
    program: str
    run: str
    summary: EvaluationSummary | None
    error: str | None
    other_metrics: dict[str, float | None]
    program_change: dict[str, Any] | None
    backend_change: dict[str, Any] | None


class SuiteAnalysis(TypedDict):
    """The analysis of one data set, and its directory."""

    data: str
    run: str
    summary: AnalysisSummary


class GateResult(TypedDict):
    """The result of one gate on one run, which is named `DATA/BACKEND/PROGRAM`."""

    gate: str
    run: str
    status: GateStatus
    message: str


class SuiteResult(TypedDict):
    """One invocation. It has `passed` if no gate failed, and is `finished` if no run stopped."""

    suite: str
    invocation: int
    started_at: str
    finished: bool
    passed: bool
    rows: list[SuiteRow]
    analyses: list[SuiteAnalysis]
    gates: list[GateResult]
