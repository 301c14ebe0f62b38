"""Tests for how `generate` words and checks questions, with stub generators and checkers."""

import json
import math

import dspy
import pytest
from scripted import build_scripted_config, build_scripted_lm
from support import build_scene_graph, invoke_cli, read_jsonl, write_json

import hopscope
from hopscope.backends.models import clear_server_capabilities
from hopscope.generation.checker_queries import ask_checker

PET_GRAPH = build_scene_graph(
    ["boy", "dog", "cat", "bone", "fish"], [(0, "feeding", 1), (1, "eating", 3), (2, "eating", 4)]
)
FREE_FORM_QUESTION = "Look at the animal fed by the boy: what does it eat?"


class StubGenerator(dspy.Module):
    """Returns the next of its `questions` on each attempt, and then repeats the last."""

    def __init__(self, *questions):
        super().__init__()
        self.questions = questions

    def forward(self, chain, answer, image, seed):
        return dspy.Prediction(question=self.questions[min(seed or 0, len(self.questions) - 1)])


class KeywordChecker(dspy.Module):
    """Answers by the first key of `responses` that a question contains, and otherwise with yes."""

    def __init__(self, responses=None, blind_response="grass", probability=1):
        super().__init__()
        self.responses = (responses or {}) | {"?": "Yes"}
        self.blind_response = blind_response
        self.probability = probability

    def forward(self, image, question):
        if image is None:
            return dspy.Prediction(answer=self.blind_response)
        answer = next(text for keyword, text in self.responses.items() if keyword in question)
        return dspy.Prediction(answer=answer, logprob=math.log(self.probability))


class SilentGenerator(dspy.Module):
    def forward(self, chain, answer, image, seed):
        return dspy.Prediction(question="What?")


@pytest.fixture
def scripted_config(monkeypatch):
    """Return a config whose VLM says yes to everything, and has a guide for the fluency rating, and its engine."""
    clear_server_capabilities()  # drops the engine of an earlier test
    config, engine = build_scripted_config(monkeypatch, lambda _: {"yes": 2, "no": 1})
    return config.model_copy(update={"guide": "on"}), engine


@pytest.fixture
def run_generate(scripted_config, photos, tmp_path):
    """Return a function that generates one question, and returns the summary and the run's row."""

    def run(graph=PET_GRAPH, **options):
        defaults = {"hops": 2, "images": photos, "program": StubGenerator(FREE_FORM_QUESTION)}
        graph_file = write_json(tmp_path / "graphs.json", {"cat": graph})
        summary = hopscope.generate(
            graph_file, out=tmp_path / "set.json", per_image=1, config=scripted_config[0], **defaults | options
        )
        (row,) = read_jsonl(tmp_path / "set.json.run/predictions.jsonl")
        return summary, row

    return run


def test_invalid_wordings_are_retried_until_a_valid_one_passes(run_generate):
    reason_by_question = {
        "Is the animal that the boy feeds eating a bone?": "it gives the answer away",
        "What is the animal eating?": "it leaves out a link",
        "What is the animal, a dog, that the boy is feeding eating?": "it names a thing that its links should find",
        "What the animal boy feeding eating the?": "it is not fluent",
        "What is the animal that is feeding the boy eating?": "it turns a link round",
    }
    _, row = run_generate(program=StubGenerator(*reason_by_question, FREE_FORM_QUESTION), images=None)
    assert row["faults"] == list(reason_by_question.values())
    assert row["record"]["question"] == FREE_FORM_QUESTION
    assert row["record"]["semanticStr"].startswith("select: boy (0)->relate: animal,feeding,o (1)")


@pytest.mark.parametrize(
    ("checker", "shortcut_free", "reasons"),
    [
        (KeywordChecker(), True, []),
        (KeywordChecker({"boy feeding the dog": "No"}), False, ["a link is not in the picture"]),
        (KeywordChecker({"boy feeding the dog": "No"}, probability=0.6), False, []),
        (KeywordChecker({"clearly right": "No."}), False, ["its answer is open to dispute"]),
        (KeywordChecker({"the boy were left out": "No"}), True, ["its last hop is not needed in the picture"]),
        (KeywordChecker(blind_response="Bones."), True, ["it is answered without the image"]),
        (KeywordChecker(blind_response="Bones."), False, []),
    ],
)
def test_question_is_rejected_if_the_checker_confidently_contradicts_it(run_generate, checker, shortcut_free, reasons):
    summary, _ = run_generate(checker=checker, shortcut_free=shortcut_free)
    assert list(summary["rejected"]) == reasons
    assert summary["unchecked"] is None


def test_checker_adds_the_garment_link_and_color_that_a_question_then_uses(run_generate, tmp_path):
    graph = build_scene_graph(["man", "kite", "shirt"], [(0, "holding", 1)])
    graph["objects"]["2"] |= {"x": 0, "y": 10, "h": 30}
    question = "What is the man wearing the red shirt holding?"
    checker = KeywordChecker({"What color is the shirt": "Red."})
    run_generate(graph, program=StubGenerator(question), checker=checker)
    (record,) = json.loads((tmp_path / "set.json").read_text()).values()
    assert record["chain"] == [["man", "holding", "kite"], ["man", "wearing", "shirt"]]
    assert record["semantic"][1]["argument"] == "red"
    assert record["sceneGraph"] == "amended"


def test_small_checker_is_not_asked_and_the_summary_says_so(run_generate, scripted_config):
    _, engine = scripted_config
    engine.parameters = 500_000_000
    summary, row = run_generate()
    assert "too small" in summary["unchecked"]
    assert summary["checked_against_pictures"] is False
    assert row["record"]["sceneGraph"] == "given"


def test_command_that_keeps_nothing_exits_with_status_1(scripted_config, tmp_path):
    graph_file = write_json(tmp_path / "graphs.json", {"cat": PET_GRAPH})
    options = [
        "--program",
        f"{__file__}:SilentGenerator",
        "--set",
        "vlm.backend=openai",
        "--set",
        "vlm.url=http://127.0.0.1",
    ]
    result = invoke_cli("generate", graph_file, "--hops", "1-2", "--out", tmp_path / "set.json", *options)
    assert "The questions are unchecked" in result.stdout
    assert result.exit_code == 1


def test_unguided_model_determines_the_wording(run_generate):
    program = hopscope.MultiStepGen(guide=None)
    for predictor in program.predictors():
        predictor.lm = build_scripted_lm(lambda _: FREE_FORM_QUESTION)
    _, row = run_generate(program=program, images=None)
    assert row["record"]["question"] == FREE_FORM_QUESTION


@pytest.mark.parametrize(
    ("response", "expected"),
    [("Blue.", "Blue"), ("No. The man is not holding it.", "No"), ("2.5 meters", "2.5 meters"), ("Yes", "Yes")],
)
def test_checker_answer_is_the_first_sentence_of_its_response(response, expected):
    assert ask_checker(KeywordChecker(blind_response=response), None, "Question?").answer == expected
