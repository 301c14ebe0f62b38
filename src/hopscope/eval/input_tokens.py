"""Detect from token counts that two runs of one program and model received different images."""

from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Any

from hopscope.core.records import RunManifest

# The instruction for a JSON-schema server takes fewer tokens than this, and one more tile of an image takes more.
_MAX_PROMPT_DIFFERENCE = 48


def collect_input_tokens(rows: Iterable[Mapping[str, Any]]) -> dict[str, int]:
    """Return the input tokens of each row's first call by id. Later calls depend on what the model wrote."""
    return {row["id"]: row["first_prompt_tokens"] for row in rows if isinstance(row.get("first_prompt_tokens"), int)}


def diff_input_tokens(before: Mapping[str, int], after: Mapping[str, int]) -> list[str]:
    """Diff the token counts of two runs that differ in neither program nor model.

    Args:
        before: The result of `collect_input_tokens` for the baseline.
        after: The same, for the other run.

    Returns:
        A `-` and a `+` line about the questions whose counts differ by more than wording explains, if there are any.
    """
    row_ids = [key for key in before.keys() & after.keys() if abs(before[key] - after[key]) > _MAX_PROMPT_DIFFERENCE]
    if not row_ids:
        return []
    label = f"mean input tokens of {len(row_ids)} questions"
    before_mean, after_mean = (fmean(counts[row_id] for row_id in row_ids) for counts in (before, after))
    return [f"- {label}: {before_mean:.0f}", f"+ {label}: {after_mean:.0f} (the images are resized differently)"]


def has_same_model(before: RunManifest, after: RunManifest) -> bool:
    """Return whether two runs have one VLM and system prompt. A server may add a prefix or a suffix to its name."""
    settings = [(manifest.get("config") or {}).get("vlm") or {} for manifest in (before, after)]
    shorter, longer = sorted((str(vlm.get("model", "")).rpartition("/")[2].lower() for vlm in settings), key=len)
    return bool(shorter) and shorter in longer and settings[0].get("system_prompt") == settings[1].get("system_prompt")
