"""A run records how each predictor's guide was applied, and `compare` shows a difference."""

import json

import dspy
import pytest
from scripted import build_scripted_config

import hopscope
from hopscope.signatures.answering import Answer

ROWS = [{"question": question, "answer": "cat"} for question in ("Who?", "What?")]


class AnimalGuide:
    def pattern(self, inputs):
        return "(cat|dog)"


class GuidedProgram(dspy.Module):
    def __init__(self, demos=()):
        super().__init__()
        self.predict = hopscope.Predictor(Answer, guide=AnimalGuide())
        self.predict.demos = list(demos)

    def forward(self, image, question):
        return self.predict(image=image, question=question)


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    config, _ = build_scripted_config(monkeypatch, lambda _: "cat")

    def evaluate_into(run_name, guide="on", demos=()):
        run_config = config.model_copy(update={"guide": guide})
        return hopscope.evaluate(ROWS, program=GuidedProgram(demos), out=tmp_path / run_name, config=run_config)

    return evaluate_into


@pytest.fixture
def conflicting_demo(photos):
    image = hopscope.ImageFile(photos / "cat.jpg")
    return dspy.Example(image=image, question="Which bird?", choices=["owl", "hen"], answer="owl")


def test_rows_and_summary_record_the_applied_guide(evaluate, tmp_path):
    summary = evaluate("run")
    assert summary.rows[0]["guides"] == {"GuidedProgram.predict": {"narrowed": 1, "forced": 0, "skipped": {}}}
    stored_summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert stored_summary["guides"] == {"GuidedProgram.predict": {"narrowed": 2, "forced": 0, "skipped": {}}}


def test_summary_names_the_demo_that_disabled_a_guide(evaluate, conflicting_demo):
    usage = evaluate("run", demos=[conflicting_demo])["guides"]["GuidedProgram.predict"]
    ((reason, count),) = usage["skipped"].items()
    assert "Which bird?" in reason
    assert count == 2
    assert usage["narrowed"] == 0


def test_compare_shows_that_a_demo_disabled_a_guide(evaluate, conflicting_demo, tmp_path):
    evaluate("baseline")
    evaluate("run", demos=[conflicting_demo])
    *_, before, after = hopscope.compare(tmp_path / "baseline", tmp_path / "run")["comparisons"][0]["diff"]
    assert before == "- GuidedProgram.predict guide: applied to 2 completions"
    assert after.startswith("+ GuidedProgram.predict guide: applied to 0 completions; skipped for 2: ")
    assert "Which bird?" in after


def test_compare_shows_that_the_config_disabled_a_guide(evaluate, tmp_path):
    evaluate("baseline")
    evaluate("run", guide="off")
    assert hopscope.compare(tmp_path / "baseline", tmp_path / "run")["comparisons"][0]["diff"] == [
        "- guide: on",
        "+ guide: off",
        "- GuidedProgram.predict guide: applied to 2 completions",
        "+ GuidedProgram.predict guide: applied to 0 completions; skipped for 2: guide=off",
    ]


def test_compare_shows_nothing_for_equal_guides(evaluate, tmp_path):
    evaluate("baseline")
    evaluate("run")
    assert hopscope.compare(tmp_path / "baseline", tmp_path / "run")["comparisons"][0]["diff"] == []
