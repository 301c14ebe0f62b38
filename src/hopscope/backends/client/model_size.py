"""Look up the parameter count of a served model from its name, with no request, since the name may be private."""

import re
from contextlib import suppress
from pathlib import Path

from hopscope.backends.checkpoint import count_parameters
from hopscope.config import ModelSettings

_STATED_SIZE = re.compile(r"(?<![a-z\d.])(\d+)(?:\.(\d+))?([mb])(?![a-z\d])", re.IGNORECASE)
_UNIT_SIZES = {"m": 10**6, "b": 10**9}
_MIN_STATED_COUNT = 20 * 10**6  # a smaller number in a name, as in "Instruct-1M", is a context length
# llama-server and Ollama append a quantization to the repository id, as in `owner/name:Q8_0`.
_REPOSITORY_ID = re.compile(r"(?:hf\.co/)?([\w.-]+/[\w.-]+)(?::[\w.-]+)?")


def find_parameter_count(settings: ModelSettings) -> int | None:
    """Count the parameters of the checkpoint that a served model is named after. Servers do not report them.

    Args:
        settings: The model's settings. `model` may be a directory on this machine or a Hugging Face Hub id.

    Returns:
        The count from the safetensors headers on disk, or else an upper bound from the size in the id. None for
        any other name, such as a hosted model's.
    """
    name = find_checkpoint_name(settings)
    if name is None:
        return None
    if not Path(name).is_dir():
        return _count_cached_snapshot(name) or _parse_stated_count(name.partition("/")[2])
    with suppress(Exception):  # an unreadable checkpoint is the server's concern
        return count_parameters(Path(name)) or None
    return None


def find_checkpoint_name(settings: ModelSettings) -> str | None:
    """Return the directory or Hub id that a served model is named after, or None if its name is neither."""
    name = settings.model.partition("/")[2] if settings.backend == "litellm" else settings.model
    with suppress(OSError):
        if name and Path(name).is_dir():
            return name
    match = _REPOSITORY_ID.fullmatch(name)
    return match[1] if match else None


def _count_cached_snapshot(repository_id: str) -> int | None:
    from huggingface_hub import get_cached_repo_tree, snapshot_download

    with suppress(Exception):  # the snapshot is absent or incomplete
        if get_cached_repo_tree(repository_id):  # without this listing, a partial snapshot would pass as complete
            directory = snapshot_download(
                repository_id, local_files_only=True, allow_patterns=["*.safetensors"], ignore_patterns=["*/*"]
            )
            return count_parameters(Path(directory))
    return None


def _parse_stated_count(name: str) -> int | None:
    """Return the largest count that rounds to a size in `name`: "2B" may have up to 2.5 billion parameters."""
    counts = [
        (float(f"{whole}.{decimals}") + 0.5 / 10 ** len(decimals)) * _UNIT_SIZES[unit.lower()]
        for whole, decimals, unit in _STATED_SIZE.findall(name)
    ]
    return max((round(count) for count in counts if count >= _MIN_STATED_COUNT), default=None)
