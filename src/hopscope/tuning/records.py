"""Define the typed results of `optimize`. A saved program stores the same keys under `tuning`."""

from typing import Literal, NotRequired, TypedDict

from hopscope.core.records import PairedComparison

SearchLimit = Literal["budget", "minutes", "dollars"]
TuningVerdict = Literal["proved better", "likely better", "likely no worse", "not compared", "unchanged"]


class TuningProgress(TypedDict):
    """The state of a search, which `on_progress` receives after each program run.

    Attributes:
        stage: The name of the current stage.
        fraction: The used fraction of the tightest limit, from 0 to 1. A search may finish before it reaches 1.
        spent: The number of program runs so far.
        best: The changes of the best candidate so far, or None if that is the starting program.
        gain: Its expected gain in percentage points.
    """

    stage: str
    fraction: float
    spent: int
    best: str | None
    gain: float | None


class TuningStep(TypedDict):
    """One accepted change.

    Attributes:
        change: A description of the change.
        diff: The program's removed and added lines.
        gain: Its expected gain in percentage points, or None if it was saved without a comparison.
        n: The number of questions that scored it.
    """

    change: str
    diff: list[str]
    gain: float | None
    n: int


class GainEstimate(TypedDict):
    """The tuned program's gain on new questions, corrected for its selection as the best of several candidates.

    Attributes:
        gain: The expected gain in percentage points.
        interval: Its 95% interval.
        probability: The probability that the gain is positive.
        n: The number of questions that scored the program.
        candidates: The number of candidates that were tried.
    """

    gain: float
    interval: list[float]
    probability: float
    n: int
    candidates: int


class FrontierRow(TypedDict):
    """A candidate that no cheaper one beats, or the starting or the selected program.

    Attributes:
        change: Its changes.
        accuracy: Its expected score in percent.
        tokens: Its mean tokens per question.
        n: The number of questions that scored it.
        selected: Whether it is the saved program.
    """

    change: str
    accuracy: float
    tokens: float
    n: int
    selected: bool


class CutStage(TypedDict):
    """A stage that a limit cut short.

    Attributes:
        stage: Its name.
        untried: The number of its candidates that were not tried.
        undecided: The number that were tried, and could still win on the remaining questions.
    """

    stage: str
    untried: int
    undecided: int


class SearchSummary(TypedDict):
    """What a search decided. `steps` is empty if the program is unchanged, and `estimate` is then None."""

    steps: list[TuningStep]
    verdict: TuningVerdict
    estimate: GainEstimate | None
    frontier: list[FrontierRow]
    cut_stages: list[CutStage]


class MeanCost(TypedDict):
    """The mean cost of one question."""

    calls: float
    tokens: float
    dollars: float


class CostComparison(TypedDict):
    """The mean cost of one question, for the starting program and for the tuned one."""

    before: MeanCost
    after: MeanCost


class RerankerAblation(TypedDict):
    """Two ablations of a program with an answer reranker.

    Attributes:
        gain: The percentage points that the reranker contributes.
        without_image: The accuracy with blank images, or None if there are no images or the cost limit is reached.
    """

    gain: float
    without_image: float | None


class HoldoutReport(TypedDict):
    """The measured comparison of the tuned program with the starting one. `fit` is present if it has a reranker.

    Without a holdout split, `held_out` covers the questions that selected the program. None of them was scored with
    itself among the demos or fitted features, but the winner's measured gain is optimistic: `estimate` corrects that.
    """

    held_out: PairedComparison
    cost: CostComparison
    fit: NotRequired[RerankerAblation]


class TuningRecord(HoldoutReport, SearchSummary):
    """How a program was tuned.

    Attributes:
        budget: The maximum number of program runs.
        spent: The number that the search used.
        conclusion: The verdict, the estimate and the stages that a limit cut, in sentences.
        nearest_label: By kind of retrieval, the score of the nearest labeled question's answer, without the model. It
            is empty unless the program has retrieved demos or a reranker.
    """

    optimizer: str
    metric: str
    data_sha256: str
    seed: int
    budget: int
    spent: int
    conclusion: str
    nearest_label: dict[str, float]


class SplitSummary(TypedDict):
    """The number of questions in a split, and the names of its images."""

    n: int
    images: list[str]


class OptimizationResult(TuningRecord):
    """The result of `optimize`.

    Attributes:
        out: The saved program file.
        split: The questions to learn from (`train`), those that scored candidates (`validation`), and the holdout
            split (`held_out`). With cross-fitting, the first two overlap.
        errors: The number of failed runs, plus the number of questions with an unreadable image.
        dollars: The price of all requests: probes, proposals, the search, a judge and the holdout split.
        ended_by: The option whose limit ended the search, or None if the search finished within all limits.
    """

    out: str
    split: dict[str, SplitSummary]
    errors: int
    dollars: float
    ended_by: SearchLimit | None
