"""Tests for the GLIP port.

`glip_reference.npz` holds the outputs of Microsoft's own modules (microsoft/GLIP at 9dda955, with transformers 4.30.2)
for GLIP-T on the weights and image of `seeded_glip`, and the names and shapes of that model's weights.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from scripted import build_scripted_config
from seeded_glip import build_seeded_noise, build_seeded_weight
from support import build_gqa_record, invoke_cli, write_json
from transformers.initialization import no_init_weights

import hopscope
from hopscope.grounding.glip import detection
from hopscope.grounding.glip.network import GlipModel
from hopscope.grounding.glip.weights import load_glip

REFERENCE = np.load(Path(__file__).with_name("glip_reference.npz"))
WEIGHT_SHAPES = {
    name: tuple(map(int, shape.split("x")))
    for name, shape in zip(REFERENCE["names"].tolist(), REFERENCE["shapes"], strict=True)
}


@pytest.fixture(scope="module")
def checkpoint_file(tmp_path_factory):
    file = tmp_path_factory.mktemp("glip") / "glip.pth"
    weights = {f"module.{name}": build_seeded_weight(name, shape) for name, shape in WEIGHT_SHAPES.items()}
    torch.save({"model": weights}, file)
    del weights
    yield file
    file.unlink()


@pytest.fixture(autouse=True)
def skip_random_initialization():
    """Save seconds on each load. A checkpoint replaces all 232 million weights."""
    with no_init_weights():
        yield


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(detection.TOKENIZER)


def build_zero_weights():
    """Build GLIP-T's weights as expanded scalars, which take no space on disk."""
    return {name: torch.zeros(1).expand(shape) for name, shape in WEIGHT_SHAPES.items()}


def ground_with_checkpoint(content, directory, photos):
    torch.save(content, directory / "glip.pth")
    config = hopscope.load_config(overrides=["grounder=glip", f"grounder.model={directory / 'glip.pth'}"])
    return hopscope.ground(photos / "cat.jpg", ["cat"], config)


@pytest.mark.slow
def test_outputs_match_the_original_implementation(checkpoint_file, tokenizer):
    (caption,) = detection.tokenize_captions(tokenizer, ["cat", "red car", "fire hydrant"])
    assert caption.token_ids == REFERENCE["ids"].tolist()

    model = load_glip(checkpoint_file)
    pixels = build_seeded_noise("image", (3, 96, 160))[None]
    output = model(model.compute_pyramid(pixels), torch.tensor(caption.token_ids))
    np.testing.assert_allclose(output.logits, REFERENCE["logits"], atol=1e-3)
    np.testing.assert_allclose(output.centerness, REFERENCE["centerness"], atol=1e-3)
    np.testing.assert_allclose(output.boxes / 160, REFERENCE["boxes"] / 160, atol=1e-3)

    phrase_indices, scores, boxes = detection.select_boxes(output, caption.spans, (160, 96))
    assert phrase_indices == REFERENCE["kept_labels"].tolist()
    np.testing.assert_allclose(scores, REFERENCE["kept_scores"], atol=1e-3)
    np.testing.assert_allclose(boxes - torch.tensor([0, 0, 1, 1]), REFERENCE["kept_boxes"], atol=0.01)


@pytest.mark.slow
def test_ground_and_analyze_run_the_backbone_once_per_image(checkpoint_file, photos, tmp_path, monkeypatch):
    backbone_inputs = []
    compute_pyramid = GlipModel.compute_pyramid

    def record_and_compute_pyramid(model, pixels):
        backbone_inputs.append(pixels)
        return compute_pyramid(model, pixels)

    monkeypatch.setattr(GlipModel, "compute_pyramid", record_and_compute_pyramid)
    monkeypatch.setattr(detection, "_SHORT_EDGE", 64)
    monkeypatch.setattr(detection, "_MAX_CAPTION_TOKENS", 16)
    monkeypatch.setattr(detection, "_MAX_PHRASE_TOKENS", 14)
    config_file = tmp_path / "glip.toml"
    config_file.write_text('grounder = "glip"')
    build_scripted_config(monkeypatch, lambda _: "object")  # the kind of each keyword
    options = ["--config", config_file, "--set", "vlm.backend=openai", "--set", "vlm.url=http://127.0.0.1"]
    for override in (f"grounder.model={checkpoint_file}", "grounder.detector_threshold=0.01"):
        options += ["--set", override]

    phrases = [f"thing number {number}" for number in range(6)]  # two captions of three
    results = json.loads(invoke_cli("ground", photos / "cat.jpg", *phrases, "--json", *options).stdout)
    assert [result["phrase"] for result in results] == phrases
    assert any(result["found"] for result in results[:3])
    assert any(result["found"] for result in results[3:])
    assert all(0 <= coordinate <= 1 for result in results for box in result["boxes"] for coordinate in box)

    steps = ("select: mat (1)", "relate: _,on,s (2)", "query: name")
    data = write_json(tmp_path / "questions.json", {"1": build_gqa_record("What is on the mat?", "cat", steps=steps)})
    result = invoke_cli("analyze", data, "--paths", "program", "--images", photos, "--out", tmp_path / "run", *options)
    assert result.exit_code == 0
    assert len(backbone_inputs) == 1


@pytest.mark.slow
def test_long_phrase_list_is_split_between_phrases(tokenizer):
    phrases = [f"fire hydrant {number}" for number in range(200)]
    captions = list(detection.tokenize_captions(tokenizer, phrases))
    assert [tokenizer.decode(caption.token_ids[span]) for caption in captions for span in caption.spans] == phrases
    assert 250 < max(len(caption.token_ids) for caption in captions) <= 256


def test_input_is_bgr_with_a_short_edge_of_800():
    pixels, image_size = detection.preprocess_image(Image.new("RGB", (640, 480), "red"))
    assert image_size == (1066, 800)
    assert pixels.shape == (1, 3, 800, 1088)
    assert pixels[0, :, 0, 0].tolist() == pytest.approx([-103.53 / 57.375, -116.28 / 57.12, (255 - 123.675) / 58.395])


@pytest.mark.slow
def test_checkpoint_with_a_missing_weight_is_rejected(tmp_path, photos):
    weights = build_zero_weights() | {"rpn.tunable_linear.weight": torch.zeros(1)}
    del weights["rpn.head.bias0"]
    with pytest.raises(hopscope.InputError, match=r"it has missing weights \(1, such as bias0\)$"):
        ground_with_checkpoint(weights, tmp_path, photos)


class TouchOnUnpickle:
    def __init__(self, marker_file):
        self.marker_file = marker_file

    def __reduce__(self):
        return Path.touch, (self.marker_file,)


@pytest.mark.slow
def test_loading_a_checkpoint_executes_no_code(tmp_path, photos):
    with pytest.raises(hopscope.InputError, match="can't be loaded as a detector"):
        ground_with_checkpoint({"model": TouchOnUnpickle(tmp_path / "marker")}, tmp_path, photos)
    assert not (tmp_path / "marker").exists()


@pytest.mark.slow
def test_unused_checkpoint_weights_are_ignored(tmp_path):
    weights = build_zero_weights() | {"language_backbone.body.model.pooler.dense.bias": torch.zeros(768)}
    torch.save(weights, tmp_path / "glip.pth")
    assert not load_glip(tmp_path / "glip.pth").training


def test_paper_preset_uses_glip_tiny():
    assert hopscope.load_config("paper").grounder.model.startswith("GLIPModel/GLIP/glip_tiny")
