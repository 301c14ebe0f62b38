"""Running a data set into a run directory: its files, resuming, and the identity of a run."""

import json
import shutil

import dspy
import pytest
from scripted import build_scripted_config
from support import build_aokvqa_record, build_gqa_record, read_jsonl, write_json, write_jsonl

import hopscope
from hopscope.errors import RunDirectoryError
from hopscope.runtime.run_directory import open_run


class LastWordProgram(dspy.Module):
    """Answers with the question's last word, and records its inputs."""

    def __init__(self, token="sk-secret"):
        super().__init__()
        self.token = token
        self.received_inputs = []

    def forward(self, **inputs):
        self.received_inputs.append(inputs)
        return dspy.Prediction(answer=inputs["question"].split()[-1], source_image=inputs["image"])


@pytest.fixture
def evaluate(tmp_path, photos, monkeypatch):
    """Return a function that evaluates a program on four GQA questions, into `tmp_path / "run"`."""
    records = {f"0{number}": build_gqa_record(f"Say {number}", str(number)) for number in range(4)}
    defaults = {
        "data": write_json(tmp_path / "questions.json", records),
        "out": tmp_path / "run",
        "images": shutil.copytree(photos, tmp_path / "images"),
        "config": build_scripted_config(monkeypatch, lambda _: "cat")[0],
    }
    return lambda program, **options: hopscope.evaluate(program=program, **defaults | options)


def test_program_receives_only_the_image_and_question(evaluate):
    program = LastWordProgram()
    assert evaluate(program)["accuracy"] == 100
    assert {tuple(inputs) for inputs in program.received_inputs} == {("image", "question")}


def test_row_holds_the_result_and_serialized_outputs(evaluate, tmp_path):
    evaluate(LastWordProgram())
    row = read_jsonl(tmp_path / "run/predictions.jsonl")[0]
    assert row["score"] == 1
    assert row["hops"] == 0
    assert row["error"] is None
    assert row["outputs"]["source_image"] == "[image]"


@pytest.mark.parametrize("predictions", ["run", "run/submission.json"])
def test_run_and_its_submission_can_be_scored(evaluate, tmp_path, predictions):
    evaluate(LastWordProgram())
    assert hopscope.score(tmp_path / "questions.json", tmp_path / predictions)["accuracy"] == 100


@pytest.mark.parametrize(("lost_byte_count", "expected_call_count"), [(1, 0), (20, 1)])
def test_resume_after_a_torn_line(evaluate, tmp_path, lost_byte_count, expected_call_count):
    evaluate(LastWordProgram())
    rows_file = tmp_path / "run/predictions.jsonl"
    rows_file.write_bytes(rows_file.read_bytes()[:-lost_byte_count])
    program = LastWordProgram()
    assert evaluate(program)["n"] == 4
    assert len(program.received_inputs) == expected_call_count
    assert sorted(row["id"] for row in read_jsonl(rows_file)) == ["00", "01", "02", "03"]


@pytest.mark.parametrize(
    ("program", "options", "message"),
    [
        ("direct", {}, "program.program"),
        (LastWordProgram("other"), {}, "attributes_sha256"),
        (LastWordProgram(), {"limit": 2}, "data.questions"),
    ],
)
def test_different_run_is_refused_and_loses_no_rows(evaluate, tmp_path, program, options, message):
    evaluate(LastWordProgram())
    rows_before = (tmp_path / "run/predictions.jsonl").read_text()
    with pytest.raises(RunDirectoryError, match=message):
        evaluate(program, **options)
    assert (tmp_path / "run/predictions.jsonl").read_text() == rows_before


def test_changed_image_is_refused(evaluate, tmp_path):
    evaluate(LastWordProgram())
    shutil.copy(tmp_path / "images/coffee.jpg", tmp_path / "images/cat.jpg")
    with pytest.raises(RunDirectoryError, match="not the image"):
        evaluate(LastWordProgram())


@pytest.mark.slow
def test_changed_image_size_is_refused(evaluate, small_config):
    evaluate(LastWordProgram(), config=small_config)
    config = hopscope.load_config(overrides=[f"vlm.model={small_config.vlm.model}", "vlm.image_size=256"])
    with pytest.raises(RunDirectoryError, match="image_size was 512"):
        evaluate(LastWordProgram(), config=config)


def test_locked_directory_is_refused(evaluate, tmp_path):
    with open_run(tmp_path / "run", {}, {}), pytest.raises(RunDirectoryError, match="another process"):
        evaluate(LastWordProgram())


def test_directory_of_another_tool_is_refused(evaluate, tmp_path):
    write_jsonl(tmp_path / "predictions.jsonl", [{"mine": True}])
    with pytest.raises(RunDirectoryError, match="not a hopscope run"):
        evaluate(LastWordProgram(), out=tmp_path)


def test_unreadable_images_fail_alone_and_are_retried(evaluate, tmp_path):
    images = tmp_path / "images"
    (images / "truncated.jpg").write_bytes((images / "cat.jpg").read_bytes()[:3000])
    names = ("cat", "truncated", "missing")
    rows = [{"image": f"{name}.jpg", "question": "What animal is this?", "answer": "Cat"} for name in names]
    data = write_jsonl(tmp_path / "own.jsonl", rows)

    class DecodingProgram(dspy.Module):
        def forward(self, image, question):
            image.to_pil()
            return dspy.Prediction(answer="cat")

    summary = evaluate(DecodingProgram(), data=data)
    assert summary["correct"] == 1
    assert summary["errors"] == 2
    assert "truncated.jpg" in summary.rows[1]["error"]
    assert "missing.jpg" in summary.rows[2]["error"]

    for name in names[1:]:
        shutil.copy(images / "cat.jpg", images / f"{name}.jpg")
    assert evaluate(DecodingProgram(), data=data)["accuracy"] == 100
    assert len(read_jsonl(tmp_path / "run/predictions.jsonl")) == 3


def test_api_keys_stay_out_of_the_run_directory(evaluate, tmp_path):
    program = LastWordProgram()
    program.unused = dspy.Predict("a -> b", api_key="sk-secret")
    program.unused.lm = dspy.LM("openai/x", api_key="sk-secret", extra_headers={"Authorization": "sk-secret"})
    evaluate(program)
    assert [file.name for file in (tmp_path / "run").iterdir() if "sk-secret" in file.read_text()] == []


def test_active_config_is_the_default(evaluate, tmp_path, monkeypatch):
    config, _ = build_scripted_config(monkeypatch, lambda _: "cat")
    with hopscope.using(config):
        evaluate(LastWordProgram(), config=None)
    assert json.loads((tmp_path / "run/run.json").read_text())["config"]["vlm"]["backend"] == "openai"


@pytest.mark.slow
def test_multiple_choice_on_a_real_model(evaluate, tmp_path, small_config):
    shutil.copy(tmp_path / "images/cat.jpg", tmp_path / "images/000000000001.jpg")
    data = write_json(tmp_path / "aokvqa.json", [build_aokvqa_record("a", ["cat"] * 10)])
    assert evaluate("apcot", data=data, multiple_choice=True, config=small_config)["accuracy"] == 100
    assert json.loads((tmp_path / "run/submission.json").read_text()) == {"a": {"multiple_choice": "Cat"}}
    with pytest.raises(hopscope.InputError, match="was run with --multiple-choice"):
        hopscope.score(data, tmp_path / "run")
