"""Convert DSPy values, such as predictions, tools and histories, to JSON-serializable values without image data."""

import math
from collections.abc import Callable
from typing import Any

import dspy
from pydantic_core import to_jsonable_python


def to_serializable(value: Any, serialize_image: Callable[[dspy.Image], Any] = lambda _: "[image]") -> Any:
    """Convert a value to JSON types.

    Args:
        value: Any input or output of a program.
        serialize_image: Returns what replaces an image, whose data pydantic would otherwise embed.

    Returns:
        Nested dicts, lists and scalars. NaN and infinity, which JSON lacks, are None, and unknown objects are strings.
    """
    if isinstance(value, dspy.Image):
        return serialize_image(value)
    if isinstance(value, dspy.Tool):
        return str(value)
    if isinstance(value, dspy.History):
        return to_serializable(value.messages, serialize_image)
    if isinstance(value, dict | dspy.Example):
        return {str(key): to_serializable(item, serialize_image) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_serializable(item, serialize_image) for item in value]
    if hasattr(value, "tolist"):  # NumPy arrays and torch tensors
        return to_serializable(value.tolist(), serialize_image)
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return to_jsonable_python(value, fallback=str)
