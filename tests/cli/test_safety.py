"""Test that commands never overwrite or copy a user's files, and never print a secret."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted import build_scripted_config
from support import invoke_cli, write_json, write_jsonl

import hopscope
from hopscope.data.image_loader import LazyImage
from hopscope.data.output_files import write_output
from hopscope.errors import ImageError
from hopscope.redaction import redact_secrets, register_secret

SERVER_OPTIONS = ["--set", "vlm.backend=openai", "--set", "vlm.url=http://127.0.0.1"]
LEAKING_PROGRAM = """
import os, dspy

class Leaking(dspy.Module):
    def forward(self, image, question):
        if question == "Why?":
            raise ValueError("\\x1b[2J bad " + os.environ["SERVICE_TOKEN"])
        return dspy.Prediction(answer="cat")
"""


@pytest.fixture
def data_file(tmp_path):
    rows = [{"question": question, "answer": "cat"} for question in ("Who?", "Why?")]
    return write_jsonl(tmp_path / "questions.jsonl", rows)


@pytest.fixture
def program_options(tmp_path, monkeypatch):
    build_scripted_config(monkeypatch, None)
    monkeypatch.setenv("SERVICE_TOKEN", "very-private-1234")
    (tmp_path / "leaking.py").write_text(LEAKING_PROGRAM)
    return ["--program", f"{tmp_path}/leaking.py:Leaking", *SERVER_OPTIONS]


@pytest.mark.parametrize("file_name", ["program.json", "report.csv", "report.html", "sweep.json"])
def test_only_an_unedited_output_file_is_overwritten(file_name, data_file, program_options, tmp_path):
    invoke_cli("eval", data_file, *program_options, "--out", tmp_path / "run")
    output_file = tmp_path / file_name
    command = {
        "program": ["save-program", "direct", "--out", output_file],
        "report": ["report", tmp_path / "run", "--out", output_file],
        "sweep": ["sweep", data_file, *program_options, "--limit", 1, "--out", tmp_path],
    }[output_file.stem]
    write_json(output_file, {"metadata": "user content"})
    assert invoke_cli(*command).exit_code == 2
    assert "user content" in output_file.read_text()

    output_file.unlink()
    assert invoke_cli(*command).exit_code == 0
    assert invoke_cli(*command).exit_code == 0

    edited_content = output_file.read_bytes() + b"\n"
    output_file.write_bytes(edited_content)
    result = invoke_cli(*command)
    assert result.exit_code == 2
    assert "was edited" in result.stderr
    assert output_file.read_bytes() == edited_content


def test_edited_question_set_is_not_overwritten(tmp_path):
    output_file = tmp_path / "set.json"
    write_output(output_file, "{}")
    output_file.write_text('{"corrected": {}}')
    with pytest.raises(hopscope.InputError, match="was edited"):
        hopscope.generate(tmp_path / "graphs.json", hops=1, out=output_file)


@pytest.mark.parametrize("digest", ["", None, "matching"])
def test_saving_a_program_copies_only_image_files(tmp_path, digest):
    secret_file = tmp_path / ".env"
    secret_file.write_text("PASSWORD=1")
    if digest == "matching":
        digest = LazyImage.from_path(secret_file).digest
    demo = {"image": {"path": ".env", "sha256": digest}, "question": "Q", "answer": "A"}
    program_file = write_json(tmp_path / "program.json", {"program": "direct", "demos": [demo]})
    result = invoke_cli("save-program", program_file, "--out", tmp_path / "out/program.json")
    assert result.exit_code == 2
    assert "JPEG, PNG" in result.stderr
    assert not (tmp_path / "out").exists()


def test_postscript_is_rejected_as_an_image(tmp_path):
    file = tmp_path / "photo.jpg"
    file.write_text("%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 10 10\n%%EndComments\n")
    with pytest.raises(ImageError, match="JPEG, PNG or other raster image"):
        LazyImage.from_path(file).load()


def test_exception_message_is_redacted_and_escaped(data_file, program_options, tmp_path, photos):
    eval_result = invoke_cli("eval", data_file, *program_options, "--out", tmp_path / "run")
    ask_result = invoke_cli("ask", photos / "cat.jpg", "Why?", *program_options)
    for result in (eval_result, ask_result):
        assert result.exit_code == 1
        assert "bad [key]" in result.stderr
        assert "\x1b[2J" not in result.output
    assert "very-private" not in (tmp_path / "run/predictions.jsonl").read_text()


@given(st.text("abcXYZ019/+=-_", min_size=10, max_size=30))
def test_secret_is_redacted_in_every_encoding(suffix):
    secret = f"q{suffix}"
    register_secret(secret)
    encodings = (
        secret,
        json.dumps(secret.replace("/", "\\/")),
        secret.replace("/", "%2F").replace("+", "%2b"),
        secret.replace("=", "\\u003d"),
    )
    for encoded in encodings:
        assert redact_secrets(f"<{encoded}>").strip('<">') == "[key]"
