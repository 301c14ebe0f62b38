"""The base class of the two decoding loops, continuous batching and transformers' `generate`."""

from abc import ABC, abstractmethod
from collections import deque
from concurrent.futures import Future
from functools import partial
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from hopscope.backends.engine.decode_request import DecodeQueue
from hopscope.backends.engine.prompt_processor import PromptProcessor
from hopscope.backends.engine.reasoning import ReasoningController
from hopscope.backends.engine.sequence import SequenceState
from hopscope.backends.engine.token_masks import TokenMasker
from hopscope.backends.generation import Completion, GenerationRequest

# Every SDPA kernel but cuDNN's, which is the default on recent GPUs and compiles for each new shape.
_SDPA_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH, SDPBackend.OVERRIDEABLE]


class Decoder(ABC):
    """Takes requests and resolves their futures. An invalid request fails alone: no method raises for it.

    Args:
        model: A transformers model with a language modeling head.
        processor: Its prompt processor.
    """

    def __init__(self, model: Any, processor: PromptProcessor) -> None:
        self.model = model
        self.processor = processor
        eos_token_ids = model.generation_config.eos_token_id
        if eos_token_ids is None:
            eos_token_ids = processor.tokenizer.eos_token_id
        self._eos_token_ids = eos_token_ids if isinstance(eos_token_ids, list) else [eos_token_ids]
        text_config = model.config.get_text_config()
        self._context_length: int | None = getattr(text_config, "max_position_embeddings", None)
        masker = TokenMasker(processor.tokenizer, text_config.vocab_size, self._eos_token_ids, model.device)
        self._create_sequence = partial(SequenceState, masker=masker, tokenizer=processor.tokenizer)
        self._queue: DecodeQueue = deque()
        self._reasoning_controller = ReasoningController(processor, self._eos_token_ids, self._queue)

    @property
    def has_unfinished_requests(self) -> bool:
        return bool(self._queue)

    @property
    @abstractmethod
    def batch_wait_seconds(self) -> float:
        """How long the engine thread waits for another request before the next step."""

    def add_request(self, request: GenerationRequest, future: Future[Completion]) -> None:
        """Queue `request`. A later `step` passes its completion or error to `future`."""
        self._reasoning_controller.submit_request(request, future)

    def step(self) -> None:
        """Run one iteration of the decoding loop."""
        with torch.inference_mode(), sdpa_kernel(_SDPA_KERNELS):
            self._run_step()

    @abstractmethod
    def _run_step(self) -> None: ...
