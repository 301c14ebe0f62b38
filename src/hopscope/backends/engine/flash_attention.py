"""The CUDA attention backend, on torch's variable-length FlashAttention kernel. Nothing is padded or compiled.

The kernel's paged cache needs pages of 256 tokens, which is too coarse for the radix cache, so keys and values are
gathered. As in cascade attention, a prefix that adjacent spans share is gathered once and attended to in a separate
kernel call. The two outputs are merged by their log-sum-exp, which equals one call over the whole sequences.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.attention.varlen import AuxRequest, varlen_attn

from hopscope.backends.engine.attention_backend import AttentionBackend, AttentionSpan, count_common_slots
from hopscope.backends.engine.devices import copy_to_device
from hopscope.backends.engine.radix_cache import SlotIndices

_MIN_SHARED_PREFIX_LENGTH = 16  # a shorter prefix does not repay a kernel call
_UNLIMITED_WINDOW = -1


@dataclass
class SharedPrefixGroup:
    """Adjacent spans whose first `prefix_length` slots are equal."""

    spans: list[AttentionSpan]
    prefix_length: int


def create_flash_backend(
    spans: Sequence[AttentionSpan], window: int | None, query: torch.Tensor, kv_cache: torch.Tensor
) -> AttentionBackend:
    """Implement `AttentionBackendFactory` with FlashAttention.

    The spans are split until no kernel call gathers more keys than the pool has slots, so the gathered copy takes at
    most the memory of one more layer.
    """
    backend = FlashAttention(spans, window, query.device)
    if backend.max_gathered_keys <= kv_cache.shape[1] or len(spans) == 1:
        return backend
    middle = len(spans) // 2
    halves = (spans[:middle], spans[middle:])
    return _ChunkedAttention([create_flash_backend(half, window, query, kv_cache) for half in halves])


@dataclass
class _ChunkedAttention:
    chunks: list[AttentionBackend]

    def attend(self, query: torch.Tensor, kv_cache: torch.Tensor, scaling: float) -> torch.Tensor:
        return torch.cat([chunk.attend(query, kv_cache, scaling) for chunk in self.chunks])


class FlashAttention:
    """An `AttentionBackend` with a causal kernel call for suffixes and a non-causal one for shared prefixes."""

    def __init__(self, spans: Sequence[AttentionSpan], window: int | None, device: torch.device) -> None:
        self._query_range = slice(spans[0].query_start, spans[-1].query_start + spans[-1].query_length)
        suffix_rows = []
        prefix_rows = []
        # Both calls receive every query. An infinite bias in the merge discards the output that a query doesn't need.
        prefix_biases: list[float] = []
        for group in group_by_shared_prefix(spans, window):
            for span in group.spans:
                suffix_rows.append((span.query_length, _get_visible_slots(span, window)[group.prefix_length :]))
            first_span = group.spans[0]
            query_count = sum(span.query_length for span in group.spans)
            if first_span.is_bidirectional:
                prefix_rows.append((query_count, _get_visible_slots(first_span, window)))
                bias = np.inf
            else:
                prefix_rows.append((query_count, first_span.slots[: group.prefix_length or 1]))
                bias = 0.0 if group.prefix_length else -np.inf
            prefix_biases += [bias] * query_count
        left_window = window - 1 if window else _UNLIMITED_WINDOW
        self._suffix_call = _KernelCall(suffix_rows, (left_window, 0), device)
        self._prefix_call = None
        if max(prefix_biases) >= 0:
            self._prefix_call = _KernelCall(prefix_rows, (left_window, _UNLIMITED_WINDOW), device)
        self._prefix_biases = copy_to_device(np.array(prefix_biases, np.float32), device)
        self.max_gathered_keys = max(len(call.slots) for call in (self._suffix_call, self._prefix_call) if call)

    def attend(self, query: torch.Tensor, kv_cache: torch.Tensor, scaling: float) -> torch.Tensor:
        """Compute one layer's attention for this backend's spans, as `AttentionBackend.attend` specifies."""
        query = query[self._query_range].contiguous()
        suffix_output, suffix_lse = self._suffix_call.attend(query, kv_cache, scaling)
        if self._prefix_call is None:
            return suffix_output
        prefix_output, prefix_lse = self._prefix_call.attend(query, kv_cache, scaling)
        prefix_weight = (prefix_lse - suffix_lse + self._prefix_biases).sigmoid()
        return suffix_output.lerp_(prefix_output, prefix_weight.T[..., None].to(suffix_output.dtype))


class _KernelCall:
    """The arguments of one `varlen_attn` call. Each of `rows` is a query count and the slots that those attend to."""

    def __init__(self, rows: Sequence[tuple[int, SlotIndices]], window: tuple[int, int], device: torch.device) -> None:
        query_lengths = np.array([0, *(query_count for query_count, _ in rows)])
        key_lengths = np.array([0, *(len(slots) for _, slots in rows)])
        self.slots = copy_to_device(np.concatenate([slots for _, slots in rows]), device)
        self._query_offsets = copy_to_device(query_lengths.cumsum(dtype=np.int32), device)
        self._key_offsets = copy_to_device(key_lengths.cumsum(dtype=np.int32), device)
        self._max_query_length = int(query_lengths.max())
        # If the window is limited on one side, the kernel replaces `_UNLIMITED_WINDOW` with the maximum key length,
        # which must therefore cover the queries too.
        self._max_key_length = max(int(key_lengths.max()), self._max_query_length)
        self._window = window

    def attend(self, query: torch.Tensor, kv_cache: torch.Tensor, scaling: float) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the output, and the log-sum-exp of the scores, of shape (heads, tokens)."""
        key, value = (half.index_select(0, self.slots) for half in kv_cache)
        output, log_sum_exp = varlen_attn(
            query,
            key,
            value,
            self._query_offsets,
            self._key_offsets,
            self._max_query_length,
            self._max_key_length,
            return_aux=AuxRequest(lse=True),
            scale=scaling,
            window_size=self._window,
            enable_gqa=True,  # this also keeps torch from selecting cuDNN, which compiles for each new shape
        )
        return output, log_sum_exp


def group_by_shared_prefix(spans: Sequence[AttentionSpan], window: int | None) -> list[SharedPrefixGroup]:
    """Partition spans into groups. A span joins the preceding group unless that would gather more slots in total.

    Args:
        spans: The spans of the packed batch, in order.
        window: The layer's sliding window, or None.

    Returns:
        The groups, in order.
    """
    groups: list[SharedPrefixGroup] = []
    for span in spans:
        if groups:
            group = groups[-1]
            first_span = group.spans[0]
            group_limit = group.prefix_length or _count_shareable_slots(first_span, window)
            limit = min(group_limit, _count_shareable_slots(span, window))
            prefix_length = count_common_slots(first_span.slots[:limit], span.slots)
            saves_slots = len(group.spans) * prefix_length >= (len(group.spans) - 1) * group.prefix_length
            if prefix_length >= _MIN_SHARED_PREFIX_LENGTH and saves_slots:
                group.spans.append(span)
                group.prefix_length = prefix_length
                continue
        groups.append(SharedPrefixGroup([span], 0))
    return groups


def _count_shareable_slots(span: AttentionSpan, window: int | None) -> int:
    exceeds_window = window and len(span.slots) > window  # then each query attends to a different part of the prefix
    return 0 if span.is_bidirectional or exceeds_window else len(span.slots) - span.query_length


def _get_visible_slots(span: AttentionSpan, window: int | None) -> SlotIndices:
    return span.slots[-(window + span.query_length - 1) :] if window else span.slots
