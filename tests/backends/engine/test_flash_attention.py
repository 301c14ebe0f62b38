"""The FlashAttention backend on a CPU, with a reference implementation in place of the CUDA kernel."""

import numpy as np
import pytest
import torch
from attention_spans import generate_spans
from engines import (
    QUESTIONS,
    build_request,
    create_engine,
    generate_reference_ids,
    generate_token_ids,
    resolve_checkpoint,
)
from hypothesis import given
from hypothesis import strategies as st
from tiny_models import save_tiny_model

from hopscope.backends.engine import flash_attention, model_loader
from hopscope.backends.engine.attention_backend import AttentionSpan
from hopscope.backends.engine.flash_attention import create_flash_backend, group_by_shared_prefix
from hopscope.backends.engine.padded_attention import PaddedAttention


def compute_reference_attention(
    query, key, value, query_offsets, key_offsets, max_query_length, max_key_length, *, scale, window_size, **_
):
    """Follow FlashAttention's documentation: a row's last query is aligned with its last key."""
    assert query_offsets.dtype == torch.int32
    assert key_offsets.dtype == torch.int32
    assert max_query_length == query_offsets.diff().max()
    assert max_key_length >= key_offsets.diff().max()
    unlimited = 10**6 if max(window_size) < 0 else max_key_length
    left_window, right_window = (unlimited if size < 0 else size for size in window_size)
    group_size = query.shape[1] // key.shape[1]
    query_rows = query.split(query_offsets.diff().tolist())
    key_rows = key.repeat_interleave(group_size, 1).split(key_offsets.diff().tolist())
    value_rows = value.repeat_interleave(group_size, 1).split(key_offsets.diff().tolist())
    outputs = []
    log_sum_exps = []
    for queries, keys, values in zip(query_rows, key_rows, value_rows, strict=True):
        distance = torch.arange(len(keys)) - torch.arange(len(keys) - len(queries), len(keys))[:, None]
        scores = torch.einsum("qhd,khd->hqk", queries, keys) * scale
        scores = scores.masked_fill((distance < -left_window) | (distance > right_window), -torch.inf)
        outputs.append(torch.einsum("hqk,khd->qhd", scores.softmax(-1), values))
        log_sum_exps.append(scores.logsumexp(-1))
    return torch.cat(outputs), torch.cat(log_sum_exps, 1)


def assert_matches_padded_attention(spans, window, slot_count):
    rng = torch.Generator().manual_seed(0)
    query = torch.randn(sum(span.query_length for span in spans), 4, 8, generator=rng)
    kv_cache = torch.randn(2, slot_count, 2, 8, generator=rng)
    expected = PaddedAttention(spans, window, query, kv_cache).attend(query, kv_cache, 0.3)
    actual = create_flash_backend(spans, window, query, kv_cache).attend(query, kv_cache, 0.3)
    torch.testing.assert_close(actual, expected)


@pytest.fixture(scope="module", autouse=True)
def reference_kernel():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(flash_attention, "varlen_attn", compute_reference_attention)
        yield


@given(st.randoms(use_true_random=False), st.sampled_from([None, 5, 50]))
def test_random_spans_match_padded_attention(rng, window):
    spans, slot_count = generate_spans(rng)
    assert_matches_padded_attention(spans, window, slot_count)


def test_group_with_more_queries_than_the_window_attends_to_its_prefix():
    spans = [AttentionSpan(np.r_[:20, 20 + 10 * row : 30 + 10 * row], 10 * row, 10) for row in range(8)]
    assert_matches_padded_attention(spans, window=32, slot_count=100)


def test_spans_are_grouped_by_their_longest_shared_prefix():
    demo_slots = np.arange(2000)
    image_slots = [np.arange(2000, 2500), np.arange(2500, 3000)]
    spans = [AttentionSpan(np.r_[demo_slots, image_slots[row // 30], 3000 + row], row, 1) for row in range(60)]
    groups = group_by_shared_prefix(spans, None)
    assert [len(group.spans) for group in groups] == [30, 30]
    assert [group.prefix_length for group in groups] == [2500, 2500]


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["qwen3_vl", "gemma3"])
def test_model_on_the_gpu_code_path_matches_generate(architecture, tmp_path, images, monkeypatch):
    monkeypatch.setattr(model_loader, "select_attention_backend", model_loader.load_flash_backend)
    checkpoint = resolve_checkpoint(save_tiny_model(architecture, tmp_path), device="cpu")
    requests = [build_request(image, question) for image in images[:2] for question in QUESTIONS]
    engine = create_engine(checkpoint, step_tokens=50)
    engine.decoder.is_device_asynchronous = True
    assert engine.decoder.model_runner.create_attention_backend is create_flash_backend
    assert generate_token_ids(engine, requests) == generate_reference_ids(checkpoint, requests)


@pytest.mark.slow
@pytest.mark.parametrize("overrides", [{"window_size": (-1, -1)}, {"scale": None}], ids=["wrong result", "exception"])
def test_faulty_kernel_falls_back_to_padded_attention(overrides, tmp_path, monkeypatch, caplog):
    def run_faulty_kernel(*arguments, **options):
        return compute_reference_attention(*arguments, **options | overrides)

    monkeypatch.setattr(flash_attention, "varlen_attn", run_faulty_kernel)
    model, _ = model_loader.load_model(resolve_checkpoint(save_tiny_model("qwen3", tmp_path), device="cpu"))
    assert model_loader.load_flash_backend(model) is PaddedAttention
    assert "without FlashAttention" in caplog.text
