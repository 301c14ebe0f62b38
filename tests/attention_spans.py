"""Random batches for the tests of attention backends."""

import numpy as np

from hopscope.backends.engine.attention_backend import AttentionSpan


def generate_spans(rng):
    """Return spans whose slots form a random prefix tree, and the number of slots."""
    spans = []
    sequences = [np.arange(40)]
    slot_count = 40
    query_start = 0
    for _ in range(rng.randint(1, 9)):
        prefix = rng.choice(sequences)[: rng.choice([0, 20, 40, 45])]
        suffix_length = rng.randint(0 if len(prefix) else 1, 12)  # a fully cached prompt has no slot of its own
        sequences.append(np.r_[prefix, slot_count : slot_count + suffix_length])
        query_length = rng.randint(1, max(1, suffix_length))
        spans.append(AttentionSpan(sequences[-1], query_start, query_length, rng.random() < 0.15))
        slot_count += suffix_length
        query_start += query_length
    return spans, slot_count
