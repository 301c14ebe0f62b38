"""Download model files from the Hugging Face Hub, or find them in its local cache."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from hopscope.errors import ModelError

_PROGRESS_BAR_DELAY_SECONDS = 2


@cache
def download_snapshot(model: str, revision: str | None, *patterns: str) -> Path:
    """Return the local directory that holds a repository's top-level files, downloading them if needed.

    Without a `revision`, a complete cached snapshot is used with no network request: the Hub's client blocks
    indefinitely on an unresponsive network, and a new upload would change the model during an experiment.

    Args:
        model: The repository id, as `owner/name`.
        revision: A commit, branch or tag, or None for the cached snapshot or else the default branch.
        patterns: Glob patterns of the files to download.

    Returns:
        The snapshot directory, whose name is the commit hash.

    Raises:
        ModelError: If the files are neither cached nor downloadable.
    """
    from huggingface_hub import get_cached_repo_tree, snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class DelayedProgressBar(tqdm):
        """A progress bar that stays hidden when every file is already cached."""

        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"delay": _PROGRESS_BAR_DELAY_SECONDS})

    file_filter: dict[str, Any] = {"allow_patterns": list(patterns), "ignore_patterns": ["*/*"]}
    with suppress(Exception):  # a download repairs any defect of the cached snapshot
        # Without the cached file listing, a partial snapshot can't be told from a complete one.
        if revision is None and get_cached_repo_tree(model):
            return Path(snapshot_download(model, local_files_only=True, **file_filter))
    try:
        return Path(snapshot_download(model, revision=revision, tqdm_class=DelayedProgressBar, **file_filter))
    except Exception as error:
        raise ModelError(f"{model}: not on this disk, and the hub did not provide it: {error}") from error
