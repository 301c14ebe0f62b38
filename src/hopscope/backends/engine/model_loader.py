"""Load a checkpoint's weights and processor, and select the fastest decoder that reproduces the model's outputs."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import torch
import transformers
from transformers.quantizers import AutoHfQuantizer

from hopscope.backends.checkpoint import Checkpoint
from hopscope.backends.disk_cache import DiskCache, compute_fingerprint
from hopscope.backends.engine.attention import ATTENTION_IMPLEMENTATION
from hopscope.backends.engine.attention_backend import AttentionBackendFactory
from hopscope.backends.engine.blip2 import Blip2InputBatcher, Blip2PromptProcessor
from hopscope.backends.engine.continuous_batching import ContinuousBatchingDecoder
from hopscope.backends.engine.cpu_kernels import allocate_weights_on_heap, optimize_for_cpu
from hopscope.backends.engine.cross_attention import VISION_CONFIG_FILE, CrossAttentionPromptProcessor
from hopscope.backends.engine.decoder import Decoder
from hopscope.backends.engine.devices import build_placement_options, compute_default_kv_cache_bytes
from hopscope.backends.engine.generate_decoder import GenerateDecoder
from hopscope.backends.engine.image_encoder import DEFAULT_IMAGE_MEMORY_BYTES, ImageEncoder, wait_for_preprocessing
from hopscope.backends.engine.input_batcher import InputBatcher
from hopscope.backends.engine.kv_cache import KVCachePool
from hopscope.backends.engine.model_probe import (
    AttentionSpec,
    accepts_image_embeddings,
    probe_continuous_batching,
    validate_attention_backend,
)
from hopscope.backends.engine.model_runner import ModelRunner
from hopscope.backends.engine.padded_attention import PaddedAttention
from hopscope.backends.engine.prompt_encoder import PromptEncoder
from hopscope.backends.engine.prompt_processor import PromptProcessor
from hopscope.backends.engine.tile_encoding import install_tile_encoder
from hopscope.config import EngineSettings

logger = logging.getLogger(__name__)
_DEFAULT_TOKEN_BUDGETS = {"cpu": 1024, "mps": 2048, "cuda": 8192}
_DEFAULT_GENERATE_BATCH_SIZE = 64
_DEFAULT_HOST_VLM_BATCH_SIZE = 16
_MIN_VLM_KV_CACHE_TOKENS = 20_000  # Qwen-VL's processors give an image up to 16,384 tokens
_MAX_WORKING_MEMORY_BYTES = 2**30
_PROBE_IMAGE_SIZE = 512  # by default a tiling processor would enlarge the probe image to over a dozen tiles


@dataclass(frozen=True)
class _LoadedModelInfo:
    """What was measured when a model was loaded.

    Attributes:
        weights_key: Its checkpoint, without the fields that don't affect the weights.
        weight_bytes: The size of its weights, which can't be measured once they are prepacked.
        attention_spec: None if it must run through `generate`.
    """

    weights_key: Checkpoint
    weight_bytes: int
    attention_spec: AttentionSpec | None


_loaded_models: WeakKeyDictionary[Any, _LoadedModelInfo] = WeakKeyDictionary()  # while a decoder references the model


def load_model(checkpoint: Checkpoint) -> tuple[Any, PromptProcessor]:
    """Load `checkpoint` as an unmodified transformers model, and return it with its prompt processor."""
    model_class, _ = _select_auto_classes(checkpoint)
    return load_weights(model_class, checkpoint), load_prompt_processor(checkpoint)


def load_prompt_processor(checkpoint: Checkpoint) -> PromptProcessor:
    """Load the processor or tokenizer of `checkpoint`, configured for its image resolution."""
    _, processor_class = _select_auto_classes(checkpoint)
    processor = processor_class.from_pretrained(checkpoint.path, trust_remote_code=False)
    if hasattr(processor, "tokenizer") and not processor.chat_template:  # Phi-4-multimodal's is only in its tokenizer
        processor.chat_template = processor.tokenizer.chat_template
    if (checkpoint.path / VISION_CONFIG_FILE).exists():
        return CrossAttentionPromptProcessor(processor, checkpoint)
    if isinstance(processor, transformers.Blip2Processor):
        return Blip2PromptProcessor(processor, checkpoint.image_size)
    return PromptProcessor(processor, checkpoint.image_size, checkpoint.match_image_tiles)


@contextmanager
def silence_transformers() -> Iterator[None]:
    """Disable the progress bars of transformers, and limit its logging to errors inside the block."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)


def load_weights(model_class: Any, checkpoint: Checkpoint) -> Any:
    """Load safetensors weights onto the checkpoint's device, with no remote code.

    Args:
        model_class: A transformers class with `from_pretrained`.
        checkpoint: The weights.

    Returns:
        The model in evaluation mode, with frozen parameters.

    Raises:
        ValueError: If the quantization method is unknown or weights are missing, where transformers would only warn.
            Also if the weights don't fit the GPUs.
    """
    if checkpoint.quantization_config and not AutoHfQuantizer.supports_quant_method(checkpoint.quantization_config):
        raise ValueError("transformers does not support that method")
    wait_for_preprocessing()
    with silence_transformers():
        model, loading_info = model_class.from_pretrained(
            checkpoint.path,
            dtype=checkpoint.dtype,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
            **build_placement_options(checkpoint),
        )
    missing_keys = sorted(loading_info["missing_keys"])
    if missing_keys:
        raise ValueError(f"it lacks {len(missing_keys)} weights, such as {missing_keys[0]}")
    if any(parameter.is_meta for parameter in model.parameters()):
        raise ValueError("it does not fit into the free memory of all GPUs together")
    return model.eval().requires_grad_(False)


def load_decoder(checkpoint: Checkpoint, settings: EngineSettings) -> Decoder:
    """Create a decoder, reusing the weights of an already loaded model if possible.

    Args:
        checkpoint: The model.
        settings: The memory and batch limits.

    Returns:
        A `ContinuousBatchingDecoder` if the model passes the probe, and otherwise a `GenerateDecoder`.
    """
    weights_key = replace(checkpoint, name="", image_size=None, match_image_tiles=False)
    model = next((model for model, info in _loaded_models.items() if info.weights_key == weights_key), None)
    if model is None:
        with allocate_weights_on_heap() if checkpoint.device == "cpu" else nullcontext():
            model, processor = load_model(checkpoint)
        weight_bytes = model.get_memory_footprint()
        attention_spec = _enable_continuous_batching(model, processor, checkpoint)
        _loaded_models[model] = _LoadedModelInfo(weights_key, weight_bytes, attention_spec)
    else:
        processor = load_prompt_processor(checkpoint)
    image_cache = DiskCache("images", settings.image_cache_mb)
    # Activations get the other half of the working memory.
    image_bytes = _compute_working_bytes(settings.memory_mb) // 2 if settings.memory_mb else DEFAULT_IMAGE_MEMORY_BYTES
    image_encoder = ImageEncoder(model, processor, image_cache, checkpoint.compute_cache_key(), image_bytes)
    spec = _loaded_models[model].attention_spec
    if spec is None:
        batcher = _create_batcher(model, processor, image_encoder, checkpoint.name)
        is_host_vlm = processor.accepts_images and model.device.type != "cuda"
        default_batch_size = _DEFAULT_HOST_VLM_BATCH_SIZE if is_host_vlm else _DEFAULT_GENERATE_BATCH_SIZE
        return GenerateDecoder(model, processor, batcher, settings.generate_batch or default_batch_size)
    kv_pool = KVCachePool(_compute_kv_cache_capacity(model, processor, spec, settings), spec.sliding_windows)
    prompt_encoder = PromptEncoder(model, processor, image_encoder)
    runner = ModelRunner(model, prompt_encoder, kv_pool, select_attention_backend(model))
    token_budget = settings.step_tokens or _DEFAULT_TOKEN_BUDGETS[model.device.type]
    return ContinuousBatchingDecoder(runner, processor, token_budget, spec.has_bidirectional_images)


def select_attention_backend(model: Any) -> AttentionBackendFactory:
    """Return FlashAttention for a 16-bit `model` on CUDA if it works there, and otherwise `PaddedAttention`."""
    if model.device.type == "cuda" and model.dtype != torch.float32:
        return load_flash_backend(model)
    return PaddedAttention


def load_flash_backend(model: Any) -> AttentionBackendFactory:
    """Return the FlashAttention backend if it passes validation for `model`. Otherwise warn, and fall back."""
    try:
        from hopscope.backends.engine.flash_attention import create_flash_backend  # torch's API is a prototype

        validate_attention_backend(create_flash_backend, model)
    except Exception as error:  # such as on a GPU that the kernel does not support
        logger.warning("continuing without FlashAttention, which is slower: %s", error)
        return PaddedAttention
    return create_flash_backend


def _select_auto_classes(checkpoint: Checkpoint) -> tuple[Any, Any]:
    """Return the model class and the processor class."""
    config = transformers.AutoConfig.from_pretrained(checkpoint.path, trust_remote_code=False)
    if type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.AutoModelForImageTextToText, transformers.AutoProcessor
    # A model that also takes audio, such as Phi-4-multimodal, is missing from that mapping.
    if type(config) in transformers.MODEL_FOR_MULTIMODAL_LM_MAPPING and hasattr(config, "vision_config"):
        return transformers.AutoModelForMultimodalLM, transformers.AutoProcessor
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM, transformers.AutoTokenizer
    return transformers.AutoModelForCausalLM, transformers.AutoTokenizer


def _create_probe_encoder(model: Any, processor: PromptProcessor) -> tuple[PromptProcessor, ImageEncoder]:
    probe_processor = processor.copy_with_image_size(_PROBE_IMAGE_SIZE)
    return probe_processor, ImageEncoder(model, probe_processor, DiskCache("images", 0), model_key="probe")


def _enable_continuous_batching(model: Any, processor: PromptProcessor, checkpoint: Checkpoint) -> AttentionSpec | None:
    """Install the engine's attention and CPU kernels if the model passes the probe, whose result is cached on disk."""
    if model.config.is_encoder_decoder or isinstance(processor, CrossAttentionPromptProcessor):
        return None
    probe_checkpoint = replace(checkpoint, image_size=_PROBE_IMAGE_SIZE, match_image_tiles=False)
    key = compute_fingerprint(probe_checkpoint.compute_cache_key(), AttentionSpec._fields)
    probe_cache = DiskCache("probes")
    # transformers has no public getter. Every model supports "eager".
    original_implementation = getattr(model.config, "_attn_implementation", "eager")
    try:
        model.set_attn_implementation(ATTENTION_IMPLEMENTATION)
        serialized_spec = probe_cache.get(key)
        if serialized_spec is None:
            probe_processor, image_encoder = _create_probe_encoder(model, processor)
            prompt_encoder = PromptEncoder(model, probe_processor, image_encoder)
            with torch.inference_mode():
                serialized_spec = json.dumps(probe_continuous_batching(model, probe_processor, prompt_encoder)).encode()
            probe_cache.put(key, serialized_spec)
    except Exception as error:  # whatever fails in the probe, `generate` is still correct
        logger.warning("%s runs through generate, which is slower: %s", checkpoint.name, error)
        model.set_attn_implementation(original_implementation)
        return None
    if model.device.type == "cpu" and not checkpoint.quantization_config:
        optimize_for_cpu(model)
        install_tile_encoder(model)
    return AttentionSpec(*json.loads(serialized_spec))


def _create_batcher(model: Any, processor: PromptProcessor, image_encoder: ImageEncoder, name: str) -> InputBatcher:
    batcher_class = Blip2InputBatcher if isinstance(processor, Blip2PromptProcessor) else InputBatcher
    if not processor.accepts_images:
        return batcher_class(model, processor, None)
    probe_processor, probe_encoder = _create_probe_encoder(model, processor)
    if accepts_image_embeddings(model, probe_processor, batcher_class(model, probe_processor, probe_encoder)):
        return batcher_class(model, processor, image_encoder)
    logger.warning("%s does not accept cached image embeddings, so it encodes an image on every call", name)
    return batcher_class(model, processor, None)


def _compute_working_bytes(memory_mb: int) -> int:
    """Return the part of `engine.memory_mb` that holds activations, pixels and embeddings, and not the KV cache."""
    return min(memory_mb * 2**20 // 2, _MAX_WORKING_MEMORY_BYTES)


def _compute_kv_cache_capacity(
    model: Any, processor: PromptProcessor, spec: AttentionSpec, settings: EngineSettings
) -> int:
    if settings.memory_mb:
        return (settings.memory_mb * 2**20 - _compute_working_bytes(settings.memory_mb)) // spec.bytes_per_token
    required_tokens = 0
    if processor.accepts_images:
        context_length = getattr(model.config.get_text_config(), "max_position_embeddings", _MIN_VLM_KV_CACHE_TOKENS)
        required_tokens = min(context_length, _MIN_VLM_KV_CACHE_TOKENS)
    weight_bytes = _loaded_models[model].weight_bytes
    cache_bytes = compute_default_kv_cache_bytes(model, weight_bytes, required_tokens * spec.bytes_per_token)
    return cache_bytes // spec.bytes_per_token
