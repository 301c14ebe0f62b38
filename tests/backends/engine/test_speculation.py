"""Speculative decoding saves forward passes, and changes no token."""

from unittest.mock import Mock

import pytest
from engines import build_request, create_engine, generate_token_ids

from hopscope.backends.engine import continuous_batching
from hopscope.backends.engine.speculation import propose_tokens

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("tokens", "max_count", "expected"),
    [
        ([1, 2, 3], 9, []),
        ([1, 2, 3, 4, 1], 9, [2, 3]),
        ([1, 2, 3, 4, 1], 1, [2]),
        ([1, 2, 3, 9, 2, 4, 1, 2], 9, [3, 9, 2, 4]),
        ([1, 2, 1, 2, 1], 9, [2, 1, 2, 1, 2, 1]),
        ([1, 2, ("image", 0), 1], 9, [2]),
    ],
    ids=["no match", "short match", "limit", "longest match", "loop", "image"],
)
def test_draft_continues_the_longest_match(tokens, max_count, expected):
    assert propose_tokens(tokens, max_count) == expected


@pytest.mark.parametrize("options", [{}, {"temperature": 1.0, "seed": 1}], ids=["greedy", "sampled"])
def test_drafts_save_passes_and_change_no_token(options, tiny_llava, images, monkeypatch):
    requests = [build_request(images[0], "Count.", regex="([12]\\.\\.\\.[34] ){20}", max_tokens=200, **options)]
    token_ids = []
    pass_counts = []
    for speculation_budget in (0, 24):
        monkeypatch.setattr(continuous_batching, "_CPU_SPECULATION_BUDGET", speculation_budget)
        engine = create_engine(tiny_llava)
        engine.decoder.is_device_asynchronous = False
        runner = engine.decoder.model_runner
        runner.run_batch = Mock(wraps=runner.run_batch)
        token_ids.append(generate_token_ids(engine, requests))
        pass_counts.append(runner.run_batch.call_count)
    assert token_ids[1] == token_ids[0]
    assert pass_counts[1] < 0.8 * pass_counts[0]
