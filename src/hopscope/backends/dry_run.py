"""Estimate the calls, tokens and dollars of a library function by running it with no model."""

import math
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from hopscope.backends.ambient import AmbientValue
from hopscope.config import ModelSettings
from hopscope.errors import HopscopeError

CHARACTERS_PER_TOKEN = 4
PIXELS_PER_TOKEN = 750
_OUTPUT_ARGUMENTS = ("draw", "log_to")  # besides `out`
_GENERAL_ASSUMPTIONS = (
    "Every call was answered with a placeholder, so a program or search that branches on answers may make other calls.",
    f"A token is {CHARACTERS_PER_TOKEN} characters of text, or {PIXELS_PER_TOKEN} pixels of an image.",
    "A choice among options takes its own length, and any other response a quarter of its token limit.",
    "No question is finished or cached yet, and guide=auto applies no guide. Probes and retries are not counted.",
)


class ModelEstimate(TypedDict):
    """The estimated usage of a model, or of all. A price is None if it is unknown.

    `max_dollars` is the price if every response reaches its token limit.
    """

    calls: int
    input_tokens: int
    output_tokens: int
    dollars: float | None
    max_dollars: float | None


class CostEstimate(ModelEstimate):
    """The result of `estimate_cost`: the totals, the share of each model, and the assumptions as sentences."""

    models: dict[str, ModelEstimate]
    assumptions: list[str]


class DryRunFinished(HopscopeError):
    """A dry run reached a step that can't be simulated, such as training."""


@dataclass(eq=False)
class DryRun:
    """The calls that were simulated so far, by model name."""

    calls: dict[str, list[ModelEstimate]] = field(default_factory=dict)
    assumptions: dict[str, None] = field(default_factory=lambda: dict.fromkeys(_GENERAL_ASSUMPTIONS))
    _key_counts: Counter[str] = field(default_factory=Counter)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def record_call(self, settings: ModelSettings, cache_key: str | None, usage: ModelEstimate) -> None:
        """Count a call, unless an earlier one had the same `cache_key`."""
        with self._lock:
            if cache_key:
                self._key_counts[cache_key] += 1
            if not cache_key or self._key_counts[cache_key] == 1:
                self.calls.setdefault(settings.model, []).append(usage)

    def add_assumption(self, sentence: str) -> None:
        """Add a sentence to the estimate's assumptions, once."""
        self.assumptions[sentence] = None

    def build_estimate(self) -> CostEstimate:
        """Sum the calls."""
        models = {name: _sum_estimates(calls) for name, calls in self.calls.items()}
        return {**_sum_estimates(list(models.values())), "models": models, "assumptions": list(self.assumptions)}


_current_dry_run: AmbientValue[DryRun] = AmbientValue("dry_run")


def estimate_cost(function: Callable[..., object], *args: Any, **kwargs: Any) -> CostEstimate:
    """Run a function with placeholder responses. No model is loaded, and no server is contacted.

    Args:
        function: `evaluate`, `optimize` or any other function that calls hopscope's models.
        *args: Its positional arguments.
        **kwargs: Its keyword arguments. `out` is redirected to a temporary directory.

    Returns:
        The calls, tokens and dollars, in total and by model, with the assumptions.
    """
    with _open_dry_run() as dry_run, tempfile.TemporaryDirectory() as directory, suppress(DryRunFinished):
        if "out" in kwargs:
            kwargs["out"] = Path(directory, Path(kwargs["out"] or "output").resolve().name)
        function(*args, **kwargs | {name: None for name in _OUTPUT_ARGUMENTS if name in kwargs})
    return dry_run.build_estimate()


def get_dry_run() -> DryRun | None:
    """Return the dry run that is in progress, if any."""
    return _current_dry_run.get()


def finish_dry_run(assumption: str) -> None:
    """End a dry run, if one is in progress. `assumption` is a sentence that says what the estimate covers."""
    dry_run = get_dry_run()
    if dry_run:
        dry_run.add_assumption(assumption)
        raise DryRunFinished


@contextmanager
def _open_dry_run() -> Iterator[DryRun]:
    dry_run = DryRun()
    with _current_dry_run.bind(dry_run):
        yield dry_run


def _sum_estimates(estimates: list[ModelEstimate]) -> ModelEstimate:
    return ModelEstimate(
        calls=sum(estimate["calls"] for estimate in estimates),
        input_tokens=sum(estimate["input_tokens"] for estimate in estimates),
        output_tokens=sum(estimate["output_tokens"] for estimate in estimates),
        dollars=_sum_prices([estimate["dollars"] for estimate in estimates]),
        max_dollars=_sum_prices([estimate["max_dollars"] for estimate in estimates]),
    )


def _sum_prices(prices: list[float | None]) -> float | None:
    return None if None in prices else math.fsum(filter(None, prices))
