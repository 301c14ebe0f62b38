"""Loading checkpoints, sharing their weights, CPU kernels, and the caches that avoid loading or encoding again."""

import json
import os
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformers
from engines import build_request, create_engine, generate_reference_ids, generate_token_ids, resolve_checkpoint
from safetensors.torch import load_file, save_file
from tiny_models import save_tiny_model

import hopscope
from hopscope.backends.checkpoint import count_parameters
from hopscope.backends.disk_cache import DiskCache
from hopscope.backends.engine.image_encoder import ImageEncoder, wait_for_preprocessing
from hopscope.backends.engine.model_loader import load_model
from hopscope.backends.engine.prepacked_linear import PrepackedLinear
from hopscope.errors import ModelError

pytestmark = pytest.mark.slow


def record_encoder_batches(monkeypatch, max_batch_size):
    """Return a list that receives the size of each batch of LLaVA's vision encoder."""
    batch_sizes = []
    get_image_features = transformers.LlavaForConditionalGeneration.get_image_features

    def encode_limited_batch(model, pixel_values, **options):
        batch_sizes.append(len(pixel_values))
        if len(pixel_values) > max_batch_size:
            raise torch.OutOfMemoryError
        return get_image_features(model, pixel_values, **options)

    monkeypatch.setattr(transformers.LlavaForConditionalGeneration, "get_image_features", encode_limited_batch)
    return batch_sizes


def encode_prefetched(checkpoint, images):
    encoder = ImageEncoder(*load_model(checkpoint), DiskCache("images", 0), "tiny")
    image_inputs = encoder.build_image_inputs(images)
    encoder.prefetch_images(image_inputs)
    wait_for_preprocessing()
    return [encoder.encode_image(image_input, token_budget=1000).embeddings for image_input in image_inputs]


def test_image_embeddings_are_read_from_the_disk_cache(tiny_llava, images, monkeypatch):
    request = build_request(images[1], "Hello")
    expected = create_engine(tiny_llava).generate_cached(request)
    monkeypatch.setattr(transformers.LlavaForConditionalGeneration, "get_image_features", None)
    assert create_engine(tiny_llava).generate_cached(request) == expected


@pytest.mark.parametrize(("max_batch_size", "expected_batch_sizes"), [(2, [2]), (1, [2, 1, 1])])
def test_images_are_encoded_in_a_batch_or_singly_if_that_fails(
    max_batch_size, expected_batch_sizes, tiny_llava, images, monkeypatch
):
    expected = [encode_prefetched(tiny_llava, [image])[0] for image in images[:2]]
    batch_sizes = record_encoder_batches(monkeypatch, max_batch_size)
    torch.testing.assert_close(encode_prefetched(tiny_llava, images[:2]), expected)
    assert batch_sizes == expected_batch_sizes


@pytest.mark.parametrize(("max_cached_bytes", "expected_batch_count"), [(2**20, 2), (1, 3)])
def test_embeddings_in_memory_are_limited_by_bytes(
    max_cached_bytes, expected_batch_count, tiny_llava, images, monkeypatch
):
    batch_sizes = record_encoder_batches(monkeypatch, max_batch_size=1)
    encoder = ImageEncoder(*load_model(tiny_llava), DiskCache("images", 0), "tiny", memory_bytes=max_cached_bytes)
    for image_input in encoder.build_image_inputs([images[0], images[1], images[0]]):
        encoder.encode_image(image_input)
    assert len(batch_sizes) == expected_batch_count


def test_cached_response_does_not_load_the_model(tiny_llava, images):
    request = build_request(images[0], "Cache me")
    expected = create_engine(tiny_llava, response_cache_mb=8).generate_cached(request)
    engine = create_engine(tiny_llava, response_cache_mb=8)
    assert engine.generate_cached(request).text == expected.text
    assert not engine.is_loaded


@pytest.mark.parametrize(
    "change", [{"revision": "other"}, {"dtype": "bfloat16"}, {"image_size": 64}, {"match_image_tiles": True}]
)
def test_response_cache_key_covers_the_checkpoint(change, tiny_llava, images):
    request = build_request(images[0], "Cache me")
    create_engine(tiny_llava, response_cache_mb=8).generate_cached(request)
    assert not create_engine(replace(tiny_llava, **change), response_cache_mb=8).generate_cached(request).cached


def test_response_cache_key_covers_the_request(tiny_llava, images):
    request = build_request(images[0], "Cache this request")
    engine = create_engine(tiny_llava, response_cache_mb=8)
    engine.generate_cached(request)
    for other_request in (
        build_request(images[1], "Cache this request"),
        replace(request, regex="a+"),
        replace(request, max_tokens=3),
        replace(request, reasoning_effort="low"),
    ):
        assert not engine.generate_cached(other_request).cached


def test_engines_with_other_limits_or_image_sizes_share_the_weights(tiny_llava):
    def load_engine(setting):
        config = hopscope.load_config(None, [f"vlm.model={tiny_llava.path}", "engine.response_cache_mb=0", setting])
        engine = hopscope.language_model(config.vlm, config.engine).engine
        engine.generate_cached(build_request("Hi"))
        return engine

    first_engine = load_engine("engine.concurrency=3")
    assert load_engine("engine.concurrency=4") is first_engine
    model = first_engine.decoder.model
    thread_count = threading.active_count()
    evicted_engine, *engines = [load_engine(f"vlm.image_size={size}") for size in (64, 96, 128, 160)]
    assert all(engine.decoder.model is model for engine in engines)
    assert not evicted_engine.is_loaded
    assert threading.active_count() <= thread_count


def test_revision_of_a_directory_depends_on_its_weights(tmp_path):
    original_revision = resolve_checkpoint(save_tiny_model("qwen3", tmp_path)).revision
    with (tmp_path / "model.safetensors").open("r+b") as weights:
        weights.seek(-2, os.SEEK_END)
        weights.write(b"\1\2")
    assert resolve_checkpoint(tmp_path).revision != original_revision


def test_parameter_count_matches_the_loaded_model(tiny_llava):
    model, _ = load_model(tiny_llava)
    assert count_parameters(tiny_llava.path) == model.num_parameters()


def test_corrupt_checkpoint_raises_model_error(tmp_path):
    (tmp_path / "model.safetensors").write_text("junk")
    with pytest.raises(ModelError, match="can't be loaded"):
        create_engine(resolve_checkpoint(tmp_path)).generate_cached(build_request("Hi"))


def test_missing_weights_are_not_initialized_randomly(tmp_path):
    file = save_tiny_model("qwen3", tmp_path) / "model.safetensors"
    save_file({name: value for name, value in load_file(file).items() if "mlp" not in name}, file, {"format": "pt"})
    with pytest.raises(ModelError, match="lacks 6 weights"):
        create_engine(resolve_checkpoint(tmp_path)).generate_cached(build_request("Hi"))


@pytest.mark.parametrize("method", ["awq", "unknown-method"])
def test_unsupported_quantization_is_named_in_the_error(method, tmp_path):
    file = save_tiny_model("qwen3", tmp_path) / "config.json"
    config = json.loads(file.read_text())
    file.write_text(json.dumps(config | {"quantization_config": {"quant_method": method, "bits": 4}}))
    with pytest.raises(ModelError, match=f"can't be loaded with its {method} quantization"):
        create_engine(resolve_checkpoint(tmp_path)).generate_cached(build_request("Hi"))


@pytest.mark.parametrize("failure", ["renamed", "wrong result"])
def test_broken_onednn_operator_falls_back_to_standard_linear_layers(failure, tmp_path, monkeypatch):
    checkpoint = resolve_checkpoint(save_tiny_model("qwen3", tmp_path), device="cpu")
    operators = SimpleNamespace(_reorder_linear_weight=lambda weight, _batch_size: weight)
    if failure == "wrong result":  # it ignores the bias
        operators._linear_pointwise = SimpleNamespace(default=lambda inputs, weight, *_: inputs @ weight.T)
    monkeypatch.setattr(torch.ops, "mkldnn", operators)
    engine = create_engine(checkpoint)
    requests = [build_request("Hi")]
    assert generate_token_ids(engine, requests) == generate_reference_ids(checkpoint, requests)
    assert not any(isinstance(module, PrepackedLinear) for module in engine.decoder.model.modules())


def test_gpu_benchmark_runs_on_a_cpu(tmp_path):
    script = Path(__file__).parents[3] / "benchmarks/gpu.py"
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, script, tmp_path / "out", "qwen3_vl_4b"]
    output = subprocess.check_output(command, text=True, env=environment)
    assert "hopscope reaches" in output
    assert "generate in batches" in output
