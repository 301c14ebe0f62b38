"""Count the model calls and dollars of a `with` block, and enforce its cost limit by reserving before each request."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields

from hopscope.backends.ambient import AmbientValue
from hopscope.errors import CostLimitError, InputError, ModelError, find_hopscope_cause

# One lock for all meters, since a request is reserved in every enclosing meter at once.
_CONDITION = threading.Condition()


@dataclass
class CostTotals:
    """What a block has used.

    Attributes:
        calls: The calls that a model answered.
        cached_calls: The calls that the response cache answered.
        requests: The requests that were sent to servers, with probes and retries.
        unpriced_requests: Those of them whose model has no known price.
        dollars: The price of the other requests.
        unconfirmed_dollars: The part of `dollars` that is the worst case of requests whose usage was never reported.
    """

    calls: int = 0
    cached_calls: int = 0
    requests: int = 0
    unpriced_requests: int = 0
    dollars: float = 0.0
    unconfirmed_dollars: float = 0.0

    def add(self, other: "CostTotals") -> None:
        """Add the totals of `other` in place."""
        for field in fields(self):
            setattr(self, field.name, getattr(self, field.name) + getattr(other, field.name))


class CostMeter:
    """The totals and the limit of one `track_cost` block. Enclosing blocks count the same usage.

    Attributes:
        totals: The usage so far.
        limit: The maximum of `totals.dollars`, or None.
        cache: Whether responses of earlier runs are read, or None for each back end's default.
    """

    def __init__(self, limit: float | None, cache: bool | None, parent: "CostMeter | None") -> None:
        self.totals = CostTotals()
        self.limit = limit
        self.cache: bool | None = parent.cache if parent and cache is None else cache
        self._meters: list[CostMeter] = [self, *parent._meters] if parent else [self]
        self._reservations: list[float] = []
        self._limit_error_message: str | None = None

    @property
    def remaining_dollars(self) -> float | None:
        """The dollars left under the tightest enclosing limit, or None if there is no limit."""
        remainders = [meter.limit - meter.totals.dollars for meter in self._meters if meter.limit is not None]
        return max(0.0, min(remainders)) if remainders else None

    def record(self, usage: CostTotals) -> None:
        """Add `usage` to this meter and to the enclosing ones."""
        with _CONDITION:
            for meter in self._meters:
                meter.totals.add(usage)

    @contextmanager
    def reserve(self, dollars: float, min_dollars: float | None = None) -> Iterator[None]:
        """Reserve a request's worst-case price, waiting for requests in flight if it does not fit beside them.

        Args:
            dollars: The worst-case price. Call `record` with the real price before the block ends.
            min_dollars: A lower bound that suffices if no other request is in flight. The request then runs alone.

        Raises:
            CostLimitError: The price does not fit, and no request is in flight. Later reservations fail too.
        """
        required_dollars = dollars if min_dollars is None else min_dollars
        with _CONDITION:
            _CONDITION.wait_for(lambda: all(meter._has_capacity(dollars) for meter in self._meters))
            for meter in self._meters:
                meter._validate_limit(required_dollars)
            for meter in self._meters:
                meter._reservations.append(dollars)
        try:
            yield
        finally:
            with _CONDITION:
                for meter in self._meters:
                    meter._reservations.remove(dollars)
                _CONDITION.notify_all()

    def _has_capacity(self, dollars: float) -> bool:
        if self.limit is None or not self._reservations:
            return True
        return self.totals.dollars + sum(self._reservations) + dollars <= self.limit

    def _validate_limit(self, dollars: float) -> None:
        if self.limit is not None and not self._limit_error_message and self.totals.dollars + dollars > self.limit:
            self._limit_error_message = (
                f"stopped at the cost limit of ${self.limit:g}: {format_dollars(self.totals.dollars)} is spent, and "
                f"the next request could cost {format_dollars(dollars)}. Rerun the command to resume; the limit "
                "applies to each invocation"
            )
        if self._limit_error_message:
            raise CostLimitError(self._limit_error_message)


_current_meter: AmbientValue[CostMeter] = AmbientValue("cost_meter")


@contextmanager
def track_cost(dollars: float | None = None, *, cache: bool | None = None) -> Iterator[CostMeter]:
    """Count, and optionally limit, all that the model calls in a `with` block cost.

    Args:
        dollars: The hard limit. A request whose worst case does not fit raises `CostLimitError` and is not sent.
        cache: Whether responses of earlier runs are read. The default is True for local weights, False for a server.

    Yields:
        The meter, whose `totals` grow as calls are made.

    Raises:
        InputError: `dollars` is not a finite number greater than 0.
    """
    if dollars is not None and not 0 < dollars < math.inf:
        raise InputError(f"`dollars` must be greater than 0 and finite, got {dollars}")
    # Limits that two threads set are independent of each other.
    parent = _current_meter.get() if dollars is None else _current_meter.get_enclosing()
    meter = CostMeter(dollars, cache, parent)
    with _current_meter.bind(meter), unwrap_cost_limit_error():
        yield meter


@contextmanager
def unwrap_cost_limit_error() -> Iterator[None]:
    """Raise a `CostLimitError` in place of the DSPy exception that wraps it, so that callers can catch it."""
    try:
        yield
    except Exception as error:
        cause = find_hopscope_cause(error)
        if isinstance(cause, CostLimitError):
            raise cause from None
        raise


def get_cost_meter() -> CostMeter:
    """Return the meter of the open `track_cost` block, or else a new one without a limit."""
    return _current_meter.get() or CostMeter(None, None, None)


def validate_no_cost_limit(reason: str) -> None:
    """Raise `ModelError` if a cost limit is in effect. `reason` says why it could not be enforced."""
    if get_cost_meter().remaining_dollars is not None:
        raise ModelError(f"the cost limit can't be enforced: {reason}")


def format_dollars(dollars: float) -> str:
    """Format a price, with four decimals below one dollar and two significant digits below $0.0001."""
    if 0 < dollars < 1e-4:
        return f"${dollars:.{1 - math.floor(math.log10(dollars))}f}"
    return f"${dollars:,.4f}" if dollars < 1 else f"${dollars:,.2f}"
