"""Read and change a program's image size and prompt layout, which are stored in its predictors' call settings."""

from typing import Any, Unpack, cast

import dspy

from hopscope.backends.prompt_options import PromptOptions, PromptSettings


def set_prompt_settings(module: dspy.Module, **settings: Unpack[PromptSettings]) -> None:
    """Change prompt settings in place, on every predictor of a program that may receive images.

    Args:
        module: The program.
        **settings: `image_size`, the longest edge of an image in pixels, which overrides the config's;
            `question_first`, whether the text inputs precede the images; and `instruction_first`, whether the
            instruction opens the prompt, once. None or False restores a default. An omitted setting is unchanged.

    Raises:
        InputError: A name or a value is invalid.
    """
    options = PromptOptions.parse(settings)
    for predictor in _list_vision_predictors(module):
        unchanged = {name: value for name, value in predictor.config.items() if name not in settings}
        predictor.config = unchanged | options.model_dump(exclude_defaults=True)


def get_prompt_settings(module: dspy.Module) -> PromptSettings:
    """Return the prompt settings that differ from the defaults in any predictor of `module`."""
    settings: dict[str, Any] = {}
    for predictor in _list_vision_predictors(module):
        settings |= PromptOptions.from_call_settings(predictor.config).model_dump(exclude_defaults=True)
    return cast(PromptSettings, settings)


def _list_vision_predictors(module: dspy.Module) -> list[dspy.Predict]:
    """List the predictors outside the `llm` role, also those of a compiled submodule, which `predictors` omits."""
    predictors = [child for _, child in module.named_sub_modules() if isinstance(child, dspy.Predict)]
    return [predictor for predictor in predictors if getattr(predictor, "role", None) != "llm"]
