"""Define the training hyperparameters and their named presets for each model role."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field, ValidationError

from hopscope.config_section import ConfigSection
from hopscope.errors import InputError, format_unknown_name, format_validation_error


class TrainingConfig(ConfigSection):
    """Hyperparameters of one training run. A `lora_rank` of 0 selects full fine-tuning instead of LoRA."""

    epochs: int = Field(ge=1)
    learning_rate: float = Field(gt=0, allow_inf_nan=False)
    batch_size: int = Field(ge=1)
    lora_rank: int = Field(default=0, ge=0)
    optimizer: Literal["adamw", "adamax"] = "adamw"
    seed: int = Field(default=0, ge=0, lt=2**32)


# The first preset of each role is its default.
PRESETS = {
    "answerer": {
        "lora": TrainingConfig(epochs=2, learning_rate=2e-4, batch_size=8, lora_rank=16),
        "full": TrainingConfig(epochs=2, learning_rate=1e-5, batch_size=8),
        "paper": TrainingConfig(epochs=10, learning_rate=1e-5, batch_size=16),
    },
    "triplets": {"default": TrainingConfig(epochs=3, learning_rate=1e-3, batch_size=32)},
    "generator": {
        "small": TrainingConfig(epochs=1, learning_rate=3e-4, batch_size=16),
        "paper": TrainingConfig(epochs=5, learning_rate=2e-5, batch_size=128, optimizer="adamax"),
    },
}


def build_training_config(role: str, preset: str | None, overrides: Mapping[str, Any]) -> TrainingConfig:
    """Apply hyperparameter overrides to a preset.

    Args:
        role: `answerer`, `triplets` or `generator`.
        preset: The preset's name, in any case. None selects the role's default.
        overrides: Values by hyperparameter name. A value of None keeps the preset's.

    Returns:
        The validated hyperparameters.

    Raises:
        InputError: The preset is unknown, or an override is invalid.
    """
    presets = PRESETS[role]
    preset_name = preset.lower() if preset else next(iter(presets))
    if preset_name not in presets:
        raise InputError(format_unknown_name("preset", preset_name, presets))
    values = presets[preset_name].model_dump()
    values.update({name: value for name, value in overrides.items() if value is not None})
    try:
        return TrainingConfig(**values)
    except ValidationError as error:
        raise InputError(format_validation_error(error)) from None
