"""Aggregate the `guides` entries of a run's rows, which record how each predictor's guide was applied."""

from collections.abc import Iterable, Mapping

from hopscope.core.records import GuideUsage


def sum_guide_usage(usages: Iterable[Mapping[str, GuideUsage] | None]) -> dict[str, GuideUsage]:
    """Add up the guide usage of several rows.

    Args:
        usages: Each row's `guides`, or None for a row that has none.

    Returns:
        The totals by predictor name, in sorted order.
    """
    totals: dict[str, GuideUsage] = {}
    for usage_by_predictor in filter(None, usages):
        for predictor_name, usage in usage_by_predictor.items():
            total = totals.setdefault(predictor_name, GuideUsage(narrowed=0, forced=0, skipped={}))
            total["narrowed"] += usage["narrowed"]
            total["forced"] += usage["forced"]
            for reason, count in usage["skipped"].items():
                total["skipped"][reason] = total["skipped"].get(reason, 0) + count
    return dict(sorted(totals.items()))
