"""The attention function that the engine registers with transformers, which reads and writes the KV cache pool.

A forward pass packs the new tokens of all requests into one sequence without padding, so the model's other layers run
unchanged. Only attention knows the request boundaries: it stores each token's key and value in its slot, then attends
to the slots of that token's request.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import AttentionInterface, AttentionMaskInterface

from hopscope.backends.engine.attention_backend import AttentionBackend, AttentionBackendFactory, AttentionSpan
from hopscope.backends.engine.devices import copy_to_device
from hopscope.backends.engine.kv_cache import KVCachePool
from hopscope.backends.engine.padded_attention import MAX_UNFUSED_SCORES, compute_batched_attention

ATTENTION_IMPLEMENTATION = "hopscope"
_UNSUPPORTED_OPTIONS = ("softcap", "s_aux")
_VISION_HEADS_PER_CHUNK = 4


class UnsupportedModelError(Exception):
    """Continuous batching would not reproduce this model's outputs."""


class ForwardContext:
    """The attention state of one forward pass. Each layer calls `attend` once, in order.

    Args:
        kv_pool: The pool to read and write.
        spans: The spans of the packed batch, in order.
        create_backend: The factory of the attention backend.
    """

    def __init__(
        self, kv_pool: KVCachePool, spans: Sequence[AttentionSpan], create_backend: AttentionBackendFactory
    ) -> None:
        self._kv_pool = kv_pool
        self._spans = spans
        self._create_backend = create_backend
        self._layer_index = 0
        self._slot_mappings: dict[torch.device, torch.Tensor] = {}
        self._backends: dict[tuple[torch.device, int | None], AttentionBackend] = {}

    def attend(self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scaling: float) -> torch.Tensor:
        """Cache the next layer's keys and values, and compute its attention.

        Args:
            query: Shape (1, heads, tokens, head size).
            key: Shape (1, KV heads, tokens, head size).
            value: The shape of `key`.
            scaling: The factor on the attention scores.

        Returns:
            The output, of shape (1, tokens, heads, head size).
        """
        device = query.device
        window = self._kv_pool.sliding_windows[self._layer_index]
        if device not in self._slot_mappings:
            new_slots = np.concatenate([span.slots[-span.query_length :] for span in self._spans])
            self._slot_mappings[device] = copy_to_device(new_slots, device)
        kv_cache = self._kv_pool.write(self._layer_index, self._slot_mappings[device], key, value)
        self._layer_index += 1
        query = query[0].transpose(0, 1)
        if (device, window) not in self._backends:
            self._backends[device, window] = self._create_backend(self._spans, window, query, kv_cache)
        return self._backends[device, window].attend(query, kv_cache, scaling)[None]


def _compute_attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    scaling: float | None = None,
    forward_context: ForwardContext | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """Implement transformers' attention interface. Calls without a `forward_context` behave as under `sdpa`."""
    if scaling is None:
        scaling = query.shape[-1] ** -0.5
    if forward_context is not None:
        for name in _UNSUPPORTED_OPTIONS:
            if options.get(name) is not None:
                raise UnsupportedModelError(f"its attention uses {name}")
        return forward_context.attend(query, key, value, scaling), None
    is_causal = options.get("is_causal", getattr(module, "is_causal", True))
    is_vision_encoder = is_causal is False and attention_mask is None and query.shape == key.shape
    # The fused kernel is faster in float32, and its memory is linear in the thousands of patches of a whole page.
    is_small = _VISION_HEADS_PER_CHUNK * query.shape[2] ** 2 <= MAX_UNFUSED_SCORES
    if is_vision_encoder and is_small and query.is_cpu and query.dtype != torch.float32:
        heads = (part.flatten(0, 1)[:, None].split(_VISION_HEADS_PER_CHUNK) for part in (query, key, value))
        output = torch.cat([compute_batched_attention(q, k, v, None, scaling) for q, k, v in zip(*heads, strict=True)])
        return output.view(query.shape).transpose(1, 2).contiguous(), None
    return AttentionInterface()["sdpa"](module, query, key, value, attention_mask, scaling=scaling, **options)


AttentionInterface.register(ATTENTION_IMPLEMENTATION, _compute_attention)
AttentionMaskInterface.register(ATTENTION_IMPLEMENTATION, AttentionMaskInterface()["sdpa"])
