"""Test that the printed summaries show ambiguous responses, the second score, and what each guide did."""

import pytest
from scripted import build_scripted_config
from support import invoke_cli, write_jsonl

SERVER_OPTIONS = ["--set", "vlm.backend=openai", "--set", "vlm.url=http://127.0.0.1"]
GUIDED_PROGRAM = """
import dspy
import hopscope

class AnimalGuide(hopscope.Guide):
    def pattern(self, inputs):
        return "(cat|dog)"

class Guided(dspy.Module):
    demos = []

    def __init__(self):
        super().__init__()
        signature = dspy.Signature("question -> answer")
        self.predict = hopscope.Predictor(signature, guide=AnimalGuide(), demos=self.demos)

    def forward(self, image, question):
        return self.predict(question=question)

class WithConflictingDemo(Guided):
    demos = [dspy.Example(question="Which animal has stripes?", answer="zebra")]
"""


def get_output(*arguments):
    """Return a command's standard output without the line breaks that depend on the terminal's width."""
    result = invoke_cli(*arguments)
    assert result.exit_code == 0, result.output
    return " ".join(result.stdout.split())


@pytest.fixture
def evaluate_guided(tmp_path, monkeypatch):
    build_scripted_config(monkeypatch, lambda _: "cat")
    (tmp_path / "guided.py").write_text(GUIDED_PROGRAM)
    rows = [{"question": f"Which animal {sound}?", "answer": "cat"} for sound in ("purrs", "meows")]
    data_file = write_jsonl(tmp_path / "questions.jsonl", rows)

    def evaluate(class_name, guide):
        options = ["--program", f"{tmp_path}/guided.py:{class_name}", "--set", f"guide={guide}", *SERVER_OPTIONS]
        return get_output("eval", data_file, "--out", tmp_path / guide, *options)

    return evaluate


def test_eval_prints_the_guide_of_each_predictor(evaluate_guided):
    assert "Guide of Guided.predict: narrowed 2, fully determined 0, skipped 0" in evaluate_guided("Guided", "on")


def test_eval_names_the_demo_that_disabled_a_guide(evaluate_guided):
    output = evaluate_guided("WithConflictingDemo", "on")
    assert "narrowed 0, fully determined 0, skipped 2" in output
    assert "Which animal has stripes?" in output


def test_compare_prints_a_difference_in_guides(evaluate_guided, tmp_path):
    evaluate_guided("Guided", "on")
    evaluate_guided("Guided", "off")
    output = get_output("compare", tmp_path / "on", tmp_path / "off")
    assert "- Guided.predict guide:" in output
    assert "+ Guided.predict guide:" in output


def test_score_counts_ambiguous_responses(tmp_path):
    row = {"id": "1", "question": "Which animal?", "choices": ["cat", "dog", "cow"], "answer": "cat"}
    data_file = write_jsonl(tmp_path / "questions.jsonl", [row])
    predictions_file = write_jsonl(tmp_path / "predictions.jsonl", [{"id": "1", "prediction": "Either cat or dog."}])
    assert "with several answers (counted as wrong): 1" in get_output("score", data_file, predictions_file)


def test_score_prints_the_extractor_score_beside_the_official_one(tmp_path):
    row = {"question_id": 1, "image": "a.jpg", "text": "Is there a cat in the image?", "label": "no"}
    data_file = write_jsonl(tmp_path / "pope.jsonl", [row])
    # POPE's parser reads only the first sentence, and takes any without "no" or "not" for a yes.
    response = {"question_id": 1, "text": "I see a dog. The answer is no."}
    output = get_output("score", data_file, write_jsonl(tmp_path / "predictions.jsonl", [response]), "--task", "pope")
    assert "instead of the official parser: 100.00" in output
