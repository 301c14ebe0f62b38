"""Classify the failure of one sample, and stop a run in which every sample fails."""

import threading
from collections import Counter
from collections.abc import Hashable

from hopscope.errors import ConsecutiveFailuresError, ModelError, find_hopscope_cause, format_error

_MAX_CONSECUTIVE_FAILURES = 32
_MIN_FAILING_CLUSTERS = 3


def describe_failure(exception: BaseException) -> str:
    """Format the exception that failed one sample.

    Args:
        exception: What the program raised.

    Returns:
        The error message, with secrets redacted.

    Raises:
        ModelError: If the cause is a model that is unavailable, since every other sample would fail too.
        ConsecutiveFailuresError: If the cause is an open `CircuitBreaker`.
    """
    cause = find_hopscope_cause(exception)
    if isinstance(cause, ModelError | ConsecutiveFailuresError):
        raise cause from None
    return format_error(cause)


class CircuitBreaker:
    """Stop a run after 32 consecutive failures.

    One unusual image can fail many questions, so the failures must span three clusters, or all if there are fewer.

    Args:
        cluster_count: The number of distinct clusters (images) in the run.
    """

    def __init__(self, cluster_count: int) -> None:
        self._required_cluster_count = min(cluster_count, _MIN_FAILING_CLUSTERS)
        self._failures_by_cluster: Counter[Hashable] = Counter()
        self._lock = threading.Lock()

    def record_result(self, cluster: Hashable, error: str | None) -> None:
        """Record the result of one sample. A success resets the count.

        Args:
            cluster: The sample's cluster.
            error: The error message, or None for a success.

        Raises:
            ConsecutiveFailuresError: If this failure reaches the limit.
        """
        with self._lock:
            if error is None:
                self._failures_by_cluster.clear()
                return
            self._failures_by_cluster[cluster] += 1
            failure_count = self._failures_by_cluster.total()
            spans_enough_clusters = len(self._failures_by_cluster) >= self._required_cluster_count
            if failure_count >= _MAX_CONSECUTIVE_FAILURES and spans_enough_clusters:
                raise ConsecutiveFailuresError(f"stopped, since {failure_count} questions failed in a row: {error}")
