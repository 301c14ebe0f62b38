"""Split the value of a DSPy input field into prompt text and images."""

import json
import re
from pathlib import Path
from typing import Any

import dspy
import numpy as np
from dspy.adapters.types.base_type import CUSTOM_TYPE_END_IDENTIFIER, CUSTOM_TYPE_START_IDENTIFIER
from pydantic_core import to_jsonable_python

from hopscope.backends.schema_forms import remove_placeholder_descriptions
from hopscope.data.image_file import is_image, iter_images, map_images, to_lazy_image
from hopscope.errors import InputError

_EMBEDDED_MEDIA = re.compile(
    f"{CUSTOM_TYPE_START_IDENTIFIER}[^<]*{CUSTOM_TYPE_END_IDENTIFIER}|data:image/[a-z]+;base64,[A-Za-z0-9+/=]+"
)


def format_value(value: Any) -> str:
    """Format an input value as prompt text.

    Args:
        value: A value of any type.

    Returns:
        A string as it is, a list of strings joined, and anything else as JSON. Each image becomes `[image]`.

    Raises:
        InputError: The value contains an array that may be an image, which the model would not receive.
    """
    if is_image(value):
        return "[image]"
    if isinstance(value, dspy.Tool):
        return str(remove_placeholder_descriptions(value))
    if isinstance(value, list | tuple) and all(isinstance(item, str | dspy.Tool) for item in value):
        texts = [format_value(item) for item in value]
        separator = "\n" if any("," in text or "\n" in text for text in texts) else ", "
        return separator.join(texts)
    if not isinstance(value, str | dspy.Reasoning):
        without_images = map_images(value, lambda _: "[image]")
        value = json.dumps(to_jsonable_python(without_images, fallback=_format_unknown_type), ensure_ascii=False)
    return _EMBEDDED_MEDIA.sub("[image]", str(value))


def is_only_images(value: Any, is_image_field: bool) -> bool:
    """Return whether a value has no text to show. In a field of an image type, a path or bytes is also an image."""
    items = _list_items(value)
    if is_image_field:
        return all(is_image(item) or _is_image_source(item) for item in items)
    return bool(items) and all(map(is_image, items))


def extract_images(value: Any, is_image_field: bool) -> list[Any]:
    """Return the images in a value, whatever the field's type and however deeply they are nested."""
    return _list_items(value) if is_only_images(value, is_image_field) else list(iter_images(value))


def get_image_identity(image: Any) -> str:
    """Identify an image by its content digest, or by its URL if it is remote, which only an external LM takes."""
    url = str(getattr(image, "url", ""))
    return url if url.startswith("http") else to_lazy_image(image).digest


def _is_image_source(item: Any) -> bool:
    """Return whether the item may be a path or content of one image, as opposed to text that embeds images."""
    if isinstance(item, str):
        return not any(iter_images(item))
    return isinstance(item, Path | bytes | np.ndarray)


def _list_items(value: Any) -> list[Any]:
    items = value if isinstance(value, list | tuple) else [value]
    return [item for item in items if item is not None]


def _format_unknown_type(value: Any) -> str:
    if getattr(value, "ndim", 0) >= 3:
        raise InputError("an input is an array that may be an image; pass PIL.Image.fromarray(array)")
    return str(value)
