"""Run each script in examples/ on a real model."""

import json
import re
import runpy
import shutil
import sys
from importlib.resources import files
from pathlib import Path

import pytest
from support import invoke_cli, read_jsonl

import hopscope

EXAMPLES = Path(__file__).parents[1] / "examples"
pytestmark = pytest.mark.slow


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)

    def run_script(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run_script


def test_script_evaluation(run_example):
    assert run_example("script_evaluation.py").count("% of 12, with 0 errors") == 2
    assert "Is the saucer blue?" in Path("runs/report.html").read_text()


def test_tune_demonstrations(run_example):
    assert "What is the spoon made of?" in run_example("tune_demonstrations.py")
    assert len(hopscope.load_program("runs/tuned.json").predict.demos) == 2


def test_swap_back_end(run_example):
    assert run_example("swap_back_end.py").count("% of 12, with 0 errors") == 2
    assert hopscope.load_config(EXAMPLES / "data/server.toml").vlm.backend == "llama-server"


def test_analyze_own_data(run_example):
    assert "2-hop:" in run_example("analyze_own_data.py")
    rows = {row["question"]: row for row in read_jsonl(Path("runs/hops/predictions.jsonl"))}
    assert [rows[text]["hops"] for text in ("What animal is this?", "What is on the saucer under the cup?")] == [0, 2]


def test_three_hop_set(run_example):
    run_example("three_hop_set.py")
    generated = hopscope.read_questions("runs/three_hops.json").examples
    assert (3, "coffee.png", "coffee") in {(example.hops, example.image, example.answer) for example in generated}
    moved_file = Path("runs/three_hops.json").rename("moved.json")  # without its run directory
    assert hopscope.report(moved_file, out="moved.html")["questions"] == len(generated)


def test_own_task(tmp_path, small_config):
    data_file = EXAMPLES / "data/questions.csv"
    options = {"task": f"{EXAMPLES}/own_task.py:Lenient", "limit": 2}
    summary = hopscope.evaluate(data_file, images=files("skimage.data"), config=small_config, out=tmp_path, **options)
    assert summary["metric"].split()[0] == "has_shared_word"
    assert summary["by"]["first_word"]["What"]["n"] == 2
    assert summary.rows[0]["score"] == 1
    assert json.loads((tmp_path / "submission.json").read_text())["1"] == "cat"
    assert hopscope.score(data_file, tmp_path, **options)["accuracy"] == summary["accuracy"]


def test_nightly_workflow(run_example, tmp_path):
    """Run the workflow's own `hopscope` commands, on the first questions of its suite."""
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    suite_file = Path("examples/nightly/suite.toml")
    suite_file.write_text(suite_file.read_text().replace("[data.photos]", "[data.photos]\nlimit = 2"))
    runpy.run_path("examples/nightly/copy_images.py")
    commands = re.findall(r"(?m)^ +hopscope (.+)", Path("examples/nightly/workflow.yml").read_text())
    assert [invoke_cli(*command.split()).exit_code for command in commands] == [0, 0]
    assert "Invocation 1 passed" in Path("runs/nightly/summary.md").read_text()
    assert "photos/small/cot #1" in Path("report.html").read_text()
