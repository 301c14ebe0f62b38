"""Typed records of a run: its rows, manifest and summary, and the comparison of two runs.

Each record is a `TypedDict`, so it is stored as JSON unchanged and reads as the dict in docs/reference/formats.md.
Accuracies, differences and intervals are in percent; the score of one sample is from 0 to 1.
"""

from typing import Any, Literal, NotRequired, Required, TypedDict

from hopscope.core.diagnosis import Advice, Cause, CauseChange, CauseShare, RowDiagnosis

Verdict = Literal["better", "worse", "within noise"]


class CallEntry(TypedDict):
    """One model call. `prompt` is a text, or a list of [role, text] messages in which images appear as `[image]`."""

    prompt: Any
    output: str | None
    truncated: bool
    reasoning: NotRequired[str]


class Usage(TypedDict):
    """Model usage. Cached calls use no tokens. `cost` is in dollars, and None if no call had a price."""

    calls: int
    cached_calls: int
    guided_replies: int
    forced_replies: int
    input_tokens: int
    output_tokens: int
    cost: float | None


class GuideUsage(TypedDict):
    """How many of a predictor's completions its guide narrowed, fully determined, or skipped (by reason)."""

    narrowed: int
    forced: int
    skipped: dict[str, int]


class RepeatResult(TypedDict):
    """A question's result in one repeat. `answer` is None if it failed."""

    answer: str | None
    score: float | None


class SampleResult(TypedDict, total=False):
    """One line of an evaluation's `predictions.jsonl`.

    `response` is the program's answer before extraction, and `answer` is what was extracted and scored. `answer` is
    None if the sample failed, and `score` is None if it is not scored. Rows of earlier releases lack some keys.
    `diagnose` adds `cause`, `failed_hop` (from 1) and `diagnosis` to each row that has an answer and a score.
    """

    id: Required[str]
    image: Required[str]
    question: Required[str]
    answer: Required[str | None]
    gold: Required[str | None]
    score: Required[float | None]
    hops: Required[int | None]
    type: str | None
    response: str | None
    gold_answers: tuple[str, ...]
    more_images: tuple[str, ...]
    choices: tuple[str, ...]
    hint: str
    metadata: dict[str, Any]
    path: list[Any]
    logprob: float | None
    outputs: dict[str, Any]
    error: str | None
    truncated: bool
    image_sha256: str | None
    first_prompt_tokens: int
    usage: Usage
    guides: dict[str, GuideUsage]
    calls: list[CallEntry]
    seconds: float
    cause: Cause | None
    failed_hop: int | None
    diagnosis: RowDiagnosis
    repeats: list[RepeatResult]  # only in a row that merges several repeats, which is never stored


class DataDescription(TypedDict):
    """The identity of a run's data set. `format` is the task's name, and `columns` the `--column` options."""

    sha256: str
    format: str
    questions: int
    multiple_choice: bool
    columns: dict[str, Any] | None


class GitState(TypedDict):
    """The commit of the user's repository, and whether its tracked files have uncommitted changes."""

    commit: str
    dirty: bool


class RunManifest(TypedDict, total=False):
    """`run.json`. Commands other than `eval` add keys of their own, and omit some of these."""

    format_version: Required[int]
    prompt_version: int
    command: str
    data: DataDescription
    data_name: str
    inputs: list[str] | None
    prompts_sha256: str
    program: dict[str, Any] | None
    program_name: str
    models: dict[str, Any] | None
    guide: str
    grounder: dict[str, Any] | None
    analysis: str | None
    metric: str
    config: dict[str, Any]
    images: str | None
    versions: dict[str, str]
    program_state: str | None
    seed: int | None
    repeat: int | None
    repeats: int
    started_at: str
    duration_seconds: float
    latency_seconds: dict[str, float]
    git: GitState | None


class AccuracyEstimate(TypedDict):
    """The accuracy of `n` scored samples, with its 95% interval. Both are None if `n` is 0."""

    n: int
    correct: float
    accuracy: float | None
    interval: list[float] | None
    errors: int


class GroupAccuracy(AccuracyEstimate):
    """The accuracy of one group of samples, and of each hop count within it."""

    by_hops: dict[str, AccuracyEstimate]


class PathMatchAccuracy(AccuracyEstimate):
    """The share of paths that match their gold paths, also without the 0-hop questions, which always match."""

    without_0_hop: AccuracyEstimate


class WrongExample(TypedDict):
    """An incorrect answer beside its gold answer."""

    id: str
    answer: str | None
    gold: str | None


class OverlapCounts(TypedDict):
    """How many questions a program was tuned on, and how many others use images that it was tuned on."""

    questions: int
    on_same_images: int


class RepeatSummary(TypedDict):
    """Each repeat's accuracy, and that of each question's most frequent answer and of its best of the k answers."""

    accuracies: list[float]
    standard_deviation: float
    majority_accuracy: float
    pass_at_k: float


class DiagnosisSummary(TypedDict):
    """The figures of a diagnosis. Its accuracies are those of probes, and so are oracles.

    Attributes:
        wrong: The number of diagnosed answers that are wrong.
        correct: The number that are correct.
        errors: The questions that have no cause because a probe failed. Running `diagnose` again retries them.
        sources: The number of questions for each source of steps, with `none` for those without steps.
        steps_asked: The number of steps that were asked alone.
        steps_left_out: The number that were not, because their answer is unknown or is in their own question.
        unknown_reasons: The number of `unknown` causes for each reason.
        steps_by_relation: The accuracy of steps that were asked alone, by their relation.
        steps_by_hop: The same by their position, from "1".
        composition_gap: Among the questions with several steps that are all correct alone, the share that is wrong.
        crop_fixes: Among the failed steps that were asked again on a crop, the share that is then correct.
        blind: Among the correct answers, the share that is also correct without the image.
        advice: What to try, from the most frequent cause.
        usage: The usage of the probes, which the summary's own `usage` excludes.
    """

    oracle: Literal[True]
    wrong: int
    correct: int
    errors: int
    sources: dict[str, int]
    steps_asked: int
    steps_left_out: int
    unknown_reasons: dict[str, int]
    steps_by_relation: dict[str, AccuracyEstimate]
    steps_by_hop: dict[str, AccuracyEstimate]
    composition_gap: CauseShare
    crop_fixes: CauseShare
    blind: AccuracyEstimate
    advice: list[Advice]
    usage: Usage


class EvaluationSummary(AccuracyEstimate):
    """`summary.json` of an evaluation, and the result of `score`."""

    task: str
    metric: str
    not_scored: int
    no_choice: int
    without_hops: int
    by_hops: dict[str, AccuracyEstimate]
    by_kind: dict[str, GroupAccuracy]
    by_type: dict[str, GroupAccuracy]
    by_steps: dict[str, AccuracyEstimate]
    by: dict[str, dict[str, AccuracyEstimate]]
    metrics: dict[str, float]
    ambiguous: NotRequired[int]
    extracted_accuracy: NotRequired[float | None]
    vqa: NotRequired[AccuracyEstimate]
    wrong_examples: NotRequired[list[WrongExample]]
    truncated: NotRequired[int]
    overlap: NotRequired[OverlapCounts]
    usage: NotRequired[Usage]
    guides: NotRequired[dict[str, GuideUsage]]
    unmatched: NotRequired[int]
    unfinished: NotRequired[int]
    repeats: NotRequired[RepeatSummary]
    by_cause: NotRequired[dict[Cause, CauseShare]]
    diagnosis: NotRequired[DiagnosisSummary]


class ValueShare(TypedDict):
    """How often one value occurs: as a count, and in percent."""

    n: int
    share: float


class AnalysisSummary(TypedDict):
    """`summary.json` of an analysis. The accuracies are present if the data set has gold hops or gold paths."""

    n: int
    errors: int
    paths: str
    used_gold_answer: bool
    hops: dict[str, ValueShare]
    types: dict[str, ValueShare]
    types_by_hops: dict[str, dict[str, ValueShare]]
    hop_accuracy: NotRequired[GroupAccuracy]
    metrics: NotRequired[dict[str, float]]
    strict_match: NotRequired[PathMatchAccuracy]
    partial_match: NotRequired[PathMatchAccuracy]
    usage: NotRequired[Usage]
    guides: NotRequired[dict[str, GuideUsage]]
    overlap: NotRequired[OverlapCounts]


class PairedChange(TypedDict):
    """The change in accuracy on `n` paired samples. `errors` counts the failed samples before and after.

    `verdict` is None if failed or unfinished samples could change it. `interval` and `verdict` are corrected for
    `comparison_count` simultaneous comparisons.
    """

    n: int
    before: float
    after: float
    difference: float
    interval: list[float]
    verdict: Verdict | None
    fixed: int
    broken: int
    errors: list[int]
    comparison_count: NotRequired[int]


class ChangedQuestion(TypedDict):
    """A question whose score changed, with its answer `before` and `after`."""

    id: str
    image: str
    question: str
    gold: str | None
    hops: int | None
    before: str | None
    after: str | None


class PairedComparison(PairedChange):
    """The comparison of two sets of scored answers on the questions that they share."""

    by_hops: dict[str, PairedChange]
    by: dict[str, dict[str, PairedChange]]
    only_in_baseline: int
    only_in_run: int
    unfinished: list[int]
    fixed_questions: list[ChangedQuestion]
    broken_questions: list[ChangedQuestion]


class RunComparison(PairedComparison):
    """The comparison of an evaluation with its baseline.

    `diff` has the differences between the two programs, their applied guides and their prompt versions, as lines that
    start with `-` or `+`. `rescored_from` is the run's own metric, if it was rescored with the baseline's. `by_cause`
    is None if neither run was diagnosed.
    """

    run: str
    metric: str
    rescored_from: str | None
    diff: list[str]
    by_cause: dict[Cause, CauseChange] | None


class DifferentPath(TypedDict):
    """A question for which two analyses found different numbers of hops, with both paths as text."""

    id: str
    question: str
    before: str | None
    after: str | None


class AnalysisComparison(TypedDict, total=False):
    """The comparison of an analysis with its baseline.

    With gold hops it also has the keys of `PairedComparison`, for hop accuracy. With gold paths, `metrics` has each
    triplet score before and after.
    """

    run: Required[str]
    n: Required[int]
    verdict: Required[Verdict | None]
    after: Required[float | None]
    only_in_baseline: Required[int]
    only_in_run: Required[int]
    unfinished: Required[list[int]]
    same_hops: Required[float]
    different_questions: Required[list[DifferentPath]]
    diff: Required[list[str]]
    before: float
    difference: float
    interval: list[float]
    fixed: int
    broken: int
    errors: list[int]
    by_hops: dict[str, PairedChange]
    by: dict[str, dict[str, PairedChange]]
    fixed_questions: list[ChangedQuestion]
    broken_questions: list[ChangedQuestion]
    metrics: dict[str, list[float]]


class ComparisonReport(TypedDict):
    """The result of `compare`: one comparison for each run after the `baseline`."""

    baseline: str
    comparisons: list[RunComparison] | list[AnalysisComparison]
