"""Compare two analyses: their agreement on hop counts and, where gold exists, their hop accuracy and triplet F1."""

from pathlib import Path
from typing import NamedTuple, Self, cast

from hopscope.core.paths import Triplet
from hopscope.core.records import AnalysisComparison, DifferentPath
from hopscope.data.files import InputRecord, validate_record
from hopscope.errors import InputError
from hopscope.eval.analysis.summary import compute_path_scores
from hopscope.eval.paired_results import ScoredAnswer, compare_answers
from hopscope.eval.program_diff import RunSetup, diff_runs
from hopscope.runtime.guide_usage import sum_guide_usage
from hopscope.runtime.run_directory import ROWS_NAME, read_rows
from hopscope.runtime.run_manifest import count_unfinished, read_manifest


class AnalyzedQuestion(InputRecord):
    """The part of an analysis's row that a comparison reads."""

    id: str
    image: str
    question: str
    hops: int | None
    path: list[Triplet | str]
    error: str | None
    gold_path: list[Triplet] | None = None
    gold_hops: int | None = None
    is_caption: bool = False

    @property
    def expected_hops(self) -> int | None:
        return self.gold_hops if self.gold_path is None else len(self.gold_path)

    @property
    def path_text(self) -> str:
        return " ".join(map(str, self.path)) or "none"

    def copy_result(self, other: Self) -> Self:
        """Return this question with the result of `other`, so the two pair even if their image or gold differs."""
        return self.model_copy(update={"hops": other.hops, "path": other.path, "error": other.error})

    def to_scored_answer(self) -> ScoredAnswer:
        """Convert to an answer that is correct if the path has the expected number of hops."""
        return ScoredAnswer(
            id=self.id,
            image=self.image,
            question=self.question,
            gold=" ".join(map(str, self.gold_path)) if self.gold_path else f"{self.expected_hops} hops",
            answer=self.path_text,
            score=float(self.hops == self.expected_hops),
            hops=self.expected_hops,
            error=self.error,
        )


class _StoredAnalysis(NamedTuple):
    setup: RunSetup
    questions: dict[tuple[str, str, int | None], AnalyzedQuestion]  # by id, text and expected hops
    unfinished_count: int


def compare_analyses(baseline_directory: Path, run_directory: Path, comparison_count: int = 1) -> AnalysisComparison:
    """Compare an analysis with a baseline, on the questions that they share.

    Args:
        baseline_directory: The analysis before the change.
        run_directory: The analysis after the change.
        comparison_count: The number of comparisons that are read together, for which verdicts are corrected.

    Returns:
        The comparison. Without gold hops, its `verdict` is None.

    Raises:
        InputError: If the analyses share no question.
    """
    baseline = _read_analysis(baseline_directory)
    run = _read_analysis(run_directory)
    shared_keys = sorted(baseline.questions.keys() & run.questions.keys())
    if not shared_keys:
        raise InputError(f"{baseline_directory} and {run_directory} cover different questions, and share none")
    pairs = [(baseline.questions[key], run.questions[key]) for key in shared_keys]
    different_paths = [
        DifferentPath(id=before.id, question=before.question, before=before.path_text, after=after.path_text)
        for before, after in pairs
        if before.hops != after.hops
    ]
    comparison = AnalysisComparison(
        run=str(run_directory),
        n=len(pairs),
        verdict=None,
        after=None,
        only_in_baseline=len(baseline.questions) - len(pairs),
        only_in_run=len(run.questions) - len(pairs),
        unfinished=[baseline.unfinished_count, run.unfinished_count],
        same_hops=100 * (1 - len(different_paths) / len(pairs)),
        different_questions=different_paths,
        diff=diff_runs(baseline.setup, run.setup),
    )
    gold_pairs = [(before, after) for before, after in pairs if before.expected_hops is not None]
    hop_accuracy_change = compare_answers(
        [before.to_scored_answer() for before, _ in gold_pairs],
        [before.copy_result(after).to_scored_answer() for before, after in gold_pairs],
        unfinished=(baseline.unfinished_count, run.unfinished_count),
        comparison_count=comparison_count,
    )
    if hop_accuracy_change:
        unpaired_counts = {key: comparison[key] for key in ("only_in_baseline", "only_in_run")}
        comparison = cast(AnalysisComparison, {**comparison, **hop_accuracy_change, **unpaired_counts})
    scores_before = compute_path_scores(before.model_dump() for before, _ in pairs)
    scores_after = compute_path_scores(after.model_dump() for _, after in pairs)
    if scores_before and scores_after:
        comparison["metrics"] = {name: [scores_before[name], scores_after[name]] for name in scores_before}
    return comparison


def _read_analysis(directory: Path) -> _StoredAnalysis:
    manifest = read_manifest(directory)
    rows = read_rows(directory)
    questions = (validate_record(AnalyzedQuestion, row, directory / ROWS_NAME, f"question {row['id']}") for row in rows)
    return _StoredAnalysis(
        setup=RunSetup(manifest, sum_guide_usage(row.get("guides") for row in rows)),
        questions={(question.id, question.question, question.expected_hops): question for question in questions},
        unfinished_count=count_unfinished(manifest, len(rows)),
    )
