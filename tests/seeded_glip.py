"""Random GLIP weights and inputs that are seeded by their names, so that two implementations can use the same ones."""

import math
import zlib

import numpy as np
import torch


def build_seeded_noise(name, shape):
    """Build uniform noise with variance 1. NumPy keeps PCG64's raw stream stable across releases."""
    element_count = math.prod(shape)
    raw_words = np.random.PCG64(zlib.crc32(name.encode())).random_raw(math.ceil(element_count / 4))
    integers = raw_words.view(np.int16)[:element_count]
    return torch.from_numpy(integers.astype(np.float32)).view(shape) * (3**0.5 / 2**15)


def build_seeded_weight(name, shape):
    """Build a weight, scaled so that every layer affects the output and deformable offsets are about one pixel."""
    noise = build_seeded_noise(name, shape)
    if len(shape) == 1:
        is_multiplier = name.endswith((".weight", ".scale")) or "gamma" in name
        return 0.1 * noise + (1 if is_multiplier else 0)
    is_lookup_table = "embeddings" in name or "bias_table" in name
    return noise if is_lookup_table else noise * np.prod(shape[1:]) ** -0.5
