"""Load-time checks that an optimization reproduces a model's own outputs. No model is recognized by its name."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from hopscope.backends.engine.attention import UnsupportedModelError
from hopscope.backends.engine.attention_backend import AttentionBackendFactory, AttentionSpan
from hopscope.backends.engine.devices import move_to_model
from hopscope.backends.engine.input_batcher import InputBatcher
from hopscope.backends.engine.kv_cache import KVCachePool
from hopscope.backends.engine.model_runner import ForwardBatch, ModelRunner
from hopscope.backends.engine.padded_attention import PaddedAttention
from hopscope.backends.engine.prompt_encoder import EncodedPrompt, PromptEncoder, is_image_token
from hopscope.backends.engine.prompt_processor import PromptProcessor
from hopscope.backends.generation import GenerationRequest
from hopscope.data.image_loader import create_probe_image

_PROBE_QUESTION = "What color is this image?"
_MAX_ATTENTION_RELATIVE_ERROR = 0.05


class AttentionSpec(NamedTuple):
    """The properties of a model that continuous batching needs.

    Attributes:
        bytes_per_token: The memory of one KV cache slot, including the copy of one layer that attention gathers.
        sliding_windows: For each layer, its window, or None for full attention.
        has_bidirectional_images: Whether the tokens of an image all attend to each other.
    """

    bytes_per_token: int
    sliding_windows: list[int | None]
    has_bidirectional_images: bool


class _ForwardTrace(NamedTuple):
    language_model_inputs: dict[str, Any]
    hidden_states: torch.Tensor
    logits: torch.Tensor


def probe_continuous_batching(model: Any, processor: PromptProcessor, prompt_encoder: PromptEncoder) -> AttentionSpec:
    """Run one prompt through the model's own `forward` and through `ModelRunner`, and compare them.

    Args:
        model: A model whose attention implementation is `ATTENTION_IMPLEMENTATION`.
        processor: Its prompt processor.
        prompt_encoder: Its prompt encoder.

    Returns:
        The model's attention properties.

    Raises:
        UnsupportedModelError: If the two differ. An incompatible model may also raise any other error.
    """
    sliding_windows = _detect_sliding_windows(model)
    # Dynamic RoPE scaling is supported: it starts only beyond the context length, which no request exceeds.
    rope_parameters = str(getattr(model.config.get_text_config(), "rope_parameters", ""))
    _require_support("longrope" not in rope_parameters, "its RoPE scaling depends on the batch's length")

    request = _build_probe_request(processor)
    trace = _trace_forward(model, move_to_model(processor.build_tensors(request), model))
    images = prompt_encoder.image_encoder.build_image_inputs(request.images)
    prompt = prompt_encoder.encode_prompt(prompt_encoder.tokenize(request), images)
    masks = trace.language_model_inputs.pop("attention_mask", None)
    has_bidirectional_images = _detect_bidirectional_images(masks, prompt)
    engine_inputs = prompt_encoder.build_model_inputs(prompt.tokens, prompt.positions, prompt.images)
    _require_equal_inputs(trace.language_model_inputs, engine_inputs)
    raw_logits = model.get_output_embeddings()(trace.hidden_states).to(trace.logits)
    _require_support(torch.equal(raw_logits, trace.logits), "it scales or caps its logits")

    # Two forward passes reveal a layer that keeps its own state between tokens.
    token_count = len(prompt.tokens)
    kv_pool = KVCachePool(token_count, sliding_windows)
    runner = ModelRunner(model, prompt_encoder, kv_pool)
    prefix_batch = ForwardBatch(has_bidirectional_images)
    prefix_batch.add_tokens(prompt, np.arange(token_count - 2), token_count - 2)
    runner.run_batch(prefix_batch, [])
    suffix_batch = ForwardBatch(has_bidirectional_images)
    suffix_batch.add_tokens(prompt, np.arange(token_count), 2)
    hidden_states = runner.run_batch(suffix_batch, [0, 1])
    _require_support(kv_pool.is_allocated, "it bypasses the attention interface")
    _require_support(_is_close(trace.hidden_states[0, -2:], hidden_states), "a packed batch gives other hidden states")
    layer_bytes = [layer.nbytes // token_count for layer in kv_pool.layers.values()]
    return AttentionSpec(sum(layer_bytes) + max(layer_bytes), sliding_windows, has_bidirectional_images)


def validate_attention_backend(create_backend: AttentionBackendFactory, model: Any) -> None:
    """Compare a backend with `PaddedAttention` on random tensors, for each kind of span.

    Args:
        create_backend: The backend to check.
        model: It gives the device, dtype, head counts and head size.

    Raises:
        UnsupportedModelError: If the outputs differ.
    """
    config = model.config.get_text_config()
    rng = torch.Generator().manual_seed(0)
    head_count = config.num_attention_heads
    kv_head_count = getattr(config, "num_key_value_heads", None) or head_count
    head_size = getattr(config, "head_dim", None) or config.hidden_size // head_count
    scaling = head_size**-0.5
    kv_cache = torch.randn(2, 500, kv_head_count, head_size, generator=rng).to(model.device, model.dtype)
    slots = [np.r_[:40, 100:110], np.r_[:40, 110:130], np.r_[200:500], np.r_[:20, 50:100]]
    mixed_spans = [
        AttentionSpan(slots[0], 0, 1),
        AttentionSpan(slots[1], 1, 9),
        AttentionSpan(slots[2], 10, 150),
        AttentionSpan(slots[3], 160, 30, is_bidirectional=True),
    ]
    decode_spans = [AttentionSpan(span_slots, start, 1) for start, span_slots in enumerate(slots)]
    shared_prefix_spans = [AttentionSpan(np.r_[:20, 20 + start : 40 + start], start, 20) for start in range(0, 400, 20)]
    for spans, window in product((mixed_spans, decode_spans, shared_prefix_spans), (None, 64)):
        token_count = sum(span.query_length for span in spans)
        query = torch.randn(token_count, head_count, head_size, generator=rng).to(model.device, model.dtype)
        expected = PaddedAttention(spans, window, query, kv_cache).attend(query, kv_cache, scaling)
        actual = create_backend(spans, window, query, kv_cache).attend(query, kv_cache, scaling)
        errors = (expected - actual).float().norm(dim=(1, 2)) / expected.float().norm(dim=(1, 2))
        _require_support(bool(errors.max() < _MAX_ATTENTION_RELATIVE_ERROR), "its output differs from the reference")


def accepts_image_embeddings(model: Any, processor: PromptProcessor, batcher: InputBatcher) -> bool:
    """Return whether `generate` gives the same logits from the cached embeddings of `batcher` as from pixels."""
    request = _build_probe_request(processor)
    options = {"max_new_tokens": 1, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    try:
        expected = model.generate(**move_to_model(processor.build_tensors(request), model), **options).logits[0]
        actual = batcher.generate([batcher.build_inputs(request)], **options).logits[0]
        return _is_close(expected, actual)
    except Exception:  # whatever fails here, passing pixels is still correct
        return False


def _build_probe_request(processor: PromptProcessor) -> GenerationRequest:
    images = [create_probe_image()] if processor.accepts_images else []
    return GenerationRequest((("user", (*images, _PROBE_QUESTION)),))


def _detect_sliding_windows(model: Any) -> list[int | None]:
    config = model.config.get_text_config()
    layers = DynamicCache(config=model.config).layers
    is_standard = (
        all(type(layer) in (DynamicLayer, DynamicSlidingWindowLayer) for layer in layers)
        and len(layers) == config.num_hidden_layers
        and not getattr(config, "attention_chunk_size", None)
    )
    _require_support(is_standard, "some of its layers are neither full nor sliding-window attention")
    return [getattr(layer, "sliding_window", None) for layer in layers]


def _detect_bidirectional_images(masks: Any, prompt: EncodedPrompt) -> bool:
    """Inspect the language model's `attention_mask`: None, a 2D padding mask, a 4D mask, or one per layer type."""
    is_image = torch.tensor([is_image_token(token) for token in prompt.tokens])
    later_image_tokens = (is_image[:, None] & is_image).triu(1)
    is_bidirectional = set()
    for mask in masks.values() if isinstance(masks, dict) else [masks]:
        attends_ahead = torch.zeros(1) if mask is None or mask.ndim == 2 else mask[0, 0].cpu().triu(1)
        is_causal = not attends_ahead.any()
        _require_support(is_causal or torch.equal(attends_ahead, later_image_tokens), "it has a custom attention mask")
        is_bidirectional.add(not is_causal)
    _require_support(len(is_bidirectional) == 1, "only some of its layers attend to images bidirectionally")
    return is_bidirectional.pop()


def _require_equal_inputs(expected: dict[str, Any], actual: dict[str, Any]) -> None:
    embeddings = expected.get("inputs_embeds")
    if embeddings is not None:
        is_equal = embeddings.shape == actual["inputs_embeds"].shape and _is_close(embeddings, actual["inputs_embeds"])
        _require_support(is_equal, "it merges image embeddings differently")
    position_ids = expected.get("position_ids")
    if position_ids is not None:
        _require_support(position_ids.tolist() == actual["position_ids"].tolist(), "it has custom position ids")
    tensor_names = [name for name, value in expected.items() if isinstance(value, torch.Tensor | list)]
    extra_names = [name for name in tensor_names if name != "input_ids" and name not in actual]
    _require_support(not extra_names, f"its language model also takes {extra_names}")


def _trace_forward(model: Any, inputs: dict[str, Any]) -> _ForwardTrace:
    calls = []

    def record_call(_module: Any, _args: Any, keyword_arguments: dict[str, Any], output: Any) -> None:
        calls.append((dict(keyword_arguments), output[0]))

    with model.get_decoder().register_forward_hook(record_call, with_kwargs=True):
        logits = model(**inputs, use_cache=False).logits
    return _ForwardTrace(*calls[0], logits)


def _is_close(expected: torch.Tensor, actual: torch.Tensor) -> bool:
    tolerance = 1e-3 if expected.dtype == torch.float32 else 0.1
    return bool((expected.float() - actual.to(expected).float()).norm() <= tolerance * expected.float().norm())


def _require_support(condition: bool, reason: str) -> None:
    if not condition:
        raise UnsupportedModelError(reason)
