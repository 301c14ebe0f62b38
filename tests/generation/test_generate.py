"""End-to-end tests of `generate`, and of training and tuning its generator, on real small models."""

import json

import dspy
import pytest
from PIL import Image
from support import SMALL_VLM, build_gqa_record, build_scene_graph, invoke_cli, read_jsonl, write_json

import hopscope
from hopscope import Chain, Link

SMALL_MODEL_OVERRIDES = [f"vlm.model={SMALL_VLM}", "vlm.image_size=512"]
SMALL_MODEL_OPTIONS = [part for override in SMALL_MODEL_OVERRIDES for part in ("--set", override)]
COFFEE_GRAPH = build_scene_graph(
    ["spoon", "saucer", "cup", "coffee", "table"],
    [(0, "lying on", 1), (1, "under", 2), (2, "filled with", 3), (3, "above", 4)],
)


def read_records(file):
    return list(json.loads(file.read_text()).values())


@pytest.fixture
def graphs_file(tmp_path):
    graphs = {
        "coffee": COFFEE_GRAPH,
        "coffee-copy": COFFEE_GRAPH,
        "dangling": build_scene_graph(["cat"], [(0, "on", 7)]),
        "unlinked": build_scene_graph(["woman"], []),
        "empty": build_scene_graph([], []),
    }
    return write_json(tmp_path / "graphs.json", graphs)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"hops": 7}, "hops must be from 1 to 6, got 7"),
        ({"hops": 1, "per_image": 0}, "per_image must be at least 1, got 0"),
        ({"hops": 1, "limit": 0}, "limit must be at least 1, got 0"),
        ({"hops": 1, "program": "direct"}, "Direct is not a question generator"),
        ({"hops": range(3, 1)}, "hops must be from 1 to 6, got an empty range"),
        ({"hops": 4, "shortcut_free": True}, "gives no chain: .*--loose allows"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message, graphs_file, tmp_path):
    with pytest.raises(hopscope.InputError, match=message):
        hopscope.generate(graphs_file, out=tmp_path / "set.json", config=hopscope.Config(), **arguments)


def test_input_file_is_not_overwritten(graphs_file):
    with pytest.raises(hopscope.InputError, match="exists"):
        hopscope.generate(graphs_file, hops=1, out=graphs_file, config=hopscope.Config())


@pytest.mark.slow
def test_set_is_written_with_its_steps_and_read_back(graphs_file, small_config, tmp_path):
    out = tmp_path / "set.json"
    summary = hopscope.generate(graphs_file, hops=3, out=out, per_image=1, config=small_config)
    assert summary["skipped"] == {
        "an object id is dangling": 1,
        "no chain of 3 with one answer was found": 1,
        "the graph is empty": 1,
    }
    record = json.loads(out.read_text())["coffee-3-1"]
    assert len(record["simplerQuestions"]) == 2
    assert len(record["ladder"]) == 2
    sample = hopscope.read_questions(out).examples[0]
    assert sample.hops == 3
    assert len(sample.question_steps) == 3


class TrustedChecker(dspy.Module):
    """Wraps the default checker, which `generate` would otherwise skip on a model this small."""

    def __init__(self):
        super().__init__()
        self.checker = hopscope.Checker()

    def forward(self, image, question):
        return self.checker(image=image, question=question)


@pytest.mark.slow
def test_real_checker_adds_a_color_that_the_graph_omits(small_config, photos, tmp_path):
    graph = build_scene_graph(["suit", "woman"], [(1, "wearing", 0)]) | {"width": 100, "height": 100}
    for scene_object in graph["objects"].values():  # a box this large needs no crop
        scene_object |= {"x": 0, "y": 0, "w": 100, "h": 100}
    graphs_file = write_json(tmp_path / "graphs.json", {"woman": graph})
    out = tmp_path / "set.json"
    checker = TrustedChecker()
    summary = hopscope.generate(graphs_file, images=photos, hops=1, out=out, checker=checker, config=small_config)
    (amendment,) = read_jsonl(tmp_path / "set.json.run/amendments/predictions.jsonl")
    assert "orange" in amendment["colors"]["0"]
    assert summary["errors"] == 0


@pytest.mark.slow
def test_answer_selects_the_most_similar_object_and_the_command_resumes(graphs_file, tmp_path):
    out = tmp_path / "set.json"
    options = ["--hops", 1, "--loose", "--answer", "espresso", "--out", out, *SMALL_MODEL_OPTIONS]
    assert "(100.0%)" in invoke_cli("generate", graphs_file, *options).stdout
    assert {record["answer"] for record in read_records(out)} == {"coffee"}

    original_text = out.read_text()
    out.unlink()
    assert invoke_cli("generate", graphs_file, *options).exit_code == 0
    assert out.read_text() == original_text
    assert "belongs to a different run" in invoke_cli("generate", graphs_file, *options, "--seed", 1).stderr


@pytest.mark.slow
def test_graph_is_proposed_for_a_single_image(photos, tmp_path):
    collage = Image.new("RGB", (1050, 400), "white")
    collage.paste(Image.open(photos / "cat.jpg"), (0, 50))
    collage.paste(Image.open(photos / "coffee.jpg"), (450, 0))
    collage.save(tmp_path / "collage.jpeg")
    out = tmp_path / "set.json"
    options = ["--hops", 1, "--out", out, "--set", "vlm.image_size=512"]
    assert "The models proposed" in invoke_cli("generate", tmp_path / "collage.jpeg", *options).stdout
    assert {record["sceneGraph"] for record in read_records(out)} == {"proposed"}
    assert {sample.image for sample in hopscope.read_questions(out).examples} == {"collage.jpeg"}


@pytest.fixture
def gqa_file(tmp_path):
    holding = "relate: _,holding,o (2)"
    riding = "relate: man,riding,s (3)"
    questions = [
        ("What does the man hold?", "kite", "cat", ("select: man (1)", holding, "query: name")),
        (
            "What does the man riding the horse hold?",
            "kite",
            "cat",
            ("select: horse (1)", riding, holding, "query: name"),
        ),
        (
            "What does the man riding the bike hold?",
            "cup",
            "woman",
            ("select: bike (1)", riding, holding, "query: name"),
        ),
        ("Is the man holding a cup?", "yes", "woman", ("select: man (1)", holding, "exist: ?")),
    ]
    records = {str(number): build_gqa_record(*fields) for number, fields in enumerate(questions, start=1)}
    return write_json(tmp_path / "gqa.json", records)


@pytest.mark.slow
def test_trained_generator_learns_gqa_wording_and_is_used_by_generate(gqa_file, small_config, photos, tmp_path):
    model_directory = tmp_path / "model"
    result = hopscope.train_generator(gqa_file, images=photos, out=model_directory, epochs=10, config=small_config)
    assert result["n"] == 3
    assert [pair["partner_written_by"] for pair in read_jsonl(model_directory / "dvqa.jsonl")] == [None, "GQA", "model"]

    graphs_file = write_json(tmp_path / "graphs.json", {"cat": build_scene_graph(["man", "kite"], [(0, "holding", 1)])})
    config = hopscope.load_config(overrides=[*SMALL_MODEL_OVERRIDES, f"generator.model={model_directory}"])
    out = tmp_path / "set.json"
    hopscope.generate(graphs_file, images=photos, hops=1, per_image=1, out=out, config=config)
    assert [record["question"] for record in read_records(out)] == ["What does the man hold?"]

    with hopscope.using(config):
        chain = Chain("kite", (Link("holding", "man", False),))
        hopscope.MultiStepGen(trained="generator")(chain, "kite", hopscope.ImageFile(photos / "cat.jpg"))
        prompt = dspy.settings.adapter.roles["generator"].history[-1]["messages"][0]["content"][1]["text"]
    assert prompt.startswith(
        "This is a 1-hop question, the reasoning chain is (man, holding, kite), and the answer is kite."
    )


@pytest.mark.slow
def test_prompted_generator_is_tunable(gqa_file, small_config, tmp_path):
    out = tmp_path / "tuned.json"
    hopscope.optimize(
        gqa_file,
        out=out,
        program="multistepgen",
        metric="question",
        optimizer="labeled",
        keep_any=True,
        config=small_config,
    )
    assert {demo.question.split()[-1] for demo in hopscope.load_program(out).write.demos} == {"hold?"}
