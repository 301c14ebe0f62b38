"""The resolution at which a local model receives an image, and attention over the resulting long prompts."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from engines import build_request, create_engine, generate_reference_ids, generate_token_ids, resolve_checkpoint
from PIL import Image, ImageDraw, ImageFont
from support import SMALL_VLM, write_json
from tiny_models import save_tiny_model
from transformers import AutoProcessor

from hopscope.backends.checkpoint import Checkpoint
from hopscope.backends.engine.model_loader import load_prompt_processor
from hopscope.config import DEFAULT_MODEL, ModelSettings
from hopscope.data.image_loader import LazyImage
from hopscope.errors import ImageError


def encode_png(pixels):
    buffer = io.BytesIO()
    pixels.save(buffer, "PNG")
    return LazyImage.from_bytes(buffer.getvalue())


def create_noise_image(width, height):
    return encode_png(Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)))


def create_page():
    page = Image.new("RGB", (1700, 2200), "white")
    draw = ImageDraw.Draw(page)
    lines = ["Terms of delivery", "Goods remain ours until paid.", "Invoice number: 48213", "Returns within 30 days."]
    for index, line in enumerate(lines):
        draw.text((150, 200 + 50 * index), line, fill="black", font=ImageFont.load_default(22))
    return encode_png(page)


@pytest.fixture(scope="module")
def tile_matching_checkpoint():
    """The built-in model's rule, on its smaller sibling."""
    return replace(resolve_checkpoint(SMALL_VLM), match_image_tiles=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "expected"), [({}, "nearest_tiles"), ({"model": DEFAULT_MODEL}, None), ({"image_size": 512}, 512)]
)
def test_only_the_unnamed_builtin_model_matches_tiles_to_the_image(settings, expected):
    assert Checkpoint.resolve(ModelSettings(**settings)).get_identity()["image_size"] == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "longest_edge"), [((100, 60), 512), ((640, 480), 512), ((1000, 750), 1024), ((1700, 2600), 2048)]
)
def test_builtin_rule_takes_the_nearest_number_of_tiles(size, longest_edge, tile_matching_checkpoint):
    image = create_noise_image(*size)
    processor = load_prompt_processor(tile_matching_checkpoint)
    expected = processor.hf_processor.image_processor([[image.load()]], size={"longest_edge": longest_edge})
    assert torch.equal(processor.process_images([image])["pixel_values"][0], expected["pixel_values"][0])


@pytest.mark.slow
def test_builtin_rule_sizes_each_image_of_a_prompt_separately(tile_matching_checkpoint):
    request = build_request(create_noise_image(640, 480), create_noise_image(1000, 1000), "Hi")
    tensors = load_prompt_processor(tile_matching_checkpoint).build_tensors(request)
    assert tensors["pixel_values"].shape[1] == 1 + (4 + 1)  # a tiled image also has a global view


@pytest.mark.slow
def test_fine_tuned_model_keeps_the_builtin_rule(tile_matching_checkpoint, tmp_path):
    load_prompt_processor(tile_matching_checkpoint).save(tmp_path)
    (tmp_path / "model.safetensors").touch()
    assert resolve_checkpoint(tmp_path).match_image_tiles
    assert not resolve_checkpoint(tmp_path, image_size=512).match_image_tiles


@pytest.mark.slow
def test_fine_tuned_model_defaults_to_its_training_image_size(tmp_path):
    load_prompt_processor(resolve_checkpoint(SMALL_VLM, image_size=384)).save(tmp_path)
    (tmp_path / "model.safetensors").touch()
    assert resolve_checkpoint(tmp_path).image_size == 384
    assert resolve_checkpoint(tmp_path, image_size=512).image_size == 512


def test_answerer_from_release_0_4_defaults_to_its_training_image_size(tmp_path):
    write_json(tmp_path / "training.json", {"role": "answerer", "models": {"vlm": {"image_size": 512}}})
    (tmp_path / "model.safetensors").touch()
    assert resolve_checkpoint(tmp_path).image_size == 512


@pytest.mark.slow
def test_named_model_gets_the_pixels_of_its_processors_defaults(images):
    expected = AutoProcessor.from_pretrained(SMALL_VLM)(text="<image>", images=[images[0].load()], return_tensors="pt")
    actual = load_prompt_processor(resolve_checkpoint(SMALL_VLM)).process_images(images[:1])
    assert torch.equal(actual["pixel_values"], expected["pixel_values"])


@pytest.mark.slow
def test_real_model_reads_small_print_on_a_page(tile_matching_checkpoint):
    request = build_request(create_page(), "What is the invoice number?", max_tokens=16)
    assert "48213" in create_engine(tile_matching_checkpoint).generate_cached(request).text


@pytest.mark.slow
def test_page_with_thousands_of_image_tokens_fits_the_default_limits(tmp_path):
    directory = save_tiny_model("qwen2_5_vl", tmp_path)
    processor = AutoProcessor.from_pretrained(directory)
    processor.image_processor.size["longest_edge"] = 12_845_056  # the pixel limit of the real model
    processor.save_pretrained(directory)
    checkpoint = resolve_checkpoint(directory)
    request = build_request(create_page(), "What is the invoice number?", max_tokens=4)
    completion = create_engine(checkpoint).generate_cached(request)
    assert completion.prompt_tokens > 4819
    assert [[token.id for token in completion.tokens]] == generate_reference_ids(checkpoint, [request])


@pytest.mark.slow
def test_image_embeddings_are_cached_per_resolution(tmp_path, images):
    directory = save_tiny_model("qwen2_vl", tmp_path)
    requests = [build_request(images[0], "Hi")]
    downscaled_ids = generate_token_ids(create_engine(resolve_checkpoint(directory, image_size=64)), requests)
    checkpoint = resolve_checkpoint(directory)
    expected = generate_reference_ids(checkpoint, requests)
    assert downscaled_ids != expected
    assert generate_token_ids(create_engine(checkpoint), requests) == expected


@pytest.mark.slow
def test_image_that_the_processor_rejects_is_named_in_the_error(tiny_llava, images, monkeypatch):
    def reject_image(*_args, **_options):
        raise ValueError("aspect ratio too large")

    processor = load_prompt_processor(tiny_llava)
    monkeypatch.setattr(type(processor.hf_processor.image_processor), "__call__", reject_image)
    with pytest.raises(ImageError, match=r"cat.jpg \(451x300 pixels\): .* aspect ratio too large"):
        processor.process_images(images[:1])
