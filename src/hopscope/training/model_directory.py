"""Manage the output directory of a training run: its lock, its `training.json` manifest and its checkpoints."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from hopscope.data.files import write_json
from hopscope.errors import RunDirectoryError, require_extra
from hopscope.runtime.run_directory import lock_directory
from hopscope.runtime.run_manifest import get_library_versions, validate_run_identity
from hopscope.runtime.trained_models import TRAINING_FORMAT_VERSION, TRAINING_MANIFEST_NAME, read_training_manifest
from hopscope.training.records import TrainingIdentity, TrainingResult, TrainingStatistics

CHECKPOINT_DIRECTORY_NAME = "checkpoints"


def run_training(
    output_directory: Path, identity: TrainingIdentity, train: Callable[[], TrainingStatistics]
) -> TrainingResult:
    """Call `train` and record its statistics, unless the same run has already finished in `output_directory`.

    Args:
        output_directory: The model directory. It is created if necessary, and locked during the run.
        identity: Must equal the stored identity if the directory holds a checkpoint or a finished model.
        train: Trains the model and saves it in `output_directory`.

    Returns:
        The manifest, with the directory under `out`.

    Raises:
        RunDirectoryError: The directory holds unrelated files, or a run with another identity.
    """
    require_extra("train", "training", "peft", "accelerate")
    checkpoint_directory = output_directory / CHECKPOINT_DIRECTORY_NAME
    manifest_path = output_directory / TRAINING_MANIFEST_NAME
    with lock_directory(output_directory):
        manifest: dict[str, Any] = dict(read_training_manifest(output_directory))
        if not manifest and any(not path.name.startswith(".") for path in output_directory.iterdir()):
            raise RunDirectoryError(
                f"{output_directory}: the directory is not empty and has no {TRAINING_MANIFEST_NAME}; "
                "choose another output directory"
            )
        is_finished = manifest.get("finished", False)
        if is_finished or checkpoint_directory.exists():
            validate_run_identity(output_directory, manifest, dict(identity))
        if not is_finished:
            manifest = {
                "format_version": TRAINING_FORMAT_VERSION,
                **identity,
                "versions": get_library_versions(),
                "finished": False,
            }
            write_json(manifest_path, manifest)
            manifest.update(train(), finished=True)
            write_json(manifest_path, manifest)
        shutil.rmtree(checkpoint_directory, ignore_errors=True)
    return cast(TrainingResult, manifest | {"out": str(output_directory)})
