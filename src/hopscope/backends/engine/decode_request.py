"""The unit of work that a decoder takes from its queue: a generation request with its engine-internal options."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

from hopscope.backends.engine.chat_template import DEFAULT_TEMPLATE_OPTIONS, TemplateOptions
from hopscope.backends.generation import Completion, GenerationRequest


@dataclass(frozen=True)
class DecodeRequest:
    """One uninterrupted generation. A call to a reasoning model takes two: the reasoning, then the answer.

    Attributes:
        request: The prompt, constraint and sampling parameters.
        future: It receives the completion or the error.
        template_options: How the chat template renders the prompt.
        should_stop: Given the generated token ids, whether to stop before the end-of-sequence token.
        reserved_tokens: If not 0, `request.max_tokens` is lowered so that this many tokens of the context remain.
        is_continuation: Whether it follows a pass over the same prompt. It is then scheduled before new requests, while
            that prompt is still in the radix cache.
    """

    request: GenerationRequest
    future: Future[Completion]
    template_options: TemplateOptions = DEFAULT_TEMPLATE_OPTIONS
    should_stop: Callable[[list[int]], bool] | None = None
    reserved_tokens: int = 0
    is_continuation: bool = False


DecodeQueue = deque[DecodeRequest]
