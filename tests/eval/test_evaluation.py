"""What `evaluate` sends to a program and stores of its response, when it rescores, and `answer_metric`."""

import copy
import pickle

import dspy
import pytest
from PIL import Image
from scripted import build_scripted_config
from support import read_jsonl, write_jsonl

import hopscope
from hopscope.core.prompt import TaskPrompt


class LookupProgram(dspy.Module):
    """Returns the response that `responses` has for the last line of the question."""

    def __init__(self, responses):
        super().__init__()
        self.responses = responses

    def forward(self, image, question, choices=None):
        return dspy.Prediction(answer=self.responses[question.splitlines()[-1]])


class ShoutingTask(hopscope.Task):
    """A user's task with its own prompt and parser."""

    metric = "exact"
    instruction = "Shout."

    def build_prompt(self, sample):
        return TaskPrompt(f"Q: {sample.question}", self.instruction)

    @classmethod
    def answer_in(cls, reply, sample, prefer_letter):
        return reply.split()[sample.metadata["word_index"]].lower()


class LengthTask(hopscope.Task):
    """A user's task whose metric is a function of the extracted choice."""

    metric = staticmethod(lambda example, prediction: dspy.Prediction(score=len(prediction.answer) / 10))


POPE_ROWS = [
    {"question_id": 1, "question": "Is there a cat?", "answer": "no"},
    {"question_id": 2, "question": "Is there a dog?", "answer": "yes"},
]
POPE_RESPONSES = {"Is there a cat?": "Let me look. The answer is no.", "Is there a dog?": "Yes"}
CHOICE_ROWS = [{"question": question, "A": "red", "B": "blue", "answer": "B"} for question in ("One?", "Two?")]
SHOUTING_ROWS = [{"question": "Who?", "answer": "cat", "word_index": 1, "topic": "pets"}]


@pytest.fixture
def engine(monkeypatch):
    config, engine = build_scripted_config(monkeypatch, lambda _: "A CAT")
    with hopscope.using(config):
        yield engine


@pytest.fixture
def evaluate(tmp_path, engine):
    return lambda rows, program, **options: hopscope.evaluate(rows, program=program, out=tmp_path / "run", **options)


def get_sent_text(engine):
    (request,) = engine.requests
    _, parts = request.turns[0]
    return "".join(parts)


def test_direct_sends_the_tasks_prompt_after_the_input_columns(evaluate, engine):
    assert evaluate(SHOUTING_ROWS, "direct", task=ShoutingTask, inputs="topic")["accuracy"] == 100
    assert get_sent_text(engine) == "Topic: pets\nQ: Who?\nShout."


def test_devset_sends_the_tasks_prompt(engine):
    (example,) = hopscope.load_devset(SHOUTING_ROWS, task=ShoutingTask)
    hopscope.Direct()(**copy.deepcopy(example).inputs())
    assert get_sent_text(engine) == "Q: Who?\nShout."


def test_hint_is_sent_once_even_if_it_is_an_input_column(evaluate, engine):
    evaluate([{"question": "Who?", "hint": "It purrs.", "answer": "cat"}], "direct", inputs="hint")
    assert get_sent_text(engine).count("It purrs.") == 1


def test_run_is_not_continued_after_the_tasks_prompt_changes(evaluate, monkeypatch):
    evaluate(SHOUTING_ROWS, "direct", task=ShoutingTask)
    monkeypatch.setattr(ShoutingTask, "instruction", "Whisper.")
    with pytest.raises(hopscope.InputError, match=r"different run \(prompts_sha256"):
        evaluate(SHOUTING_ROWS, "direct", task=ShoutingTask)


def test_row_keeps_the_raw_response_beside_the_extracted_answer(evaluate):
    response = "<think>Red?</think>The answer is B. Option A is wrong."
    (row,) = evaluate(CHOICE_ROWS[:1], LookupProgram({"One?": response})).rows
    assert row["response"] == response
    assert row["answer"] == "blue"


def test_summary_counts_ambiguous_responses(evaluate):
    summary = evaluate(CHOICE_ROWS, LookupProgram({"One?": "Either red or blue", "Two?": "blue"}))
    assert summary["ambiguous"] == 1
    assert summary["accuracy"] == 50


def test_summary_has_the_official_score_and_that_of_the_general_extractor(evaluate):
    for _ in range(2):  # the second call returns the stored figures
        summary = evaluate(POPE_ROWS, LookupProgram(POPE_RESPONSES), task="pope")
        assert summary["accuracy"] == 50
        assert summary["extracted_accuracy"] == 100


def test_finished_run_keeps_its_scores_unless_a_metric_is_named(evaluate, tmp_path):
    program = LookupProgram({"One?": "blue", "Two?": "red"})
    evaluate(CHOICE_ROWS, program, metric=lambda example, prediction: 0.25)
    assert evaluate(CHOICE_ROWS, program)["accuracy"] == 25
    assert evaluate(CHOICE_ROWS, program, metric="choice")["accuracy"] == 50
    assert sorted(row["score"] for row in read_jsonl(tmp_path / "run/predictions.jsonl")) == [0, 1]


def test_finished_run_is_rescored_against_another_gold_column(evaluate, tmp_path):
    data = write_jsonl(tmp_path / "questions.jsonl", [{"question": "Who?", "first": "cat", "second": "dog"}])
    program = LookupProgram({"Who?": "cat"})
    assert evaluate(data, program, columns={"answer": "first"})["accuracy"] == 100
    assert evaluate(data, program, columns={"answer": "second"})["accuracy"] == 0


def test_images_with_equal_base_names_are_separate_clusters(evaluate, tmp_path):
    rows = []
    for index in range(12):
        (tmp_path / str(index)).mkdir()
        Image.new("L", (4, 4), index).save(tmp_path / f"{index}/image.png")
        rows.append({"image": f"{index}/image.png", "question": "Who?", "answer": "cat"})
    data = write_jsonl(tmp_path / "questions.jsonl", rows)
    interval = evaluate(data, LookupProgram({"Who?": "cat"}))["interval"]
    assert interval == pytest.approx([71.2, 100], abs=0.1)  # one cluster would give 0 to 100
    assert hopscope.score(data, tmp_path / "run")["interval"] == interval
    (comparison,) = hopscope.compare(tmp_path / "run", tmp_path / "run")["comparisons"]
    assert comparison["interval"] == pytest.approx([-18.3, 18.3], abs=0.1)


@pytest.mark.parametrize(
    ("rows", "task", "responses", "expected_scores"),
    [
        (POPE_ROWS, "pope", POPE_RESPONSES, [0, 1]),
        (POPE_ROWS, "pope", {"Is there a cat?": "No", "Is there a dog?": " "}, [1, 0]),
        (CHOICE_ROWS, None, {"One?": "The answer is (B).", "Two?": "red or blue"}, [1, 0]),
        (CHOICE_ROWS, LengthTask, {"One?": "The answer is (B).", "Two?": "red"}, [0.4, 0.3]),
        (SHOUTING_ROWS, ShoutingTask, {"Who?": "A CAT SAT"}, [1]),
    ],
)
def test_answer_metric_equals_evaluate(evaluate, rows, task, responses, expected_scores):
    program = LookupProgram(responses)
    assert [row["score"] for row in evaluate(rows, program, task=task).rows] == expected_scores
    examples = [example.copy().with_inputs(*example.inputs()) for example in hopscope.load_devset(rows, task=task)]
    assert [hopscope.answer_metric(example, program(**example.inputs())) for example in examples] == expected_scores


def test_answer_metric_accepts_a_plain_example():
    assert hopscope.answer_metric(dspy.Example(answer=["two", "pair"]), dspy.Prediction(answer="2.")) == 1


def test_devset_example_can_be_pickled_after_scoring():
    (example, _) = hopscope.load_devset(POPE_ROWS, task="pope")
    prediction = dspy.Prediction(answer="There is not.")
    assert hopscope.answer_metric(example, prediction) == 1
    assert hopscope.answer_metric(pickle.loads(pickle.dumps(example)), prediction) == 1


def test_devset_examples_can_be_saved_as_demos_by_dspy(tmp_path):
    program = hopscope.Direct()
    program.predict.demos = hopscope.load_devset(POPE_ROWS, task="pope")
    program.save(tmp_path / "program.json")
    assert hopscope.load_program("direct", tmp_path / "program.json").predict.demos[0]["task"] == "pope"
