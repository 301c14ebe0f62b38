"""The call settings that determine a prompt's image size and layout."""

from collections.abc import Mapping
from typing import Any, Self, TypedDict

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from hopscope.config import MAX_IMAGE_SIZE, MIN_IMAGE_SIZE
from hopscope.errors import InputError, format_validation_error


class PromptSettings(TypedDict, total=False):
    """The fields of `PromptOptions` as keyword arguments."""

    image_size: int | None
    question_first: bool | None
    instruction_first: bool | None


class PromptOptions(BaseModel):
    """The validated settings of one call. By default each turn has its images, its text, and then the instruction.

    Attributes:
        image_size: The longest edge of an image, in place of the `image_size` of the model's config.
        question_first: Whether a turn's text inputs precede its images.
        instruction_first: Whether the instruction appears only at the start of the prompt, where all calls share it.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    image_size: int | None = Field(default=None, ge=MIN_IMAGE_SIZE, le=MAX_IMAGE_SIZE)
    question_first: bool = False
    instruction_first: bool = False

    @classmethod
    def parse(cls, settings: Mapping[str, Any]) -> Self:
        """Validate `settings`, in which None selects a default. Raise `InputError` for an invalid name or value."""
        try:
            return cls.model_validate({name: value for name, value in settings.items() if value is not None})
        except ValidationError as error:
            raise InputError(f"prompt settings: {format_validation_error(error)}") from None

    @classmethod
    def from_call_settings(cls, call_settings: Mapping[str, Any]) -> Self:
        """Extract the options from a predictor's `call_settings`, which also have decoding options."""
        return cls.parse({name: call_settings.get(name) for name in cls.model_fields})


DEFAULT_PROMPT_OPTIONS = PromptOptions()
