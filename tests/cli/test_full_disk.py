"""Test commands on a full disk, simulated by a limit on the file size."""

import json
import resource
import subprocess
import sys

import pytest
from support import SMALL_VLM, invoke_cli, read_jsonl, write_jsonl

pytestmark = pytest.mark.slow
MAX_FILE_BYTES = 20_000
VERBOSE_PROGRAM = """
import dspy

class Verbose(dspy.Module):
    def forward(self, image, question):
        return dspy.Prediction(answer=question, notes="x" * 5000)
"""


def run_with_file_size_limit(*arguments):
    def set_limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_FILE_BYTES, MAX_FILE_BYTES))

    command = [sys.executable, "-B", "-m", "hopscope", *map(str, arguments)]
    return subprocess.run(command, preexec_fn=set_limit, capture_output=True, text=True, timeout=120)


@pytest.fixture
def eval_command(tmp_path, photos, monkeypatch):
    monkeypatch.setenv("HOPSCOPE_CACHE", str(tmp_path / "cache"))
    (tmp_path / "verbose.py").write_text(VERBOSE_PROGRAM)
    rows = [{"image": "cat.jpg", "question": number, "answer": number} for number in range(8)]
    data_file = write_jsonl(tmp_path / "questions.jsonl", rows)
    options = ["--program", f"{tmp_path / 'verbose.py'}:Verbose", "--set", f"vlm.model={SMALL_VLM}"]
    return ["eval", data_file, "--images", photos, "--out", tmp_path / "run", *options]


def test_run_keeps_its_rows_and_resumes(eval_command, tmp_path):
    rows_file = tmp_path / "run/predictions.jsonl"
    result = run_with_file_size_limit(*eval_command)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert f"{rows_file}: File too large. Free some disk space" in result.stderr
    partial_score = invoke_cli("score", tmp_path / "questions.jsonl", tmp_path / "run", "--partial", "--json")
    assert json.loads(partial_score.stdout)["n"] == 3

    assert invoke_cli(*eval_command).exit_code == 0
    assert [row["score"] for row in read_jsonl(rows_file)] == [1] * 8


def test_failed_write_leaves_the_old_file_intact(eval_command, tmp_path):
    report_file = tmp_path / "reports/report.html"
    report_command = ["report", tmp_path / "run", "--out", report_file]
    invoke_cli(*eval_command)
    invoke_cli(*report_command)
    original_content = report_file.read_bytes()
    original_listing = sorted(report_file.parent.iterdir())

    assert f"{report_file}: File too large" in run_with_file_size_limit(*report_command).stderr
    assert report_file.read_bytes() == original_content
    assert sorted(report_file.parent.iterdir()) == original_listing
    assert invoke_cli(*report_command).exit_code == 0
