"""Assign the pages' questions to groups (by hops, type and metadata column), and chart each run's accuracy on them."""

from collections.abc import Iterable, Sequence

from hopscope.core.records import AccuracyEstimate
from hopscope.eval.paired_results import PairingKey
from hopscope.eval.statistics import estimate_accuracy, group_by
from hopscope.eval.summary import format_group_name
from hopscope.ui.records import GroupingView, GroupView, QuestionView

_MAX_GROUP_COUNT = 60  # a column with more values, such as a comment, is a grouping only on request


def assign_groups(questions: Sequence[QuestionView], requested_columns: Sequence[str] = ()) -> list[str]:
    """Fill in each question's `groups`.

    Args:
        questions: The questions, which are modified.
        requested_columns: Metadata columns to group by, however many values they have.

    Returns:
        The names of the groupings, with `requested_columns` first.
    """
    built_in_labels: dict[str, Sequence[str | None]] = {
        "hops": [None if question["hops"] is None else f"{question['hops']}-hop" for question in questions],
        "type": [question["type"] for question in questions],
    }
    labels_by_grouping = {name: labels for name, labels in built_in_labels.items() if any(labels)}
    requested_groupings = []
    metadata_columns = (column for question in questions for column in question["metadata"])
    for column in dict.fromkeys([*requested_columns, *metadata_columns]):
        labels = [format_group_name(question["metadata"].get(column)) for question in questions]
        grouping = f"{column} (column)" if column in labels_by_grouping else column
        if column in requested_columns:
            requested_groupings.append(grouping)
        if column in requested_columns or len(set(labels)) <= _MAX_GROUP_COUNT:
            labels_by_grouping[grouping] = labels
    for grouping, grouping_labels in labels_by_grouping.items():
        for question, label in zip(questions, grouping_labels, strict=True):
            if label is not None:
                question["groups"][grouping] = label
    return list(dict.fromkeys([*requested_groupings, *labels_by_grouping]))


def index_groups(questions: Iterable[QuestionView]) -> dict[PairingKey, dict[str, str]]:
    """Return the `groups` of questions that `assign_groups` has labelled, in the form that `compare_groups` takes."""
    return {
        (question["id"], question["image"], question["question"], question["gold"] or ""): question["groups"]
        for question in questions
    }


def build_grouping_view(questions: Sequence[QuestionView], grouping: str, run_names: Sequence[str]) -> GroupingView:
    """Estimate each run's accuracy on each group of one grouping.

    Args:
        questions: Questions that `assign_groups` has labelled.
        grouping: One of the names that `assign_groups` returned.
        run_names: The runs to include.

    Returns:
        The groups, in sort order.
    """
    groups = []
    for name, members in group_by(questions, lambda question: question["groups"].get(grouping)).items():
        estimates = {run_name: estimate_run_accuracy(members, run_name) for run_name in run_names}
        groups.append(GroupView(name=name, size=len(members), runs=estimates))
    if grouping == "hops":
        groups.sort(key=lambda group: len(group["name"]))  # "2-hop" before "10-hop"
    return GroupingView(name=grouping, groups=groups)


def estimate_run_accuracy(questions: Iterable[QuestionView], run_name: str) -> AccuracyEstimate:
    """Estimate the accuracy of the run `run_name` on those of `questions` that it has scored."""
    scores = []
    for question in questions:
        result = question["results"].get(run_name)
        if result and result["score"] is not None:
            scores.append((question["image"] or question["question"], None if result["error"] else result["score"]))
    return estimate_accuracy(scores)
