"""Build the summary of an analysis: the distributions of hops and types, and the agreement with gold paths."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hopscope.core.records import AnalysisSummary, GroupAccuracy, PathMatchAccuracy, ValueShare
from hopscope.core.sample import Sample
from hopscope.eval.statistics import group_by
from hopscope.eval.summary import estimate_accuracy_by_attribute, estimate_sample_accuracy
from hopscope.runtime.run_directory import ResultRow
from hopscope.tasks.path_metrics import compute_triplet_scores, count_triplets, is_path_match


def summarize_analysis(samples: Sequence[Sample], rows: Mapping[str, ResultRow], path_source: str) -> AnalysisSummary:
    """Summarize the rows of an analysis.

    Args:
        samples: The analyzed samples, with their gold hops and paths if they have any.
        rows: The row of each sample, by id.
        path_source: The `--paths` option.

    Returns:
        The summary, without `usage`, `guides` and `overlap`.
    """
    successful_rows = [row for row in rows.values() if row["error"] is None]
    typed_rows = [row for row in successful_rows if row["type"]]
    summary = AnalysisSummary(
        n=len(samples),
        errors=len(rows) - len(successful_rows),
        paths=path_source,
        used_gold_answer=any(row["used_gold_answer"] for row in successful_rows),
        hops=_compute_shares(row["hops"] for row in successful_rows),
        types=_compute_shares(row["type"] for row in typed_rows),
        types_by_hops={
            hops: _compute_shares(row["type"] for row in group)
            for hops, group in group_by(typed_rows, lambda row: row["hops"]).items()
        },
    )
    with_gold_hops = [(sample, rows[sample.id]) for sample in samples if sample.hops is not None]
    if with_gold_hops:
        summary["hop_accuracy"] = _estimate_hop_accuracy(with_gold_hops)
    with_gold_paths = [(sample, rows[sample.id]) for sample in samples if sample.path is not None]
    if with_gold_paths and path_source != "apcot":  # ApCoT's steps are sentences, which cannot match triplets
        summary["metrics"] = compute_path_scores(row for _, row in with_gold_paths)
        summary["strict_match"] = _estimate_match_accuracy(with_gold_paths, matching_part_count=3)
        summary["partial_match"] = _estimate_match_accuracy(with_gold_paths, matching_part_count=2)
    return summary


def compute_path_scores(rows: Iterable[ResultRow]) -> dict[str, float]:
    """Compute triplet F1, precision and recall over the rows that have a gold path.

    Args:
        rows: Rows of an analysis.

    Returns:
        The scores in percent. The result is empty if no row has a gold path, or if the steps are sentences.
    """
    gold_rows = [row for row in rows if row["gold_path"] is not None]
    has_sentences = any(isinstance(step, str) for row in gold_rows for step in row["path"])
    if not gold_rows or has_sentences:
        return {}
    return compute_triplet_scores(
        count_triplets(row["path"], row["gold_path"], row.get("is_caption", False)) for row in gold_rows
    )


def _estimate_hop_accuracy(results: Sequence[tuple[Sample, ResultRow]]) -> GroupAccuracy:
    scores = [(sample, None if row["error"] else float(row["hops"] == sample.hops)) for sample, row in results]
    return {**estimate_sample_accuracy(scores), "by_hops": estimate_accuracy_by_attribute(scores, "hops")}


def _estimate_match_accuracy(
    results: Sequence[tuple[Sample, ResultRow]], matching_part_count: int
) -> PathMatchAccuracy:
    scores = [
        (sample, None if row["error"] else float(is_path_match(row["path"], sample.path or (), matching_part_count)))
        for sample, row in results
    ]
    scores_with_hops = [(sample, score) for sample, score in scores if sample.hops]
    return {**estimate_sample_accuracy(scores), "without_0_hop": estimate_sample_accuracy(scores_with_hops)}


def _compute_shares(values: Iterable[Any]) -> dict[str, ValueShare]:
    counts = Counter(values)
    total = counts.total()
    return {str(value): ValueShare(n=count, share=100 * count / total) for value, count in sorted(counts.items())}
