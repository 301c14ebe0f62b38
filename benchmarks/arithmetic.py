"""The arithmetic limit: the time of a workload's necessary matrix products at this machine's peak rate.

Each distinct prefix and each tile of a distinct image counts once, whatever an engine computed. The LM head is omitted.
"""

import math
import time
from collections import Counter

import torch

from hopscope.backends.engine.prepacked_linear import PrepackedLinear
from hopscope.backends.engine.radix_cache import RadixCache

MAX_TOKEN_COUNT = 10_000_000


class ArithmeticCounter:
    """Counts the operations of calls to one SmolVLM decoder. What an earlier call needed is not counted again."""

    def __init__(self, decoder):
        self._prompt_encoder = decoder.model_runner.prompt_encoder
        self._tokens_per_tile = decoder.processor.hf_processor.image_seq_len
        self._prefixes = RadixCache(MAX_TOKEN_COUNT)
        self._seen_images = set()
        text_config = decoder.model.config.text_config
        self._token_flops = count_linear_flops(decoder.model.get_decoder())
        self._key_flops = count_attention_flops(text_config)
        vision_config = decoder.model.config.vision_config
        patch_count = (vision_config.image_size // vision_config.patch_size) ** 2
        patch_flops = count_linear_flops(decoder.model.get_encoder(modality="image"))
        self._tile_flops = patch_count * (patch_flops + patch_count * count_attention_flops(vision_config))

    def count_calls(self, calls):
        """Return the new `tokens`, `tiles` and `flops` of recorded calls."""
        counts = Counter()
        for request, completion in calls:
            images = self._prompt_encoder.image_encoder.build_image_inputs(request.images)
            prompt = self._prompt_encoder.encode_prompt(self._prompt_encoder.tokenize(request), images)
            for key in prompt.images.keys() - self._seen_images:
                counts["tiles"] += len(prompt.images[key].embeddings) // self._tokens_per_tile
                self._seen_images.add(key)
            tokens = [*prompt.tokens, *(token.id for token in completion.tokens[:-1])]
            handle = self._prefixes.create_handle()
            self._prefixes.match_prefix(handle, tokens)
            positions = range(len(handle.slots), len(tokens))
            if positions:
                self._prefixes.insert(handle, tokens[positions.start :])
            counts["tokens"] += len(positions)
            counts["flops"] += len(positions) * self._token_flops + sum(positions) * self._key_flops
        counts["flops"] += counts["tiles"] * self._tile_flops
        return counts


def count_linear_flops(module):
    layers = [layer for layer in module.modules() if isinstance(layer, PrepackedLinear | torch.nn.Linear)]
    return sum(2 * layer.in_features * layer.out_features for layer in layers)


def count_attention_flops(config):
    """Return the operations for one query and one key, in all layers."""
    return 4 * config.hidden_size * config.num_hidden_layers


def measure_peak_flops():
    """Return the best rate of a large float32 matrix product, in operations a second."""
    layer = PrepackedLinear(torch.nn.Linear(1024, 4096, bias=False))
    inputs = torch.randn(1024, 1024)
    best_seconds = math.inf
    for _ in range(30):
        start_time = time.perf_counter()
        layer(inputs)
        best_seconds = min(best_seconds, time.perf_counter() - start_time)
    return len(inputs) * count_linear_flops(layer) / best_seconds
