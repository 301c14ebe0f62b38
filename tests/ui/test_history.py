"""The report of a suite's directory, and control characters in the report's tables."""

import pytest
from playwright.sync_api import expect
from scripted import build_scripted_config
from support import write_jsonl

import hopscope

PROGRAM = """
import dspy

class Constant(dspy.Module):
    def forward(self, image, question):
        return dspy.Prediction(answer={answer!r})
"""
SUITE = """
data = {"<b>pets</b>" = "questions.jsonl"}
programs = {constant = "program.py:Constant"}
gates = [{min_accuracy = 50}]
"""


@pytest.fixture
def run_with_answer(tmp_path, monkeypatch):
    """Return a function that runs one invocation of a suite whose program always gives `answer`."""
    rows = [{"question": f"Q{index}?", "answer": "cat", "topic": "a\x1b[31mb\x07"} for index in range(4)]
    write_jsonl(tmp_path / "questions.jsonl", rows)
    (tmp_path / "suite.toml").write_text(SUITE)
    config, _ = build_scripted_config(monkeypatch, lambda message: "unused")

    def run_invocation(answer):
        (tmp_path / "program.py").write_text(PROGRAM.format(answer=answer))
        with hopscope.using(config):
            hopscope.run_suite(tmp_path / "suite.toml", out=tmp_path / "out")

    return run_invocation


@pytest.mark.slow
def test_report_plots_each_invocation(run_with_answer, open_page, tmp_path):
    for answer in ("cat", "cat", "wrong"):
        run_with_answer(answer)
    hopscope.report(tmp_path / "out", out=tmp_path / "report.html")
    page = open_page((tmp_path / "report.html").as_uri())
    expect(page.locator(".history-chart h3")).to_have_text("<b>pets</b>")
    expect(page.locator(".history-chart circle")).to_have_count(2)
    expect(page.locator(".history-chart rect")).to_have_count(1)
    expect(page.locator("#history li")).to_contain_text("at least 50: overall 0.00 on 4 questions")
    expect(page.locator(".history-chart svg")).to_have_css("position", "static")  # unlike the boxes on a photograph


@pytest.mark.parametrize(("name", "expected_text"), [("report.csv", ",'=1,0.0,,ab\r\n"), ("report.md", "topic: ab |")])
def test_tables_have_no_control_characters(run_with_answer, tmp_path, name, expected_text):
    run_with_answer("\x1b[2J\x00=1")
    hopscope.report(tmp_path / "out", out=tmp_path / name, by=["topic"])
    assert expected_text in (tmp_path / name).read_bytes().decode()
