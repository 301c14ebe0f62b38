"""Comparing runs with `compare` and `sweep`."""

import json

import dspy
import pytest
from scripted import build_scripted_config
from support import invoke_cli, read_jsonl, write_jsonl

import hopscope


class ThresholdProgram(dspy.Module):
    """Answers correctly the questions whose number is below `correct_count`."""

    def __init__(self, correct_count):
        super().__init__()
        self.correct_count = correct_count

    def forward(self, image, question):
        return dspy.Prediction(answer="yes" if int(question) < self.correct_count else "no")


@pytest.fixture
def create_run(tmp_path, photos, monkeypatch):
    """Return a function that evaluates a `ThresholdProgram` on 20 images, and returns the run directory."""
    config, _ = build_scripted_config(monkeypatch, lambda _: "yes")
    for number in range(20):
        (tmp_path / f"{number}.jpg").symlink_to(photos / "cat.jpg")

    def create(correct_count, numbers=range(60), metric=None):
        rows = [
            {"image": f"{number % 20}.jpg", "question": number, "answer": "yes", "hops": number % 2}
            for number in numbers
        ]
        data = write_jsonl(tmp_path / "questions.jsonl", rows)
        directory = tmp_path / f"run-{correct_count}-{numbers.start}-{numbers.stop}"
        hopscope.evaluate(data, out=directory, program=ThresholdProgram(correct_count), config=config, metric=metric)
        return directory

    return create


def test_small_change_is_within_noise(create_run):
    runs = [create_run(20), create_run(22)]
    (comparison,) = hopscope.compare(*runs)["comparisons"]
    assert comparison["verdict"] == "within noise"
    assert comparison["fixed"] == 2
    assert comparison["broken"] == 0
    assert {question["question"]: question["after"] for question in comparison["fixed_questions"]} == {
        "20": "yes",
        "21": "yes",
    }
    assert "within noise" in invoke_cli("compare", *runs).stdout


def test_large_change_is_better(create_run):
    (comparison,) = hopscope.compare(create_run(20), create_run(50))["comparisons"]
    assert comparison["verdict"] == "better"
    assert comparison["difference"] == 50
    assert comparison["by_hops"]["1"]["fixed"] == 15


def test_runs_are_compared_on_shared_questions(create_run):
    result = invoke_cli("compare", create_run(9), create_run(9, range(40)))
    assert "cover different questions. Compared on the 40" in result.stdout


def test_equal_ids_of_different_questions_are_not_paired(create_run):
    result = invoke_cli("compare", create_run(9, range(20)), create_run(9, range(20, 40)))
    assert result.exit_code == 2
    assert "share none" in result.stderr


def test_run_with_another_metric_is_rescored_in_memory_with_a_warning(create_run, caplog):
    run = create_run(30, metric=lambda example, prediction: 0.25)
    rows_before = (run / "predictions.jsonl").read_text()
    (comparison,) = hopscope.compare(create_run(20), run)["comparisons"]
    assert comparison["after"] == 50
    assert "<lambda>" in comparison["rescored_from"]
    assert "rescored by the baseline's metric" in caplog.text
    assert (run / "predictions.jsonl").read_text() == rows_before


def test_rescoring_is_refused_if_the_metric_no_longer_gives_the_baselines_scores(create_run):
    rows_file = create_run(20) / "predictions.jsonl"
    write_jsonl(rows_file, [row | {"score": 1.0} for row in read_jsonl(rows_file)])
    with pytest.raises(hopscope.InputError, match="with the other's --metric"):
        hopscope.compare(rows_file.parent, create_run(30, metric="exact"))


def test_fail_if_worse_sets_the_exit_status(create_run):
    better_run = create_run(50)
    worse_run = create_run(20)
    assert invoke_cli("compare", better_run, worse_run, "--fail-if-worse").exit_code == 1
    assert invoke_cli("compare", worse_run, better_run, "--fail-if-worse").exit_code == 0


@pytest.mark.parametrize(("threshold", "exit_code"), [(33, 0), (34, 1)])
def test_fail_under_sets_the_exit_status_and_still_prints_json(create_run, tmp_path, threshold, exit_code):
    run = create_run(20)
    result = invoke_cli("score", tmp_path / "questions.jsonl", run, "--json", "--fail-under", threshold)
    assert result.exit_code == exit_code
    assert json.loads(result.stdout)["n"] == 60


@pytest.mark.slow
def test_sweep_loads_each_model_once(tmp_path, photos, monkeypatch):
    from tiny_models import save_tiny_model

    from hopscope.backends.engine import model_loader  # imports torch, which the other tests here do not need

    monkeypatch.setenv("HOPSCOPE_CACHE", str(tmp_path / "cache"))
    loaded_names = []
    load_decoder = model_loader.load_decoder

    def record_load(checkpoint, engine_settings):
        loaded_names.append(checkpoint.name)
        return load_decoder(checkpoint, engine_settings)

    monkeypatch.setattr(model_loader, "load_decoder", record_load)
    data = write_jsonl(
        tmp_path / "questions.jsonl", [{"image": "cat.jpg", "question": "What animal?", "answer": "cat"}]
    )
    model_names = [str(save_tiny_model(name, tmp_path / name)) for name in ("llava", "gemma3")]
    invoke_cli(
        *("sweep", data, "--images", photos, "--out", tmp_path / "sweep"),
        *("--program", "direct", "--program", "cot", "--model", model_names[0], "--model", model_names[1]),
    )
    rows = json.loads((tmp_path / "sweep/sweep.json").read_text())["rows"]
    assert [row["program"] for row in rows] == ["direct", "cot"] * 2
    assert loaded_names == model_names

    hopscope.ask(None, "Was this model unloaded?", config=hopscope.load_config(None, [f"vlm.model={model_names[0]}"]))
    assert loaded_names == [*model_names, model_names[0]]
