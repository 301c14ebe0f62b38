"""Test `optimize` with DSPy's optimizers on real models, and its validation of arguments."""

import json
from pathlib import Path
from types import SimpleNamespace

import pandas
import pytest
from PIL import Image
from scripted import build_scripted_config, build_scripted_lm, use_scripted_model
from support import SMALL_VLM, invoke_cli, read_jsonl, write_jsonl

import hopscope
from hopscope.tuning.dspy_optimizers import OPTIMIZERS, _get_proposer_lm

COLORS = ("red", "green", "blue", "yellow")
CUSTOM_PROGRAM = f"{Path(__file__).parents[2]}/examples/own_module.py:Brief"


@pytest.fixture(scope="module")
def color_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("colors")
    rows = []
    for color in COLORS:
        Image.new("RGB", (64, 64), color).save(directory / f"{color}.png")
        rows += [
            {"image": f"{color}.png", "question": "What color is this?", "answer": color},
            {"image": f"{color}.png", "question": "Which color is the picture?", "answer": color},
            {"image": f"{color}.png", "question": "Who painted it?", "answer": "nobody knows"},
        ]
    return write_jsonl(directory / "questions.jsonl", rows)


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", sorted(OPTIMIZERS.keys() - {"constants"}))
def test_optimizer_runs_on_images_within_its_budget(optimizer, color_file, tmp_path, small_config, monkeypatch):
    proposer_lm = build_scripted_lm(lambda _: {"Answer in one word.": 2, "{}": 1})  # A real one takes a minute.
    monkeypatch.setattr("hopscope.tuning.dspy_optimizers._get_proposer_lm", lambda _: proposer_lm)
    program_file = tmp_path / "tuned.json"
    result = hopscope.optimize(
        color_file, optimizer=optimizer, out=program_file, config=small_config, budget=24, shots=1, keep_any=True
    )
    assert result["spent"] <= 24
    assert result["held_out"]["n"] == 3
    assert result["errors"] == 0
    holdout_color = result["split"]["held_out"]["images"][0].removesuffix(".png")
    assert f"{holdout_color}-" not in program_file.read_text()
    assert "base64" not in program_file.read_text()
    holdout_image = color_file.with_name(f"{holdout_color}.png")
    (call,) = hopscope.prompts(holdout_image, "What color is it?", program_file, small_config)
    assert call["output"]
    if optimizer in ("labeled", "bootstrap", "nearest"):
        assert call["text"].count("<image>") == 2


@pytest.mark.parametrize(("parameters", "expected_limit"), [(500_000_000, 48), (7_000_000_000, None), (None, None)])
def test_only_a_small_proposer_has_a_short_token_limit(parameters, expected_limit):
    with use_scripted_model(lambda _: "yes", parameters=parameters):
        proposer_lm = _get_proposer_lm(SimpleNamespace(reflection_lm=None))
    assert proposer_lm.kwargs.get("max_tokens") == expected_limit


@pytest.mark.slow
def test_teacher_bootstraps_demos_for_a_custom_module(color_file, tmp_path):
    program_file = tmp_path / "tuned.json"
    command = ["optimize", color_file, "--program", CUSTOM_PROGRAM, "--out", program_file]
    command += ["--optimizer", "BootstrapFewShot", "--keep-any", "--budget", 3, "--shots", 1, "--holdout", 1]
    command += ["--set", f"vlm.model={SMALL_VLM}", "--set", "vlm.image_size=512", "--set", "teacher.image_size=512"]
    result = invoke_cli(*command, "--set", f"teacher.model={hopscope.Config().vlm.model}", "--json")
    assert result.exit_code == 0
    assert json.loads(result.stdout)["optimizer"] == "bootstrap"
    assert any(predictor.demos for predictor in hopscope.load_program(CUSTOM_PROGRAM, program_file).predictors())

    corrupt_model = tmp_path / "corrupt"
    corrupt_model.mkdir()
    (corrupt_model / "model.safetensors").write_text("no weights")
    saved_content = program_file.read_text()
    result = invoke_cli(*command, "--set", f"teacher.model={corrupt_model}")
    assert result.exit_code == 2
    assert str(corrupt_model) in result.stderr
    assert "be loaded" in result.stderr
    assert program_file.read_text() == saved_content


@pytest.mark.slow
def test_ktprompt_learns_a_new_relation_from_gold_paths(tmp_path):
    """The gold paths use the relation "grips", which neither the built-in demos nor the guide would produce."""
    rows = [
        {"question": f"What is the {person} holding?", "answer": item, "path": [[person, "grips", item]]}
        for person in ("man", "girl", "chef", "boy")
        for item in ("kite", "spoon", "rope", "mug")
    ]
    program_file = tmp_path / "tuned.json"
    config = hopscope.Config()
    result = hopscope.optimize(rows, optimizer="nearest", metric="path", out=program_file, config=config, keep_any=True)
    assert result["held_out"]["before"] == 0
    assert result["held_out"]["after"] == 100

    new_file = write_jsonl(tmp_path / "new.jsonl", [{**rows[0], "question": "What is the judge holding?"}])
    hopscope.analyze(new_file, paths="ktprompt", state=program_file, out=tmp_path / "run", config=config)
    assert read_jsonl(tmp_path / "run/predictions.jsonl")[0]["path"] == [["judge", "grips", "kite"]]


@pytest.mark.slow
def test_constants_of_best_are_tuned_and_saved(color_file, tmp_path, small_config):
    rows = [{"image": f"{color}.png", "question": "Is it raining?", "answer": "no"} for color in COLORS]
    data_file = write_jsonl(color_file.with_name("rain.jsonl"), rows)
    program_file = tmp_path / "tuned.json"
    program = hopscope.Best()
    program.judge.verify.lm = build_scripted_lm(lambda _: {"no": 0.55, "yes": 0.45})
    result = hopscope.optimize(
        data_file,
        optimizer="constants",
        program=program,
        out=program_file,
        config=small_config,
        budget=40,
        keep_any=True,
    )
    assert result["held_out"]["before"] == 0
    assert result["held_out"]["after"] == 100
    assert hopscope.load_program(program_file).reluctance == 0


@pytest.mark.slow
def test_data_frame_is_tuned_for_a_custom_metric(color_file, tmp_path, small_config):
    def is_short(example, prediction, trace=None):
        return len(prediction.answer) < 40

    result = hopscope.optimize(
        pandas.DataFrame(read_jsonl(color_file)),
        images=color_file.parent,
        metric=is_short,
        out=tmp_path / "tuned.json",
        config=small_config,
        optimizer="labeled",
        budget=24,
        shots=1,
        holdout=3,
    )
    assert result["held_out"]["n"] == 3
    assert result["held_out"]["before"] == 100


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "labeled", "limit": 3}, "at least 2 different images"),
        ({"optimizer": "mipro", "budget": 5}, "larger budget than 5"),
        ({"budget": 5}, "larger budget than 19 runs, got 5"),
        ({"shots": -1}, "`shots` must be greater than 0, got -1"),
        ({"minutes": float("nan")}, "`minutes` must be greater than 0, got nan"),
        ({"keep_any": True}, "--keep-any does not apply"),
        ({"optimizer": "gepaa"}, "did you mean gepa"),
    ],
)
def test_invalid_options_are_rejected(options, message, color_file, tmp_path, monkeypatch):
    config, _ = build_scripted_config(monkeypatch, None)
    with pytest.raises(hopscope.InputError, match=message):
        hopscope.optimize(color_file, out=tmp_path / "tuned.json", config=config, **options)
