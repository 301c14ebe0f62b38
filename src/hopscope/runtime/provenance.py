"""Compute the values that make a run traceable: the git commit of the user's code, and latency percentiles."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hopscope.core.records import GitState

_PERCENTILES = (50, 90, 95, 99)
_GIT_TIMEOUT_SECONDS = 10
# With every tag excluded, this prints the full commit hash, and "-dirty" if a tracked file has changed.
_GIT_COMMAND = ("git", "describe", "--always", "--dirty", "--abbrev=64", "--exclude=*")


def read_git_state(directory: Path) -> GitState | None:
    """Return the state of the git repository that contains `directory`, or None if there is none, or git is missing."""
    try:
        result = subprocess.run(
            _GIT_COMMAND, cwd=directory, capture_output=True, text=True, check=True, timeout=_GIT_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return None
    commit, _, suffix = result.stdout.strip().partition("-")
    return GitState(commit=commit, dirty=bool(suffix))


def compute_latency_percentiles(seconds: Sequence[float]) -> dict[str, float]:
    """Return percentiles of one or more latencies, keyed `p50`, `p90`, `p95` and `p99`."""
    values = np.percentile(seconds, _PERCENTILES)
    return {f"p{percentile}": round(float(value), 4) for percentile, value in zip(_PERCENTILES, values, strict=True)}
