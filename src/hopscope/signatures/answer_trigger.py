"""Rewrite the call that answers from a reasoning path into II-MMR's prompt: the question, the path, then a trigger."""

from collections.abc import Callable
from functools import lru_cache

import dspy

from hopscope.core.prompt import SHORT_ANSWER_INSTRUCTION

_PATH_FIELDS = ("rationale", "knowledge")


def _rewrite_signature(signature: type[dspy.Signature], trigger: str | None) -> type[dspy.Signature]:
    """Move a signature's reasoning path after its other inputs, and replace its default instruction with a trigger.

    Args:
        signature: Any signature. One without the input `rationale` or `knowledge` and the output `answer` is unchanged.
        trigger: The role's `answer_trigger`, or None for no change.

    Returns:
        The signature to format. An edited instruction is kept.
    """
    path_fields = [name for name in _PATH_FIELDS if name in signature.input_fields]
    if not (trigger and path_fields and "answer" in signature.output_fields):
        return signature
    for name in path_fields:
        field = signature.input_fields[name]
        signature = signature.delete(name).append(name, field, field.annotation)
    is_edited = signature.instructions != SHORT_ANSWER_INSTRUCTION
    return signature if is_edited else signature.with_instructions(trigger)


apply_answer_trigger: Callable[..., type[dspy.Signature]] = lru_cache(maxsize=256)(_rewrite_signature)
