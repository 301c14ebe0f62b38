"""`PaddedAttention` equals attention over each query's own keys, however it groups and pads the spans."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from attention_spans import generate_spans
from hypothesis import given
from hypothesis import strategies as st

from hopscope.backends.engine import padded_attention
from hopscope.backends.engine.attention_backend import AttentionSpan
from hopscope.backends.engine.padded_attention import PaddedAttention

SCALING = 0.3


def compute_reference_attention(spans, window, query, kv_cache):
    outputs = []
    for span in spans:
        for offset in range(span.query_length):
            position = len(span.slots) - span.query_length + offset
            start = max(0, position - window + 1) if window else 0
            slots = span.slots[start : None if span.is_bidirectional else position + 1]
            key, value = kv_cache[:, slots].repeat_interleave(query.shape[1] // kv_cache.shape[2], 2)
            scores = torch.einsum("hd,khd->hk", query[span.query_start + offset], key) * SCALING
            outputs.append(torch.einsum("hk,khd->hd", scores.softmax(-1), value))
    return torch.stack(outputs)


@pytest.mark.parametrize("max_unfused_scores", [0, padded_attention.MAX_UNFUSED_SCORES], ids=["long", "short"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.05)])
@given(rng=st.randoms(use_true_random=False), window=st.sampled_from([None, 5, 50]))
def test_random_spans_match_the_reference(max_unfused_scores, dtype, tolerance, rng, window):
    spans, slot_count = generate_spans(rng)
    generator = torch.Generator().manual_seed(0)
    query = torch.randn(sum(span.query_length for span in spans), 6, 8, generator=generator).to(dtype)
    kv_cache = torch.full((2, slot_count + 1, 2, 8), torch.nan, dtype=dtype)  # an unwritten slot may hold anything
    written_slots = np.unique(np.concatenate([span.slots for span in spans]))
    kv_cache[:, written_slots] = torch.randn(2, len(written_slots), 2, 8, generator=generator).to(dtype)
    with patch.object(padded_attention, "MAX_UNFUSED_SCORES", max_unfused_scores):
        actual = PaddedAttention(spans, window, query, kv_cache).attend(query, kv_cache, SCALING)
    expected = compute_reference_attention(spans, window, query.double(), kv_cache.double())
    torch.testing.assert_close(actual.double(), expected, atol=tolerance, rtol=tolerance)


def test_shared_prefix_is_gathered_once_for_each_image(monkeypatch):
    key_shapes = []

    def record_key_shape(query, key, *_):
        key_shapes.append(key.shape)
        return query

    monkeypatch.setattr(padded_attention, "compute_batched_attention", record_key_shape)
    image_slots = [np.arange(1000), np.arange(1000, 2000)]
    spans = [AttentionSpan(np.r_[image_slots[row % 2], 2000 + row], row, 1) for row in range(40)]
    query = torch.zeros(40, 2, 8)
    kv_cache = torch.zeros(2, 2040, 1, 8)
    PaddedAttention(spans, None, query, kv_cache).attend(query, kv_cache, SCALING)
    assert key_shapes == [(2, 1, 1024, 8)]
