"""Describe and read a run's manifest, `run.json`, and check that a requested run matches a stored one."""

import json
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

from hopscope.config import Config
from hopscope.core.records import DataDescription, RunManifest
from hopscope.data.json_files import read_json
from hopscope.errors import InputError, RunDirectoryError
from hopscope.runtime.migrations import adapt_identity_to_legacy_run, migrate_manifest
from hopscope.tasks.dataset import Dataset

FORMAT_VERSION = 2
# Increment this when a release changes the prompts or pixels that the same program and config send. A run with another
# value can be read and rescored, but not continued. Releases 0.3.0 and 0.4.0 stored none, which counts as 1.
PROMPT_VERSION = 2
MANIFEST_NAME = "run.json"
UNKNOWN_STATE_PREFIX = "unknown: "  # of a `program_state` with which no earlier row may be reused
_RECORDED_LIBRARIES = ("hopscope", "dspy", "transformers", "torch", "outlines-core")


def describe_data(dataset: Dataset) -> DataDescription:
    """Describe a data set for a run's identity. The gold answer's column is omitted, since no program sees it."""
    return DataDescription(
        sha256=dataset.sha256,
        format=dataset.format,
        questions=len(dataset.examples),
        multiple_choice=dataset.multiple_choice,
        columns={role: name for role, name in dataset.named_columns.items() if role != "answer"} or None,
    )


def describe_environment(config: Config, image_directory: Path | None) -> dict[str, Any]:
    """Describe the `config` and `images` that a run records outside its identity. A report finds the images there."""
    return {"config": config.model_dump(mode="json"), "images": image_directory and str(image_directory.absolute())}


@cache
def get_library_versions() -> dict[str, str]:
    """Return the installed versions of the libraries that can affect a result."""
    return {library: version(library) for library in _RECORDED_LIBRARIES}


def get_prompt_version(manifest: RunManifest) -> int:
    """Return the `PROMPT_VERSION` with which a run was started."""
    return manifest.get("prompt_version", 1)


def format_release(manifest: RunManifest) -> str:
    """Name the release that started a run, such as "hopscope 0.4.0"."""
    return f"hopscope {manifest.get('versions', {}).get('hopscope', 'of unknown version')}"


def read_manifest(directory: Path) -> RunManifest:
    """Read a run's `run.json`.

    Returns:
        The manifest. For format version 1, it includes the `guide` and `metric` that the release implied.

    Raises:
        RunDirectoryError: If `directory` is not a run, or has an unsupported format version.
    """
    file = directory / MANIFEST_NAME
    if not file.is_file():
        detail = "" if directory.exists() else ", and does not exist"
        raise RunDirectoryError(f"{directory}: is not a run directory{detail}")
    manifest = read_json(file)
    if not isinstance(manifest, dict) or manifest.get("format_version") not in (1, FORMAT_VERSION):
        raise RunDirectoryError(f"{file}: not a run of format 1 or {FORMAT_VERSION}, which this release reads")
    return cast(RunManifest, migrate_manifest(manifest))


def read_evaluation_manifest(directory: Path) -> RunManifest:
    """Read the manifest of a run of `eval`, raising `InputError` for the run of any other command."""
    manifest = read_manifest(directory)
    command = manifest.get("command")
    if command != "eval":
        advice = "; pass it as --analysis" if command == "analyze" else ""
        raise InputError(f"{directory}: is a run of {command}, and holds no answers{advice}")
    return manifest


def count_unfinished(manifest: RunManifest, row_count: int) -> int:
    """Return how many of a run's questions have no row yet."""
    data = manifest.get("data")
    return data.get("questions", row_count) - row_count if data else 0


def validate_run_identity(directory: Path, stored: Mapping[str, Any], identity: Mapping[str, Any]) -> None:
    """Check that a stored run or training is the one that `identity` describes.

    Args:
        directory: The directory that an error message names.
        stored: Its manifest. Keys that `identity` lacks are ignored.
        identity: The requested run.

    Raises:
        RunDirectoryError: If a value differs. The message names the first one.
    """
    difference = _find_identity_difference(stored, identity)
    if difference:
        raise RunDirectoryError(f"{directory}: belongs to a different run ({difference}); choose another directory")


def validate_legacy_identity(
    directory: Path, manifest: RunManifest, identity: Mapping[str, Any], config: Mapping[str, Any]
) -> None:
    """Check that a run with an earlier `PROMPT_VERSION` resulted from the requested command.

    Args:
        directory: The run directory.
        manifest: Its manifest.
        identity: The requested run.
        config: The requested config, as JSON.

    Raises:
        RunDirectoryError: If the runs differ in more than the releases' defaults, or cannot be compared.
    """
    difference: str | None = "format version 1 does not record the whole program"
    if manifest["format_version"] > 1:
        difference = _find_identity_difference(manifest, adapt_identity_to_legacy_run(identity, manifest, config))
    if difference:
        raise RunDirectoryError(
            f"{directory}: belongs to a different run, of {format_release(manifest)} ({difference}); "
            "score, compare and report still read it; to run again, choose another directory"
        )


def _find_identity_difference(stored: Mapping[str, Any], identity: Mapping[str, Any]) -> str | None:
    return _find_difference({key: stored.get(key) for key in identity}, json.loads(json.dumps(identity)))


def _find_difference(stored: Any, requested: Any, key_path: tuple[str, ...] = ()) -> str | None:
    if isinstance(stored, dict) and isinstance(requested, dict):
        for key in stored | requested:
            difference = _find_difference(stored.get(key), requested.get(key), (*key_path, key))
            if difference:
                return difference
        return None
    if stored == requested:
        return None
    return f"{'.'.join(key_path)} was {stored!r:.80}, and is now {requested!r:.80}"
