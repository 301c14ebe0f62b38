"""The `Guide` protocol, and the check of whether a predictor's demos contradict its guide."""

import re
from collections.abc import Sequence
from itertools import permutations
from typing import NamedTuple, Protocol

import dspy

from hopscope.backends.prompt_formatter import get_formatter
from hopscope.predict.demo_pool import Demo
from hopscope.signatures.forms import FieldValues

_MAX_PERMUTED_ITEMS = 4
_MAX_QUOTED_CHARACTERS = 80


class Guide(Protocol):
    """Rules that constrain a small model's completion. A guide calls no model, and does not decide if it is applied."""

    def pattern(self, inputs: FieldValues) -> str | None:
        """Return a regular expression for the predictor's last output, or None if no rule covers `inputs`."""
        ...


class DemoConflict(NamedTuple):
    """A `demo` that disables a guide, and the `reason` that a run records, which identifies the demo."""

    demo: Demo
    reason: str


def find_demo_conflicts(
    guide: Guide,
    signature: type[dspy.Signature],
    inputs: FieldValues,
    fixed_demos: Sequence[Demo],
    retrieved_demos: Sequence[Demo],
) -> list[DemoConflict]:
    """Find the demos that disable a guide for one call, since demos take precedence over rules.

    Args:
        guide: The predictor's guide.
        signature: The predictor's signature.
        inputs: The call's inputs.
        fixed_demos: The demos that every call is shown. One that the guide rejects is a conflict.
        retrieved_demos: The demos retrieved for this call, most similar last. Any pool has outliers, so these conflict
            only if the guide rejects over half of them, or one whose inputs equal `inputs`.

    Returns:
        The conflicts, most relevant first, or an empty list if the guide applies.
    """
    for number, demo in enumerate(fixed_demos, start=1):
        if not _allows_demo(guide, signature, demo):
            return [DemoConflict(demo, f"demo {number} ({_quote_demo(signature, demo)}) contradicts the guide")]
    rejected = [demo for demo in reversed(retrieved_demos) if not _allows_demo(guide, signature, demo)]
    for demo in rejected:
        if all(demo.get(name) == inputs.get(name) for name in signature.input_fields):
            reason = f"the retrieved demo of this input ({_quote_demo(signature, demo)}) contradicts the guide"
            return [DemoConflict(demo, reason)]
    if 2 * len(rejected) <= len(retrieved_demos):
        return []
    return [
        DemoConflict(demo, f"most retrieved demos contradict the guide, such as ({_quote_demo(signature, demo)})")
        for demo in rejected
    ]


def _allows_demo(guide: Guide, signature: type[dspy.Signature], demo: Demo) -> bool:
    """Return whether the guide's pattern matches the demo's last output, ignoring case and a short list's order."""
    if any(demo.get(name) is None for name in signature.fields):
        return True
    pattern = guide.pattern(demo)
    if pattern is None:
        return True
    output_name, form = list(get_formatter(signature).forms.items())[-1]
    value = demo[output_name]
    variants = permutations(value) if isinstance(value, list) and len(value) <= _MAX_PERMUTED_ITEMS else [value]
    return any(re.fullmatch(pattern, form.write(variant), re.IGNORECASE) for variant in variants)


def _quote_demo(signature: type[dspy.Signature], demo: Demo) -> str:
    """Identify a demo by its first text input, or else by its last output."""
    text_inputs = (name for name in signature.input_fields if isinstance(demo.get(name), str | tuple))
    name = next(text_inputs, list(signature.output_fields)[-1])
    text = str(demo.get(name))
    if len(text) > _MAX_QUOTED_CHARACTERS:
        text = text[:_MAX_QUOTED_CHARACTERS] + "..."
    return f"{name}={text!r}"
