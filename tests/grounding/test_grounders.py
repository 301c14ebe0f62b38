"""Tests for the built-in grounders, user-defined grounders, and the programs that use them."""

import runpy
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformers
from PIL import Image
from support import write_json

import hopscope
from hopscope.grounding.configured import ConfiguredGrounder
from hopscope.grounding.detector import DetectorGrounder
from hopscope.heuristics.english.name_matching import find_matching_names

LABELS = ["person", "refrigerator", "dog", "hot dog", "cell phone", "truck", "bear", "knife", "baseball bat", "bus"]
CUP_BOX = (0.29, 0.05, 0.68, 0.76)  # in coffee.jpg
WOMAN_BOX = (0.03, 0.03, 0.71, 0.99)  # in woman.jpg
COFFEE_PHRASES = ["cups", "giraffe", "espresso", "waterfall"]
WOMAN_PHRASES = ["young woman", "woman smiling", "woman wearing a spacesuit"]
UNTRAINED_COCO_LABELS = ["plate", "hat", "window"]
CUSTOM_GROUNDER_SOURCE = """
import hopscope

class CatGrounder:
    labels = ["cat"]

    def ground(self, image, phrases):
        return [hopscope.Grounding(phrase, 0.5, phrase == "cat") for phrase in phrases]

class EmptyGrounder:
    def ground(self, image, phrases):
        return []

class NeedsArgument(CatGrounder):
    def __init__(self, threshold):
        pass

instance = CatGrounder()
number = 3
"""


def build_config(**grounder_settings):
    overrides = [f"grounder.{key}={value}" for key, value in grounder_settings.items()]
    return hopscope.load_config(overrides=["vlm.image_size=512", *overrides])


@pytest.mark.parametrize(
    ("phrase", "expected"),
    [
        ("women", {"person"}),
        ("young woman", {"person"}),
        ("the old man in a hat", {"person"}),
        ("woman smiling", {"person"}),
        ("man walking a dog", {"person"}),
        ("group of people", {"person"}),
        ("Fridges", {"refrigerator"}),
        ("hotdogs", {"hot dog"}),
        ("hot dog", {"hot dog"}),
        ("puppies", {"dog"}),
        ("dog", {"dog"}),
        ("cellphone", {"cell phone"}),
        ("red fire truck", {"truck"}),
        ("knives", {"knife"}),
        ("buses", {"bus"}),
        ("bat", {"baseball bat"}),
        ("teddy bear", set()),
        ("bus stop", set()),
        ("the", set()),
    ],
)
def test_phrase_matches_labels_by_its_head_noun(phrase, expected):
    assert find_matching_names(phrase, LABELS) == expected


@pytest.fixture
def scene_graph_config(tmp_path):
    woman = {"name": "woman", "x": -10, "y": 0, "w": 60, "h": 50}
    graphs = {"woman": {"width": 100, "height": 100, "objects": {"1": woman}}}
    return build_config(kind="scene-graph", scene_graphs=write_json(tmp_path / "graphs.json", graphs))


def test_scene_graph_grounder_returns_clipped_boxes(scene_graph_config, photos):
    people, man = hopscope.ground(photos / "woman.jpg", ["people", "man"], scene_graph_config)
    assert people.boxes == ((0, 0, 0.5, 0.5),)
    assert not man.found


def test_scene_graph_grounder_rejects_an_image_without_a_graph(scene_graph_config, photos):
    with pytest.raises(hopscope.InputError, match="no scene graph"):
        hopscope.ground(photos / "cat.jpg", ["cat"], scene_graph_config)


@pytest.mark.parametrize(
    ("phrases", "message"),
    [("cat", "must be a list of strings"), (["..."], "must contain a word"), (["a" * 301], "has 301 characters")],
)
def test_invalid_phrases_are_rejected(phrases, message, scene_graph_config, photos):
    with pytest.raises(hopscope.InputError, match=message):
        hopscope.ground(photos / "woman.jpg", phrases, scene_graph_config)


@pytest.fixture
def grounder_file(tmp_path):
    file = tmp_path / "my_grounder.py"
    file.write_text(CUSTOM_GROUNDER_SOURCE)
    return file


@pytest.mark.parametrize("object_name", ["CatGrounder", "instance"])
def test_config_names_a_grounder_class_or_instance(object_name, grounder_file, photos):
    config = hopscope.load_config(overrides=[f"grounder={grounder_file}:{object_name}"])
    assert [result.found for result in hopscope.ground(photos / "cat.jpg", ["cat", "dog"], config)] == [True, False]
    assert ConfiguredGrounder(config).labels == ["cat"]


@pytest.mark.parametrize(
    ("object_name", "message"),
    [
        ("number", "is not a grounder"),
        ("NeedsArgument", "failed to instantiate.*threshold"),
        ("EmptyGrounder", r"must return one hopscope.Grounding for each of \['cat'\]"),
        ("Missing", "Missing"),
    ],
)
def test_invalid_custom_grounder_is_rejected(object_name, message, grounder_file, photos):
    with pytest.raises(hopscope.InputError, match=f"my_grounder.py.*{message}"):
        hopscope.ground(photos / "cat.jpg", ["cat"], build_config(kind=f"{grounder_file}:{object_name}"))


def test_custom_grounder_identity_changes_with_its_code(grounder_file):
    config = build_config(kind=f"{grounder_file}:CatGrounder")
    original_identity = ConfiguredGrounder(config).get_identity()
    assert ConfiguredGrounder(config).get_identity() == original_identity
    grounder_file.write_text(CUSTOM_GROUNDER_SOURCE.replace("0.5", "0.9"))
    assert ConfiguredGrounder(config).get_identity() != original_identity


@pytest.fixture(scope="module")
def real_results(photos):
    """Run everything that needs the default models in one fixture, because they may be unloaded after each test."""
    coffee_file = photos / "coffee.jpg"
    woman_file = photos / "woman.jpg"
    configs = {kind: build_config(kind=kind) for kind in ("combined", "vlm", "detector")}
    results = SimpleNamespace(
        coffee={kind: hopscope.ground(coffee_file, COFFEE_PHRASES, config) for kind, config in configs.items()},
        untrained_by_vlm=hopscope.ground(coffee_file, UNTRAINED_COCO_LABELS, configs["vlm"]),
        untrained_by_default=hopscope.ground(coffee_file, UNTRAINED_COCO_LABELS, build_config()),
        woman={phrase: hopscope.ground(woman_file, [phrase], build_config())[0] for phrase in WOMAN_PHRASES},
    )
    classify_step = partial(hopscope.ClassifyStep(), image=hopscope.ImageFile(woman_file))
    with hopscope.using(build_config()):
        results.visual_step = classify_step(step=hopscope.Triplet("women", "near", "flag"))
        results.imagined_step = classify_step(step="The woman is thinking of a giraffe.")
    return results


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "expected"), [("combined", ["cups", "espresso"]), ("vlm", ["cups", "espresso"]), ("detector", ["cups"])]
)
def test_real_grounders_find_visible_objects(kind, expected, real_results):
    assert [result.phrase for result in real_results.coffee[kind] if result.found] == expected


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["combined", "detector"])
def test_real_detector_locates_an_object(kind, real_results):
    cups = real_results.coffee[kind][COFFEE_PHRASES.index("cups")]
    assert cups.boxes[0] == pytest.approx(CUP_BOX, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("phrase", WOMAN_PHRASES)
def test_default_grounder_gives_person_boxes_for_a_modified_noun(phrase, real_results):
    (box,) = real_results.woman[phrase].boxes
    assert box == pytest.approx(WOMAN_BOX, abs=0.05)


@pytest.mark.slow
def test_untrained_coco_labels_are_scored_by_the_vlm(real_results):
    assert real_results.untrained_by_default == real_results.untrained_by_vlm


@pytest.mark.slow
def test_step_classifier_uses_the_configured_grounder(real_results):
    assert real_results.visual_step.type == "visual"
    assert real_results.imagined_step.not_found == ["giraffe"]


@pytest.mark.slow
def test_detections_are_cached_per_image_and_drawn(photos, tmp_path, monkeypatch):
    config = build_config(kind="detector")
    hopscope.ground(photos / "coffee.jpg", ["cup"], config)
    monkeypatch.setattr(DetectorGrounder, "_run_model", None)
    (spoon,) = hopscope.ground(photos / "coffee.jpg", ["spoon"], config, draw=tmp_path / "boxes.png")
    left, _, _, bottom = spoon.boxes[0]
    assert Image.open(tmp_path / "boxes.png").getpixel((left * 600 + 1, bottom * 400 - 5)) == (0xE6, 0x9F, 0)


def build_tiny_detector(model_type):
    """Build a randomly initialized zero-shot detector, and its processor."""
    torch.manual_seed(0)
    encoder_sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    if model_type == "owlv2":
        tokens = [*"catdog", *(f"{letter}</w>" for letter in "catdog"), "<|startoftext|>", "<|endoftext|>"]
        tokenizer = transformers.CLIPTokenizer(vocab={token: index for index, token in enumerate(tokens)}, merges=[])
        vision_sizes = encoder_sizes | {"image_size": 32, "patch_size": 8}
        config = transformers.Owlv2Config(text_config=encoder_sizes, vision_config=vision_sizes, projection_dim=16)
        model = transformers.Owlv2ForObjectDetection(config)
        for parameter in model.parameters():
            torch.nn.init.normal_(parameter, std=0.2)
        image_processor = transformers.Owlv2ImageProcessor(size={"height": 32, "width": 32})
        return model, transformers.Owlv2Processor(image_processor, tokenizer)
    config = transformers.AutoConfig.for_model(
        model_type,
        backbone_config=transformers.SwinConfig(embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, out_indices=[2, 3, 4]),
        text_config=transformers.BertConfig(**encoder_sizes),
        num_queries=8,
        d_model=32,
        encoder_layers=1,
        decoder_layers=2,
        encoder_ffn_dim=32,
        decoder_ffn_dim=32,
    )
    image_processor = transformers.GroundingDinoImageProcessor(size={"shortest_edge": 128, "longest_edge": 256})
    tokenizer = transformers.AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")
    processor = transformers.GroundingDinoProcessor(image_processor, tokenizer)
    return transformers.AutoModelForZeroShotObjectDetection.from_config(config), processor


@pytest.mark.slow
@pytest.mark.parametrize("model_type", ["grounding-dino", "mm-grounding-dino", "owlv2"])
def test_zero_shot_detector_matches_transformers(model_type, photos, tmp_path):
    model, processor = build_tiny_detector(model_type)
    model.eval().save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    image = Image.open(photos / "cat.jpg")
    phrases = ["cat", "dog"]
    with torch.no_grad():
        outputs = model(**processor(images=image, text=[phrases], return_tensors="pt"))
    (expected,) = processor.post_process_grounded_object_detection(
        outputs, threshold=-1, target_sizes=[image.size[::-1]]
    )
    expected_boxes = (expected["boxes"] / torch.tensor(image.size * 2)).clamp(0, 1)
    phrase_columns = [0, 1] if model_type == "owlv2" else [1, 3]  # [CLS] cat . dog . [SEP]
    expected_scores = outputs.logits[0].sigmoid()[:, phrase_columns].T

    config = build_config(kind="detector", model=tmp_path, dtype="float32", detector_threshold=0)
    for result, scores in zip(hopscope.ground(photos / "cat.jpg", phrases, config), expected_scores, strict=True):
        best_boxes = expected_boxes[scores >= scores.max() - 1e-6]
        assert result.score == pytest.approx(scores.max().item(), abs=1e-4)
        assert torch.cdist(torch.tensor(result.boxes[:1]), best_boxes).min() < 1e-3

    bfloat16_config = build_config(kind="detector", model=tmp_path, dtype="bfloat16", detector_threshold=0)
    assert all(result.boxes for result in hopscope.ground(photos / "cat.jpg", phrases, bfloat16_config))


@pytest.mark.slow
def test_react_agent_calls_the_grounding_tool(photos):
    agent = runpy.run_path(Path(__file__).parents[2] / "examples/react.py")["GroundingAgent"]()
    with hopscope.using(build_config()):
        result = agent(image=hopscope.ImageFile(photos / "cat.jpg"), question="Is there a cat?")
    calls = [
        call for turn in result.history.messages for call in turn["tool_calls"].tool_call_results.tool_call_results
    ]
    assert calls[0].name == "find"
    assert "cat is in the image at" in calls[0].value
    assert calls[-1].name == "submit"
