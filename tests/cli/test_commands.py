"""Test the commands end to end: their output, exit statuses and imports."""

import json
import signal
import subprocess
import sys
from functools import partial

import pytest
from support import SMALL_VLM, build_gqa_record, invoke_cli, read_jsonl, wait_until, write_json, write_jsonl
from typer.main import get_command

from hopscope.cli import app, options
from hopscope.tasks.metrics import METRICS

NOISY_PROGRAM = """
import os, time
import dspy

class Noisy(dspy.Module):
    def forward(self, image, question):
        print("debug output")
        if int(question) >= 3 and os.path.exists(__file__ + ".stall"):
            time.sleep(120)
        return dspy.Prediction(answer="[bold]\\x1b[2J")
"""


@pytest.fixture
def noisy_options(tmp_path):
    (tmp_path / "noisy.py").write_text(NOISY_PROGRAM)
    return ("--program", f"{tmp_path / 'noisy.py'}:Noisy", "--set", f"vlm.model={SMALL_VLM}")


@pytest.fixture
def gqa_file(tmp_path):
    return write_json(tmp_path / "gqa.json", {"1": build_gqa_record("Who?", "cat")})


def list_commands(group):
    for command in group.commands.values():
        yield from list_commands(command) if hasattr(command, "commands") else [command]


@pytest.mark.slow
@pytest.mark.parametrize(("stop_signal", "expected_status"), [(signal.SIGINT, 1), (signal.SIGKILL, -signal.SIGKILL)])
def test_stopped_run_resumes(tmp_path, photos, noisy_options, stop_signal, expected_status):
    rows = [{"image": "cat.jpg", "question": number, "answer": "x"} for number in range(6)]
    data_file = write_jsonl(tmp_path / "questions.jsonl", rows)
    command = ["eval", data_file, "--images", photos, "--out", tmp_path / "run", *noisy_options]
    rows_file = tmp_path / "run/predictions.jsonl"
    stall_file = tmp_path / "noisy.py.stall"
    stall_file.touch()
    # A shell starts background jobs with SIGINT ignored, and their children inherit that.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    process = subprocess.Popen([sys.executable, "-m", "hopscope", *command], preexec_fn=restore_sigint)
    try:
        wait_until(lambda: rows_file.exists() and rows_file.read_text().count("\n") == 3, timeout=90)
        assert invoke_cli(*command).exit_code == 2  # The run directory is locked.
        process.send_signal(stop_signal)
        assert process.wait(timeout=30) == expected_status
    finally:
        process.kill()
    stall_file.unlink()

    result = invoke_cli(*command, "--json")
    assert result.exit_code == 0
    assert json.loads(result.stdout)["n"] == 6
    assert result.stderr.count("debug output") == 3
    assert sorted(row["id"] for row in read_jsonl(rows_file)) == list("123456")


@pytest.mark.slow
def test_failed_example_exits_with_status_1(tmp_path, noisy_options):
    data_file = write_jsonl(tmp_path / "questions.jsonl", [{"image": "missing.jpg", "question": "1", "answer": "x"}])
    result = invoke_cli("eval", data_file, "--out", tmp_path / "run", *noisy_options)
    assert result.exit_code == 1
    assert "missing.jpg" in result.stderr


@pytest.mark.slow
def test_model_output_is_printed_literally(photos, noisy_options):
    assert invoke_cli("ask", photos / "cat.jpg", "1", *noisy_options).stdout == "Answer: [bold]\\x1b[2J\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--program", "nope"], "unknown program"),
        (["--program", "nope.py:A"], "nope.py: no such file"),
        (["--set", "vlm.dtype=int3"], "vlm: unknown dtype 'int3'"),
        (["--set", "vlm.modle=x"], "'modle': did you mean model?"),
        (["--set", "vlm.model=./no/such/directory"], "./no/such/directory: not on this disk"),
        (["--config", "nope.toml"], "nope.toml"),
    ],
)
def test_invalid_arguments_exit_with_status_2(photos, arguments, message):
    result = invoke_cli("ask", photos / "cat.jpg", "What?", *arguments)
    assert result.exit_code == 2
    assert result.stdout == ""
    assert message in result.stderr


def test_analyze_prints_the_agreement_with_gold(gqa_file, tmp_path):
    output = invoke_cli("analyze", gqa_file, "--paths", "program", "--out", tmp_path / "run").stdout
    assert "Strict match" in output
    assert "gold answers" in output


@pytest.mark.slow
def test_ground_prints_a_table_or_json(photos):
    command = ["ground", photos / "cat.jpg", "cat", "--set", f"vlm.model={SMALL_VLM}", "--set", "vlm.image_size=512"]
    assert "yes" in invoke_cli(*command).stdout
    assert json.loads(invoke_cli(*command, "--json").stdout)[0]["found"] is True


def test_tasks_lists_the_benchmarks():
    tasks = {task["name"]: task for task in json.loads(invoke_cli("tasks", "--json").stdout)}
    assert {"gqa", "mmmu", "docvqa", "refcoco"} <= tasks.keys()
    assert tasks["refcoco"]["metric"] == "iou"
    first_words = {line.split()[0] for line in invoke_cli("tasks").stdout.splitlines() if line.strip()}
    assert tasks.keys() <= first_words


def test_every_parameter_has_a_help_text():
    undocumented = [
        f"{command.name} {parameter.name}"
        for command in list_commands(get_command(app))
        for parameter in command.params
        if not parameter.help
    ]
    assert undocumented == []


def test_help_lists_every_metric():
    assert set(METRICS) <= set(options.METRIC_CHOICES.replace(",", "").split())


def test_help_shows_the_syntax_of_nested_columns():
    assert "a.b[0].c" in invoke_cli("eval", "--help").stdout


@pytest.mark.slow
def test_score_imports_no_model_library(gqa_file, tmp_path):
    predictions_file = write_jsonl(tmp_path / "predictions.jsonl", [{"question_id": 1, "text": "Cat"}])
    command = [sys.executable, "-X", "importtime", "-m", "hopscope", "score", gqa_file, predictions_file, "--json"]
    result = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    assert json.loads(result.stdout)["accuracy"] == 100
    assert {"torch", "dspy", "transformers"}.isdisjoint(result.stderr.split())


@pytest.mark.parametrize(
    ("command", "file_name"),
    [("report", "a.csv"), ("report", "a.md"), ("report", "a.html"), ("merge-submissions", "a.json")],
)
def test_command_overwrites_only_its_own_output(command, file_name, gqa_file, tmp_path):
    run_directory = tmp_path / "run"
    invoke_cli("analyze", gqa_file, "--paths", "program", "--out", run_directory)
    write_json(run_directory / "submission.json", {"1": {"direct_answer": "cat"}})
    output_file = tmp_path / file_name
    output_file.write_text("user content")
    assert invoke_cli(command, run_directory, "--out", output_file).exit_code == 2
    assert output_file.read_text() == "user content"

    output_file.unlink()
    assert invoke_cli(command, run_directory, "--out", output_file).exit_code == 0
    assert invoke_cli(command, run_directory, "--out", output_file).exit_code == 0
