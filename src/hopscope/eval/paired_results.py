"""Pair two sets of scored answers by question, and compute the change overall and by group.

This is the one comparison behind `compare`, the comparison of analyses, tuning's holdout and the workbench.
"""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from pydantic import Field

from hopscope.core.diagnosis import Cause
from hopscope.core.records import ChangedQuestion, PairedChange, PairedComparison
from hopscope.data.files import InputRecord
from hopscope.eval.statistics import estimate_paired_change, group_by
from hopscope.eval.summary import format_group_name

PairingKey = tuple[str, str, str, str]  # id, image, question, gold answer
GroupIndex = Mapping[PairingKey, Mapping[str, str]]  # each question's group, by grouping
GroupChanges = dict[str, dict[str, PairedChange]]  # by grouping, and then by group


class RepeatAnswer(InputRecord):
    """A question's answer in one repeat, or None if it failed."""

    answer: str | None


class ScoredAnswer(InputRecord):
    """The part of a result row that a comparison reads."""

    id: str
    image: str
    question: str
    gold: str | None
    answer: str | None
    score: float | None
    hops: int | None
    error: str | None
    metadata: dict[str, Any] = Field(default_factory=dict)
    gold_answers: tuple[str, ...] = ()
    choices: tuple[str, ...] | None = None
    repeats: tuple[RepeatAnswer, ...] = ()
    cause: Cause | None = None  # unset if the row was not diagnosed

    @property
    def pairing_key(self) -> PairingKey:
        """The identity of the question. The id alone is not enough, since rows without ids are numbered from 1."""
        return self.id, self.image, self.question, self.gold or ""

    @property
    def cluster(self) -> str:
        return self.image or self.question

    @property
    def known_score(self) -> float | None:
        """The score, or None if the sample failed."""
        return self.score if self.error is None else None

    @property
    def failed_share(self) -> float:
        """The share of the question's repeats that failed."""
        if self.repeats:
            return fmean(result.answer is None for result in self.repeats)
        return float(self.known_score is None)


AnswerPair = tuple[ScoredAnswer, ScoredAnswer]  # before, after


def compare_answers(
    baseline: Sequence[ScoredAnswer],
    candidate: Sequence[ScoredAnswer],
    unfinished: tuple[int, int] = (0, 0),
    columns: Iterable[str] = (),
    comparison_count: int = 1,
) -> PairedComparison | None:
    """Compare two sets of scored answers on the questions that they share.

    The overall verdict is corrected for `comparison_count` comparisons. A group's verdict is corrected for all the
    verdicts of those comparisons, overall and by group.

    Args:
        baseline: The answers before the change.
        candidate: The answers after the change.
        unfinished: How many questions each side has not run yet. They could belong to any group.
        columns: Metadata columns by which the change is also given.
        comparison_count: The number of run comparisons that are read together, including this one.

    Returns:
        The comparison, or None if the two sides share no question.
    """
    pairs = _pair_answers(baseline, candidate)
    if not pairs:
        return None
    groups_by_hops = group_by(pairs, _get_hops)
    groups_by_column = {column: _group_by_column(pairs, column) for column in columns}
    test = _GroupTest(pairs, [groups_by_hops, *groups_by_column.values()], max(unfinished), comparison_count)
    return {
        **test.estimate_change(pairs),
        "by_hops": test.estimate_group_changes(groups_by_hops),
        "by": {column: test.estimate_group_changes(groups) for column, groups in groups_by_column.items()},
        "only_in_baseline": len(baseline) - len(pairs),
        "only_in_run": len(candidate) - len(pairs),
        "unfinished": list(unfinished),
        "fixed_questions": [_describe_change(*pair) for pair in pairs if _compute_gain(*pair) > 0],
        "broken_questions": [_describe_change(*pair) for pair in pairs if _compute_gain(*pair) < 0],
    }


def compare_groups(
    baseline: Sequence[ScoredAnswer],
    candidate: Sequence[ScoredAnswer],
    group_index: GroupIndex,
    unfinished: tuple[int, int] = (0, 0),
    comparison_count: int = 1,
) -> GroupChanges:
    """Compute the change on each group, as `compare_answers` would with one grouping at a time as its column.

    Args:
        baseline: The answers before the change.
        candidate: The answers after the change.
        group_index: Each question's groups. The grouping "hops" takes the place of the answers' own hops.
        unfinished: How many questions each side has not run yet.
        comparison_count: The number of run comparisons that are read together, including this one.

    Returns:
        The changes of the groups that have shared questions.
    """
    pairs = _pair_answers(baseline, candidate)
    groupings: dict[str, dict[str, list[AnswerPair]]] = {}
    for pair in pairs:
        for grouping, name in group_index.get(pair[0].pairing_key, {}).items():
            groupings.setdefault(grouping, {}).setdefault(name, []).append(pair)
    changes = {}
    for grouping, groups in groupings.items():
        tested_groupings = [groupings.get(name, {}) for name in {"hops", grouping}]
        test = _GroupTest(pairs, tested_groupings, max(unfinished), comparison_count)
        changes[grouping] = test.estimate_group_changes(groups)
    return changes


class _GroupTest:
    """The paired test on all of `pairs` or on one group, corrected for the groups of `groupings`."""

    def __init__(
        self,
        pairs: Sequence[AnswerPair],
        groupings: Iterable[Mapping[str, Sequence[AnswerPair]]],
        missing_count: int,
        comparison_count: int,
    ) -> None:
        self._pair_count = len(pairs)
        self._missing_count = missing_count
        self._comparison_count = comparison_count
        # A group of one question can get no verdict, and a group of all questions repeats the overall test.
        self._group_count = sum(1 < len(group) < len(pairs) for groups in groupings for group in groups.values())
        # If all questions share one image, the verdict is about that image, and its questions are independent units.
        self._has_one_cluster = len({before.cluster for before, _ in pairs}) == 1

    def estimate_change(self, group: Sequence[AnswerPair]) -> PairedChange:
        score_pairs = [
            (before.question if self._has_one_cluster else before.cluster, before.known_score, after.known_score)
            for before, after in group
        ]
        failed_shares = [(before.failed_share, after.failed_share) for before, after in group]
        test_count = 1 if len(group) == self._pair_count else 1 + self._group_count
        return estimate_paired_change(
            score_pairs, self._missing_count, self._comparison_count * test_count, failed_shares
        )

    def estimate_group_changes(self, groups: Mapping[str, Sequence[AnswerPair]]) -> dict[str, PairedChange]:
        return {name: self.estimate_change(group) for name, group in groups.items()}


def _pair_answers(baseline: Iterable[ScoredAnswer], candidate: Iterable[ScoredAnswer]) -> list[AnswerPair]:
    before_by_key = {answer.pairing_key: answer for answer in baseline}
    after_by_key = {answer.pairing_key: answer for answer in candidate}
    return [(before_by_key[key], after_by_key[key]) for key in sorted(before_by_key.keys() & after_by_key.keys())]


def _get_hops(pair: AnswerPair) -> int | None:
    before, after = pair
    return after.hops if before.hops is None else before.hops


def _group_by_column(pairs: Sequence[AnswerPair], column: str) -> dict[str, list[AnswerPair]]:
    def get_value(pair: AnswerPair) -> str:
        before, after = pair
        return format_group_name(after.metadata.get(column, before.metadata.get(column)))

    return group_by(pairs, get_value)


def _compute_gain(before: ScoredAnswer, after: ScoredAnswer) -> float:
    """Return the change in score, or 0 if either side failed."""
    if before.known_score is None or after.known_score is None:
        return 0.0
    return after.known_score - before.known_score


def _describe_change(before: ScoredAnswer, after: ScoredAnswer) -> ChangedQuestion:
    return ChangedQuestion(
        id=before.id,
        image=before.image,
        question=before.question,
        gold=before.gold,
        hops=before.hops,
        before=before.answer,
        after=after.answer,
    )
