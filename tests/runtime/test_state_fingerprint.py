"""A run's and a metric's identity cover the values that their source files do not show."""

import json
import subprocess
import sys
from functools import partial

import dspy
import pytest
from scripted import build_scripted_config
from support import write_jsonl

import hopscope
from hopscope.errors import InputError, RunDirectoryError
from hopscope.eval.scorer import build_scorer
from hopscope.runtime.program_identity import describe_program_state

PROGRAM = """
import functools, os, re, threading
from pathlib import Path
import dspy
FILE = Path(__file__).with_name("answer.txt")
{setup}
class Program(dspy.Module):
    {member}
    def forward(self, image, question):
        return dspy.Prediction(answer={expression})
"""
DATA_FRAME_INIT = (
    "def __init__(self): self.table = pandas.DataFrame({'text': ['x'] * 99 + [FILE.read_text()] + ['x'] * 99})"
)
KNOWN_DEPENDENCIES = {
    "global": ("PROMPT = FILE.read_text()", "", "PROMPT"),
    "environment_constant": ("PROMPT = os.environ['ANSWER']", "", "PROMPT"),
    "environment_variable": ("", "", "os.environ['ANSWER']"),
    "class_attribute": ("", "prompt = FILE.read_text()", "self.prompt"),
    "cached_helper": (
        "PROMPT = FILE.read_text()\n@functools.cache\ndef get_prompt(): return PROMPT",
        "",
        "get_prompt()",
    ),
    "imported_module": ("import settings", "", "settings.PROMPT"),
    "pattern": ("PATTERN = re.compile('(?#' + 'x' * 300 + ')' + FILE.read_text())", "", "PATTERN.pattern[-3:]"),
    "signature": (
        "PREDICT = dspy.Predict(dspy.Signature('a -> b', FILE.read_text()))",
        "",
        "PREDICT.signature.instructions",
    ),
    "data_frame": ("import pandas", DATA_FRAME_INIT, "self.table.text[99]"),
}
CALLS = []


class CountingProgram(dspy.Module):
    def forward(self, image, question):
        CALLS.append(question)
        return dspy.Prediction(answer="cat")


class ThresholdMetric:
    def __init__(self, tolerance):
        self.tolerance = tolerance

    def __call__(self, example, prediction):
        return len(prediction.answer) <= self.tolerance


def match_any(example, prediction, accepted):
    return prediction.answer in accepted


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    config, _ = build_scripted_config(monkeypatch, lambda _: "cat")
    data = write_jsonl(tmp_path / "questions.jsonl", [{"question": "Who?", "answer": "cat"}])
    return partial(hopscope.evaluate, data, out=tmp_path / "run", config=config)


@pytest.fixture
def set_answer(tmp_path, monkeypatch):
    def write_answer(answer):
        (tmp_path / "answer.txt").write_text(answer)
        monkeypatch.setenv("ANSWER", answer)

    write_answer("cat")
    return write_answer


def write_program(directory, setup, member, expression):
    (directory / "settings.py").write_text("import os\nPROMPT = os.environ['ANSWER']")
    (directory / "program.py").write_text(PROGRAM.format(setup=setup, member=member, expression=expression))
    return f"{directory / 'program.py'}:Program"


@pytest.mark.slow
@pytest.mark.parametrize("name", KNOWN_DEPENDENCIES)
def test_changed_value_is_refused_and_an_unchanged_one_resumes(evaluate, set_answer, tmp_path, name):
    program = write_program(tmp_path, *KNOWN_DEPENDENCIES[name])
    first_rows = evaluate(program=program).rows
    assert first_rows[0]["score"] == 1
    assert evaluate(program=program).rows == first_rows
    set_answer("dog")
    with pytest.raises(RunDirectoryError, match="different run"):
        evaluate(program=program)


@pytest.mark.parametrize(
    "parts", [("", "", "FILE.read_text()"), ("LINES = (line for line in [FILE.read_text()])", "", "next(LINES)")]
)
def test_program_with_unknown_state_runs_again(evaluate, set_answer, tmp_path, caplog, parts):
    program = write_program(tmp_path, *parts)
    assert evaluate(program=program)["accuracy"] == 100
    set_answer("dog")
    assert evaluate(program=program)["accuracy"] == 0
    assert "all questions run again" in caplog.text


def test_log_that_the_program_appends_to_does_not_prevent_resuming(evaluate):
    CALLS.clear()
    evaluate(program=CountingProgram())
    evaluate(program=CountingProgram())
    assert len(CALLS) == 1


def test_edited_grounder_is_refused(evaluate, tmp_path):
    grounder_file = tmp_path / "grounder.py"
    overrides = ["vlm.backend=openai", "vlm.url=http://127.0.0.1", f"grounder={grounder_file}:Grounder"]
    config = hopscope.load_config(None, overrides)
    grounder_file.write_text("class Grounder: threshold = 1")
    evaluate(config=config)
    grounder_file.write_text("class Grounder: threshold = 2")
    with pytest.raises(RunDirectoryError, match="grounder_files"):
        evaluate(config=config)


def describe_with_lm(**options):
    program = hopscope.Direct()
    program.set_lm(dspy.LM("openai/model", **options))
    return describe_program_state(program)


@pytest.mark.parametrize("options", [{"temperature": 0.7}, {"api_base": "http://127.0.0.1/other"}])
def test_state_covers_the_options_of_a_predictors_model(options):
    assert describe_with_lm(**options) != describe_with_lm()


def test_state_does_not_depend_on_an_api_key():
    assert describe_with_lm(api_key="first") == describe_with_lm(api_key="second")


def test_builtin_program_has_no_state():
    assert describe_program_state(hopscope.Direct()) is None


@pytest.mark.parametrize(
    "build_metric",
    [
        lambda value: partial(match_any, accepted=[value]),
        lambda value: lambda example, prediction, limit=value: len(prediction.answer) < limit,
        lambda value: partial(match_any, accepted={"key": {value}}),
        ThresholdMetric,
        lambda value: ThresholdMetric(value).__call__,
    ],
)
def test_metric_name_follows_its_bound_values(build_metric):
    names = [build_scorer(build_metric(value)).name for value in (0, 0, 2)]
    assert names[0] == names[1]
    assert names[0] != names[2]


def test_runs_scored_by_different_partials_are_not_compared(evaluate, tmp_path):
    for answer in ("cat", "dog"):
        evaluate(out=tmp_path / answer, metric=partial(match_any, accepted=[answer]))
    with pytest.raises(InputError, match="was scored by match_any"):
        hopscope.compare(tmp_path / "cat", tmp_path / "dog")


@pytest.mark.slow
def test_state_is_equal_in_another_process(set_answer, tmp_path):
    setup = "WORDS = {'a', 'b', 'c', ('d', 'e')}\nLOCK = threading.Lock()\nimport pandas"
    member = DATA_FRAME_INIT + "; self.predict = dspy.ChainOfThought('question -> answer')"
    program = write_program(tmp_path, setup, member, "str((WORDS, LOCK, question in {'x', 'y'}))")
    script = (
        "import sys, hopscope; from hopscope.runtime.program_identity import describe_program_state;"
        "print(describe_program_state(hopscope.load_program(sys.argv[1])))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, program], text=True).strip()
    assert output == describe_program_state(hopscope.load_program(program))
    assert len(output) == 64


def test_manifest_records_the_commit_of_the_programs_repository(evaluate, set_answer, tmp_path):
    program = write_program(tmp_path, "", "", "'cat'")
    git = ["git", "-C", tmp_path, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "answer.txt"], ["commit", "-m", "Add an answer"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    set_answer("changed")
    evaluate(program=program)
    assert json.loads((tmp_path / "run/run.json").read_text())["git"] == {"commit": commit, "dirty": True}
