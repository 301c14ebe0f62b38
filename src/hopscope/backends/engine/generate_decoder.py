"""The fallback decoding loop: static, left-padded batches through transformers' `generate`."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import torch

from hopscope.backends.concurrency import StoppedError
from hopscope.backends.engine.decoder import Decoder
from hopscope.backends.engine.devices import copy_to_device, is_out_of_memory, strip_oom_traceback
from hopscope.backends.engine.input_batcher import InputBatcher, ModelInputs
from hopscope.backends.engine.prompt_processor import PromptProcessor
from hopscope.backends.engine.sampler import sample_from_logits
from hopscope.backends.engine.sequence import SequenceState

_MAX_CLOSING_TOKENS = 1024  # for completing a regex after `max_tokens`
# Activation memory grows with a batch's prompt tokens, and outside CUDA running out of it can't be caught.
_MAX_HOST_BATCH_TOKENS = 16384

_Batch = dict[SequenceState, ModelInputs]


class GenerateDecoder(Decoder):
    """Serves any model that has `generate`, with the same constraints and sampling as continuous batching.

    Args:
        model: A transformers model.
        processor: Its prompt processor.
        batcher: It builds the model's inputs.
        batch_size: The maximum number of requests per `generate` call. It is halved on an out-of-memory error.
    """

    batch_wait_seconds = 0.02

    def __init__(self, model: Any, processor: PromptProcessor, batcher: InputBatcher, batch_size: int) -> None:
        super().__init__(model, processor)
        self._batcher = batcher
        self._batch_size = batch_size
        pad_token_id = processor.tokenizer.pad_token_id
        self._pad_token_id = self._eos_token_ids[0] if pad_token_id is None else pad_token_id
        # LongRoPE rescales the positions of a whole batch once its longest prompt exceeds this length.
        rope_parameters = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
        self._rope_threshold = rope_parameters.get("original_max_position_embeddings", 0)

    def _run_step(self) -> None:
        for batch in self._take_batches():
            error: Exception = RuntimeError("generate stopped before the completion satisfied its regex")
            try:
                self._generate_batch(list(batch), list(batch.values()))
            except Exception as raised:
                error = strip_oom_traceback(raised)
            if is_out_of_memory(error) and len(batch) > 1:
                self._batch_size = len(batch) // 2
                self._queue.extendleft(sequence.decode_request for sequence in reversed(batch))
                continue
            for sequence in batch:
                sequence.fail(error)  # no effect on a finished sequence
                sequence.resolve_future()

    def _take_batches(self) -> list[_Batch]:
        """Take requests from the queue, and group those whose inputs can be stacked."""
        batches: dict[Hashable, _Batch] = defaultdict(dict)
        token_count = 0
        for _ in range(min(self._batch_size, len(self._queue))):
            decode_request = self._queue.popleft()
            if decode_request.request.is_stopped:
                decode_request.future.set_exception(StoppedError())
                continue
            try:
                sequence = self._create_sequence(decode_request)
                inputs = self._batcher.build_inputs(decode_request.request, decode_request.template_options)
            except Exception as error:
                decode_request.future.set_exception(error)
                continue
            sequence.set_prompt_length(len(inputs), self._context_length)
            batches[inputs.batch_key, len(inputs) > self._rope_threshold][sequence] = inputs
            token_count += len(inputs)
            if token_count >= _MAX_HOST_BATCH_TOKENS and self.model.device.type != "cuda":
                break
        return list(batches.values())

    def _generate_batch(self, sequences: list[SequenceState], inputs: list[ModelInputs]) -> None:
        def select_tokens(_input_ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            """Sample with the engine's sampler, and return one-hot scores that make greedy search take those tokens."""
            rows = [row for row, state in enumerate(sequences) if not (state.is_finished or state.pending_token_ids)]
            if rows:
                sample_from_logits([sequences[row] for row in rows], logits[rows]).append_to_sequences()
            token_ids = [
                self._eos_token_ids[0] if sequence.is_finished else sequence.pending_token_ids.popleft()
                for sequence in sequences
            ]
            return torch.zeros_like(logits).scatter_(1, copy_to_device(token_ids, logits.device)[:, None], 1)

        def get_finished_flags(input_ids: torch.Tensor, *_args: Any, **_options: Any) -> torch.Tensor:
            return torch.tensor([sequence.is_finished for sequence in sequences], device=input_ids.device)

        # `generate` counts forced tokens too. Literal text in a regex forces at most one token per byte.
        max_new_tokens = max(state.max_tokens + len((state.request.regex or "").encode()) for state in sequences)
        self._batcher.generate(
            inputs,
            max_new_tokens=max_new_tokens + _MAX_CLOSING_TOKENS,
            do_sample=False,
            num_beams=1,
            repetition_penalty=1.0,
            pad_token_id=self._pad_token_id,
            logits_processor=[select_tokens],
            stopping_criteria=[get_finished_flags],
        )
