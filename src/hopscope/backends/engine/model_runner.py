"""Run one forward pass of the language model over a packed batch of tokens from many requests."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import torch

from hopscope.backends.engine.attention import ForwardContext
from hopscope.backends.engine.attention_backend import AttentionBackendFactory, AttentionSpan
from hopscope.backends.engine.devices import copy_to_device
from hopscope.backends.engine.image_encoder import EncodedImage
from hopscope.backends.engine.kv_cache import KVCachePool
from hopscope.backends.engine.padded_attention import PaddedAttention
from hopscope.backends.engine.prompt_encoder import EncodedPrompt, PromptEncoder, is_image_token
from hopscope.backends.engine.radix_cache import SlotIndices


@dataclass
class ForwardBatch:
    """The tokens of one forward pass, packed without padding.

    Attributes:
        has_bidirectional_images: Whether the tokens of an image all attend to each other. An image must then be added
            in one piece.
        images: The images that `tokens` refer to, by key.
    """

    has_bidirectional_images: bool
    spans: list[AttentionSpan] = field(default_factory=list)
    tokens: list[Hashable] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    images: dict[str, EncodedImage] = field(default_factory=dict)

    def add_tokens(self, prompt: EncodedPrompt, slots: SlotIndices, token_count: int) -> None:
        """Append a chunk of one request.

        Args:
            prompt: The request's tokens.
            slots: The KV cache slots of its tokens, up to the chunk's last.
            token_count: The chunk's length.
        """
        chunk = slice(len(slots) - token_count, len(slots))
        tokens = prompt.tokens[chunk]
        runs = groupby(tokens, key=is_image_token) if self.has_bidirectional_images else [(False, tokens)]
        key_length = chunk.start
        for is_bidirectional, run in runs:
            query_start = len(self.tokens)
            self.tokens += run
            query_length = len(self.tokens) - query_start
            key_length += query_length
            self.spans.append(AttentionSpan(slots[:key_length], query_start, query_length, is_bidirectional))
        self.positions += prompt.positions[chunk]
        self.images |= prompt.images


@dataclass
class ModelRunner:
    """Executes forward batches on a model whose attention implementation is `ATTENTION_IMPLEMENTATION`."""

    model: Any
    prompt_encoder: PromptEncoder
    kv_pool: KVCachePool
    create_attention_backend: AttentionBackendFactory = PaddedAttention

    def run_batch(self, batch: ForwardBatch, output_indices: list[int]) -> torch.Tensor:
        """Run the language model's layers, which also writes the batch's keys and values to the pool.

        Args:
            batch: The packed tokens.
            output_indices: The indices in `batch.tokens` whose hidden states are needed.

        Returns:
            The last hidden states of those tokens, before the LM head.
        """
        inputs = self.prompt_encoder.build_model_inputs(batch.tokens, batch.positions, batch.images)
        language_model = self.model.get_decoder()
        placeholder_mask = inputs["inputs_embeds"].new_zeros(1, 1, 1, 1)  # given a 4D mask, transformers builds none
        context = ForwardContext(self.kv_pool, batch.spans, self.create_attention_backend)
        with _restrict_last_mlp(language_model, output_indices or [0]):
            output = language_model(**inputs, attention_mask=placeholder_mask, use_cache=False, forward_context=context)
        hidden_states = output.last_hidden_state[0]
        if not output_indices:
            return hidden_states[:0]
        return hidden_states[copy_to_device(output_indices, hidden_states.device)]


@contextmanager
def _restrict_last_mlp(language_model: Any, output_indices: list[int]) -> Iterator[None]:
    """Run the last layer's MLP only on `output_indices`. No other token reads its output."""
    mlp = getattr(getattr(language_model, "layers", [None])[-1], "mlp", None)
    if mlp is None or not type(mlp).__name__.endswith("MLP"):
        yield
        return
    original_forward = mlp.forward

    def forward(hidden_states: torch.Tensor) -> torch.Tensor:
        indices = copy_to_device(output_indices, hidden_states.device)
        output = original_forward(hidden_states[:, indices]).to(hidden_states)
        return torch.zeros_like(hidden_states).index_copy_(1, indices, output)

    mlp.forward = forward
    try:
        yield
    finally:
        mlp.forward = original_forward
