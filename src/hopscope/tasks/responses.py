"""Convert a program's `answer` or a predictions file's cell to response text, without its reasoning blocks."""

import re
from typing import Any

from hopscope.data.cells import is_blank, parse_text
from hopscope.errors import InputError, RequestError

_REASONING_START = re.compile(
    r"<(?:think|thinking|reasoning)>|◁think▷|\[think\]|<\|begin_of_thought\|>|<\|channel\|>analysis", re.IGNORECASE
)
_REASONING_END = re.compile(
    r"</(?:think|thinking|reasoning)>|◁/think▷|\[/think\]|<\|end_of_thought\|>|<\|channel\|>final<\|message\|>",
    re.IGNORECASE,
)


def get_response_text(value: Any) -> str:
    """Convert a value to response text.

    Args:
        value: A string, a scalar, or a list of one of those. `["cat"]` gives "cat", 2.0 "2", and True "yes".

    Returns:
        The text without its reasoning blocks. It may be empty.

    Raises:
        InputError: If `value` is None, NaN or several values.
    """
    if isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    if isinstance(value, str):
        return strip_reasoning(value)
    scalar = value.item() if getattr(value, "ndim", None) == 0 else value
    if is_blank(scalar):
        raise InputError(f"the answer is {value}")
    try:
        return strip_reasoning(parse_text(value))
    except ValueError as error:
        raise InputError(f"the answer must be one value: {error}") from None


def require_response_text(value: Any) -> str:
    """Convert a program's own answer to response text, as `get_response_text` does.

    Args:
        value: The `answer` of the program's prediction.

    Returns:
        The text without its reasoning blocks.

    Raises:
        RequestError: If the text is blank, which is a failure of the program and not a wrong answer.
    """
    text = get_response_text(value)
    if not text.strip():
        raise RequestError("the answer is blank, or only thinking")
    return text


def strip_reasoning(text: str) -> str:
    """Remove the reasoning blocks from a response.

    Args:
        text: The response. The opening delimiter may be missing, since some chat templates put it in the prompt.

    Returns:
        The text after the last closing delimiter, or before the block if the answer came first. It is empty if the
        response is an unterminated block.
    """
    *blocks, remainder = _REASONING_END.split(text)
    if _REASONING_START.match(remainder.lstrip()):
        return ""
    if not blocks:
        return text
    if remainder.strip():
        return remainder.strip()
    opening = _REASONING_START.search(blocks[0])
    return blocks[0][: opening.start()].strip() if opening else ""
