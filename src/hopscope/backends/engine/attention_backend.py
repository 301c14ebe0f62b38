"""The interface of an attention backend, and the per-request metadata that it receives for a forward pass."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch

from hopscope.backends.engine.radix_cache import SlotIndices


class AttentionSpan(NamedTuple):
    """Consecutive query tokens of one request within the packed batch.

    Attributes:
        slots: The KV cache slots of the request's tokens, up to the span's last. The final `query_length` are written
            in this forward pass.
        query_start: The index of the span's first token in the packed batch.
        query_length: The number of tokens in the span.
        is_bidirectional: Whether each token attends to all `slots`, as image tokens do in Gemma 3. Otherwise attention
            is causal.
    """

    slots: SlotIndices
    query_start: int
    query_length: int
    is_bidirectional: bool = False


class AttentionBackend(Protocol):
    """The indices and masks of one forward pass, shared by all layers with the same device and sliding window."""

    def attend(self, query: torch.Tensor, kv_cache: torch.Tensor, scaling: float) -> torch.Tensor:
        """Compute one layer's attention.

        Args:
            query: Shape (tokens, heads, head size).
            kv_cache: The layer's keys and values, of shape (2, slots, KV heads, head size).
            scaling: The factor on the attention scores.

        Returns:
            The output, in the shape of `query`.
        """


# The arguments are the spans, the layer's sliding window or None, and its `query` and `kv_cache`.
AttentionBackendFactory = Callable[[Sequence[AttentionSpan], int | None, torch.Tensor, torch.Tensor], AttentionBackend]


def count_common_slots(first: SlotIndices, second: SlotIndices) -> int:
    """Return the length of the common prefix. Once two sequences diverge, they share no later slot."""
    length = min(len(first), len(second))
    return int(np.count_nonzero(first[:length] == second[:length]))
