"""Several runs that execute their samples in one pool."""

from functools import partial

import dspy
import pytest
from scripted import build_scripted_config
from support import read_jsonl, write_jsonl

import hopscope
from hopscope import user_code
from hopscope.config import EngineSettings
from hopscope.errors import ModelError
from hopscope.runtime import interleaving
from hopscope.runtime.interleaving import run_interleaved

LAZY_IMPORT_PROGRAM = """
import dspy

class Program(dspy.Module):
    def forward(self, image, question):
        import answer_source
        return dspy.Prediction(answer=answer_source.ANSWER)
"""


class RecordingProgram(dspy.Module):
    def __init__(self, name, record_call):
        super().__init__()
        self.name = name
        self.record_call = record_call

    def forward(self, image, question):
        self.record_call(self.name, str(question))
        return dspy.Prediction(answer=self.name)


@pytest.fixture
def build_run(tmp_path, photos, monkeypatch):
    """Return a function that builds the `evaluate` call of one run, on three questions and one thread."""
    monkeypatch.setattr(user_code, "_latest_sibling_files", set())
    images = {"q1": "coffee.jpg", "q2": "cat.jpg", "q3": "coffee.jpg"}
    rows = [{"question": question, "image": image, "answer": "a"} for question, image in images.items()]
    data = write_jsonl(tmp_path / "questions.jsonl", rows)
    scripted_config, _ = build_scripted_config(monkeypatch, "unused")
    config = scripted_config.model_copy(update={"engine": EngineSettings(concurrency=1)})

    def build(name, record_call=lambda *_: None, program=None):
        program = program or RecordingProgram(name, record_call)
        return partial(hopscope.evaluate, data, images=photos, out=tmp_path / name, program=program, config=config)

    return build


def record_call_order(build_run, names):
    calls = []
    run_interleaved([build_run(name, lambda *call: calls.append("-".join(call))) for name in names])
    return " ".join(calls)


def test_runs_proceed_image_by_image_and_question_by_question(build_run):
    assert record_call_order(build_run, "ab") == "a-q2 b-q2 a-q1 b-q1 a-q3 b-q3"


def test_runs_beyond_the_limit_form_the_next_group(build_run, monkeypatch):
    monkeypatch.setattr(interleaving, "_MAX_OPEN_RUNS", 2)
    assert record_call_order(build_run, "abc") == "a-q2 b-q2 a-q1 b-q1 a-q3 b-q3 c-q2 c-q1 c-q3"


def test_each_run_gets_its_own_rows(build_run):
    summaries = run_interleaved([build_run("a"), build_run("b")])
    assert [summary["accuracy"] for summary in summaries] == [100, 0]


def test_error_stops_only_its_own_run(build_run, tmp_path):
    def raise_model_error(*_):
        raise ModelError("the server is down")

    with pytest.raises(ModelError, match="the server is down"):
        run_interleaved([build_run("a"), build_run("b", raise_model_error), build_run("c")])
    assert [(tmp_path / name / "summary.json").exists() for name in "abc"] == [True, False, True]


def test_each_user_file_imports_from_its_own_directory(build_run, tmp_path):
    runs = []
    for name in "ab":
        directory = tmp_path / f"source-{name}"
        directory.mkdir()
        (directory / "program.py").write_text(LAZY_IMPORT_PROGRAM)
        (directory / "answer_source.py").write_text(f"ANSWER = {name!r}")
        runs.append(build_run(name, program=f"{directory}/program.py:Program"))
    run_interleaved(runs)
    assert [read_jsonl(tmp_path / name / "predictions.jsonl")[0]["response"] for name in "ab"] == ["a", "b"]
