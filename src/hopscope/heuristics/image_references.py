"""Turn `<image N>` placeholders into words, for rules and text-only models that cannot be shown the image."""

import re

from hopscope.backends.image_placeholders import IMAGE_PLACEHOLDER

# These only position images: they precede the first sentence, or follow the last. "<image 1> shows" is a subject.
_LEADING_PLACEHOLDERS = re.compile(rf"\A(?:\s*{IMAGE_PLACEHOLDER.pattern})+\s*(?=[^\sa-z<])")
_TRAILING_PLACEHOLDERS = re.compile(rf"(?<=[.?!])(?:\s*{IMAGE_PLACEHOLDER.pattern})+\s*\Z")


def verbalize_image_placeholders(text: str) -> str:
    """Remove the placeholders before and after the sentences of a text, and spell out those inside a sentence.

    Args:
        text: A question or a choice.

    Returns:
        The text with "the image" for a placeholder, or "image N" if it refers to any image but the first. Text without
        placeholders is returned as it is.
    """
    numbers = set(IMAGE_PLACEHOLDER.findall(text))
    if not numbers:
        return text
    text = _TRAILING_PLACEHOLDERS.sub("", _LEADING_PLACEHOLDERS.sub("", text))
    return IMAGE_PLACEHOLDER.sub("the image" if numbers == {"1"} else r"image \1", text)
