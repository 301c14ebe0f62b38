"""The default attention backend: masked attention over groups of spans, padded to a common shape.

Spans with a shared prefix form a group, which gathers each of its keys once. A mask then limits each query to the keys
of its own request, as in tree attention. It is the fastest backend on a CPU, and runs on any device.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import scaled_dot_product_attention

from hopscope.backends.engine.attention_backend import AttentionSpan, count_common_slots
from hopscope.backends.engine.devices import copy_to_device

# Above this many attention scores, a CPU uses torch's fused kernel in any dtype, since it never materializes them.
MAX_UNFUSED_SCORES = 2**24
_KEY_LENGTH_MULTIPLE = 16  # whole vector registers, and few distinct shapes for oneDNN to compile
_GATHER_COST_IN_QUERIES = 16  # gathering a key takes about as long as this many queries take to attend to it
_MAX_MERGE_COST_FRACTION = 0.5  # of a span's cost alone. At 1, groups would grow until they save nothing
_BUCKETS_PER_DOUBLING = 1.5
# On a CPU, a batch's gathered keys and values, and its scores, should stay in the processor's cache.
_MAX_CPU_GATHER_BYTES = 5 * 2**20
_MAX_CPU_BATCH_SCORES = 2**22


@dataclass
class _SpanGroup:
    """Spans in the order of their slots. Each shares its first `shared_counts[index]` slots with the preceding one."""

    spans: list[AttentionSpan] = field(default_factory=list)
    shared_counts: list[int] = field(default_factory=list)
    key_count: int = 0
    query_count: int = 0

    def add_span(self, span: AttentionSpan, shared_count: int) -> None:
        self.spans.append(span)
        self.shared_counts.append(shared_count)
        self.key_count += len(span.slots) - shared_count
        self.query_count += span.query_length

    def should_merge(self, span: AttentionSpan, shared_count: int) -> bool:
        key_count = self.key_count + len(span.slots) - shared_count
        merged_cost = _estimate_cost(key_count, self.query_count + span.query_length)
        added_cost = merged_cost - _estimate_cost(self.key_count, self.query_count)
        return added_cost <= _MAX_MERGE_COST_FRACTION * _estimate_cost(len(span.slots), span.query_length)


class PaddedAttention:
    """An `AttentionBackend` that buckets groups by query count and key count, and runs each bucket as batches."""

    def __init__(
        self, spans: Sequence[AttentionSpan], window: int | None, query: torch.Tensor, kv_cache: torch.Tensor
    ) -> None:
        buckets = defaultdict(list)
        for group in sorted(_group_spans(spans), key=lambda group: group.key_count):
            counts = (group.query_count, group.key_count)
            buckets[tuple(round(_BUCKETS_PER_DOUBLING * math.log2(count)) for count in counts)].append(group)
        self._batches: list[_PaddedBatch] = []
        for bucket in buckets.values():
            batch_size = _compute_batch_size(bucket, query, kv_cache)
            for start in range(0, len(bucket), batch_size):
                self._batches.append(_PaddedBatch(bucket[start : start + batch_size], window, query, kv_cache))
        query_indices = torch.cat([batch.query_indices for batch in self._batches])
        self._output_indices = query_indices.new_empty(query.shape[0] * query.shape[1])
        self._output_indices[query_indices] = torch.arange(len(query_indices), device=query_indices.device)

    def attend(self, query: torch.Tensor, kv_cache: torch.Tensor, scaling: float) -> torch.Tensor:
        """Compute one layer's attention, as `AttentionBackend.attend` specifies."""
        query_rows = query.reshape(-1, query.shape[-1])
        padded_output = torch.cat([batch.attend(query_rows, kv_cache, scaling) for batch in self._batches])
        return padded_output.index_select(0, self._output_indices).view(query.shape)


class _PaddedBatch:
    """Groups of similar shape, sorted by key count. Padding repeats a group's last query and last key.

    The query heads of one KV head are stacked as the rows of one head, which makes the matrix products larger. That
    repeats the mask, so a long prompt on a CPU keeps its heads apart.
    """

    def __init__(
        self, groups: Sequence[_SpanGroup], window: int | None, query: torch.Tensor, kv_cache: torch.Tensor
    ) -> None:
        query_length = max(group.query_count for group in groups)
        key_length = math.ceil(groups[-1].key_count / _KEY_LENGTH_MULTIPLE) * _KEY_LENGTH_MULTIPLE
        token_indices = np.empty((len(groups), query_length), np.int64)
        slots = np.empty((len(groups), key_length), np.int64)
        is_masked = np.ones((len(groups), query_length, key_length), np.bool_)
        for row, group in enumerate(groups):
            _fill_batch_entry(group, window, token_indices[row], slots[row], is_masked[row])
        head_count = query.shape[1]
        query_indices = token_indices[:, None, :] * head_count + np.arange(head_count)[:, None]
        self.query_indices = copy_to_device(query_indices, query.device).flatten()
        self._slots = copy_to_device(slots, query.device).flatten()
        mask = query.new_zeros(is_masked.shape).masked_fill_(copy_to_device(is_masked, query.device), -torch.inf)
        self._mask = mask[:, None]
        if not (query.is_cpu and head_count * mask.numel() > MAX_UNFUSED_SCORES):
            self._mask = self._mask.repeat(1, 1, head_count // kv_cache.shape[2], 1)

    def attend(self, query_rows: torch.Tensor, kv_cache: torch.Tensor, scaling: float) -> torch.Tensor:
        batch_size, _, row_count, key_length = self._mask.shape
        head_size = query_rows.shape[-1]
        query = query_rows.index_select(0, self.query_indices).view(batch_size, -1, row_count, head_size)
        key, value = (
            half.index_select(0, self._slots).view(batch_size, key_length, -1, head_size).transpose(1, 2)
            for half in kv_cache
        )
        return compute_batched_attention(query, key, value, self._mask, scaling).reshape(-1, head_size)


def compute_batched_attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor | None, scaling: float
) -> torch.Tensor:
    """Compute scaled dot-product attention with the fastest kernel for the device and dtype.

    Args:
        query: Shape (batch, heads, queries, head size).
        key: Shape (batch, KV heads, keys, head size).
        value: The shape of `key`.
        mask: An additive mask of shape (batch, 1, queries, keys), or None.
        scaling: The factor on the attention scores.

    Returns:
        The output, in the shape of `query`.
    """
    has_shared_heads = query.shape[1] != key.shape[1]
    is_large = query.shape[:-1].numel() * key.shape[2] > MAX_UNFUSED_SCORES
    if not query.is_cpu or query.dtype == torch.float32 or has_shared_heads or is_large:
        return scaled_dot_product_attention(query, key, value, mask, scale=scaling, enable_gqa=has_shared_heads)
    # On CPUs, plain matrix products reach oneDNN's bfloat16 kernels, and are twice as fast as the fused kernel.
    scores = (query * scaling) @ key.mT
    if mask is not None:
        scores += mask
    return scores.softmax(-1) @ value


def _estimate_cost(key_count: int, query_count: int) -> int:
    return key_count * (_GATHER_COST_IN_QUERIES + query_count)


def _group_spans(spans: Sequence[AttentionSpan]) -> list[_SpanGroup]:
    groups: list[_SpanGroup] = []
    for span in sorted(spans, key=lambda span: span.slots.tobytes()):
        shared_count = count_common_slots(groups[-1].spans[-1].slots, span.slots) if groups else 0
        if not (shared_count and groups[-1].should_merge(span, shared_count)):
            groups.append(_SpanGroup())
            shared_count = 0
        groups[-1].add_span(span, shared_count)
    return groups


def _compute_batch_size(bucket: Sequence[_SpanGroup], query: torch.Tensor, kv_cache: torch.Tensor) -> int:
    """Return the number of groups per batch, for a `bucket` sorted by key count."""
    max_key_count = kv_cache.shape[1]
    if query.is_cpu:
        max_key_count = min(
            _MAX_CPU_GATHER_BYTES // kv_cache[:, 0].nbytes,
            _MAX_CPU_BATCH_SCORES // bucket[0].query_count // query.shape[1],
        )
    return max(1, max_key_count // bucket[-1].key_count)


def _fill_batch_entry(
    group: _SpanGroup,
    window: int | None,
    token_indices: NDArray[np.int64],
    slots: NDArray[np.int64],
    is_masked: NDArray[np.bool_],
) -> None:
    """Write each query's index in the packed batch, each key's slot, and which keys each query must not attend to."""
    row = 0
    key_count = 0
    columns = np.empty(0, np.int64)  # of the current span's slots, in `slots`
    for span, shared_count in zip(group.spans, group.shared_counts, strict=True):
        new_columns = np.arange(key_count, key_count + len(span.slots) - shared_count)
        slots[new_columns] = span.slots[shared_count:]
        columns = np.concatenate([columns[:shared_count], new_columns])
        rows = slice(row, row + span.query_length)
        token_indices[rows] = range(span.query_start, span.query_start + span.query_length)
        is_masked[rows, columns] = _build_span_mask(span, window)
        row = rows.stop
        key_count += len(new_columns)
    slots[key_count:] = slots[key_count - 1]
    token_indices[row:] = token_indices[row - 1]
    is_masked[row:] = is_masked[row - 1]


def _build_span_mask(span: AttentionSpan, window: int | None) -> NDArray[np.bool_]:
    """Return, for each query of `span` and each of its slots, whether the query must not attend to the slot."""
    key_positions = np.arange(len(span.slots))
    query_positions = key_positions[-span.query_length :, None]
    is_masked = (key_positions > query_positions) & (not span.is_bidirectional)
    if window:
        is_masked |= key_positions <= query_positions - window
    return is_masked
