"""`Method`, the base class of the built-in programs, and the constructor of their predictions."""

import asyncio
import contextvars
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import dspy

# The engine batches the calls that are pending together, and asyncio's default executor has only a few threads.
_EXECUTOR = ThreadPoolExecutor(256, thread_name_prefix="hopscope-acall")


class Method(dspy.Module):
    """A module whose `acall` runs `forward` in a thread, so that a program needs no separate async implementation."""

    async def aforward(self, *args: Any, **kwargs: Any) -> dspy.Prediction:
        """Run `forward` in a worker thread, with the caller's context variables."""
        call = partial(contextvars.copy_context().run, type(self).forward, self, *args, **kwargs)
        return await asyncio.get_running_loop().run_in_executor(_EXECUTOR, call)


def build_prediction(answer: str, logprob: float | None, **extra_fields: Any) -> dspy.Prediction:
    """Build the prediction of a program that answers questions.

    Args:
        answer: The final answer.
        logprob: Its log-probability, or None if the model reports none.
        **extra_fields: Further fields, such as `path`.

    Returns:
        A prediction whose last field is `answer`, since `dspy.majority` votes on the last field.
    """
    return dspy.Prediction(**extra_fields, logprob=logprob, answer=answer)
