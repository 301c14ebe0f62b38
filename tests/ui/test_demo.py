"""The demo command, and the questions that it shares with the workbench's demo."""

import pytest
from scripted import build_scripted_config
from support import invoke_cli

import hopscope
from hopscope.ui.demo import CREDITS, get_demo_image_directory, write_demo_questions


def test_every_photograph_is_installed_and_credited(tmp_path):
    write_demo_questions(tmp_path / "questions.json")
    samples = hopscope.read_questions(tmp_path / "questions.json").examples
    image_files = {get_demo_image_directory() / sample.image for sample in samples}
    assert {file.stem for file in image_files if file.is_file()} == set(CREDITS)
    assert all(sample.question_steps[-1].answer == sample.answers[0] for sample in samples)


@pytest.mark.slow
def test_demo_prints_a_verdict_and_a_diagnosis_and_writes_a_report(tmp_path, monkeypatch):
    write_demo_questions(tmp_path / "questions.json")
    samples = hopscope.read_questions(tmp_path / "questions.json").examples
    steps = [step for sample in samples for step in sample.question_steps if step.type != "beyond-visual"]
    answers = {step.question: step.answer for step in steps}
    # The model needs the standard instruction, and has no knowledge beyond the image.
    build_scripted_config(
        monkeypatch, lambda text: answers.get(text.partition("\n")[0], "unsure") if "single word" in text else "unsure"
    )
    monkeypatch.chdir(tmp_path)
    result = invoke_cli("demo", "--set", "vlm.backend=openai", "--set", "vlm.url=http://127.0.0.1")
    output = " ".join(result.stdout.split())
    assert result.exit_code == 0
    for expected_text in ("single word or phrase", "better", "Knowledge:", "Step 2 fails", "NASA"):
        assert expected_text in output
    assert "What animal is this?" in (tmp_path / "hopscope-demo.html").read_text()
