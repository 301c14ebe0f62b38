"""Read a fine-tuned model's `training.json`, and use that model only for the role and program it was trained for."""

from pathlib import Path
from typing import Any

import dspy

from hopscope.config import Config
from hopscope.data.json_files import read_json
from hopscope.errors import InputError
from hopscope.programs.ktprompt import KtPrompt
from hopscope.programs.multistepgen import MultiStepGen
from hopscope.runtime.program_registry import get_program_name

TRAINING_MANIFEST_NAME = "training.json"
TRAINING_FORMAT_VERSION = 1
_EXCLUSIVE_ROLES = {"triplets", "generator"}  # these use their own prompts, so no other role's model can serve them


def read_training_manifest(directory: str | Path) -> dict[str, Any]:
    """Read the `training.json` of a model directory.

    Args:
        directory: A model's directory, or any other model name.

    Returns:
        The manifest, or an empty dict for a model that hopscope did not train.

    Raises:
        InputError: If the file has an unsupported format version.
    """
    file = Path(directory).expanduser() / TRAINING_MANIFEST_NAME
    if not file.is_file():
        return {}
    manifest = read_json(file)
    if not isinstance(manifest, dict) or manifest.get("format_version") != TRAINING_FORMAT_VERSION:
        raise InputError(f"{file}: not a training of format {TRAINING_FORMAT_VERSION}, which this release reads")
    return manifest


def validate_model_roles(config: Config) -> None:
    """Raise `InputError` if the config names an unfinished training, or a trained model for the wrong role."""
    for role, settings in config.get_models().items():
        manifest = read_training_manifest(settings.model)
        if not manifest:
            continue
        if not manifest.get("finished"):
            raise InputError(f"{settings.model}: its training is unfinished; the same train command resumes it")
        trained_role = manifest.get("role")
        if trained_role != role and _EXCLUSIVE_ROLES & {trained_role, role}:
            raise InputError(
                f"{settings.model}: was trained as {trained_role}; name it in {trained_role}.model, not {role}.model"
            )


def validate_answerer_model(config: Config, module: dspy.Module) -> None:
    """Raise `InputError` if the config's answerer was trained for a program other than `module`."""
    if not config.answerer:
        return
    trained_program = read_training_manifest(config.answerer.model).get("program_name")
    if trained_program not in (None, get_program_name(module)):
        raise InputError(f"{config.answerer.model}: was trained for {trained_program}; use --program {trained_program}")


def get_generator_ablation(config: Config) -> str | None:
    """Return the input that the config's generator was trained without, if any."""
    return read_training_manifest(config.generator.model).get("without") if config.generator else None


def attach_trained_models(module: dspy.Module, config: Config) -> dspy.Module:
    """Make each `KtPrompt` and `MultiStepGen` in a program call the config's `triplets` or `generator` model.

    Args:
        module: The program, which is not modified.
        config: The config that may name those models.

    Returns:
        A modified copy, or `module` itself if nothing changes.
    """
    if not _find_attachable_modules(module, config):
        return module
    module_copy = module.deepcopy()
    for submodule in _find_attachable_modules(module_copy, config):
        if isinstance(submodule, KtPrompt):
            submodule.trained = "triplets"
        else:
            submodule.trained = "generator"
            submodule.without = get_generator_ablation(config)
    return module_copy


def _find_attachable_modules(module: dspy.Module, config: Config) -> list[dspy.Module]:
    models_by_class = {KtPrompt: config.triplets, MultiStepGen: config.generator}
    classes: tuple[Any, ...] = tuple(module_class for module_class, model in models_by_class.items() if model)
    return [child for _, child in module.named_sub_modules() if isinstance(child, classes) and not child.trained]
