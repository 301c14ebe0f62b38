"""Reading a question file's `steps`."""

import csv
import json

import pytest

from hopscope.core.steps import QuestionStep
from hopscope.errors import InputError
from hopscope.tasks.question_reader import read_questions

STEPS = [
    {"question": "What is on the table?", "answer": "cup", "box": [0, 0.25, 0.5, 1], "relation": "on"},
    {"question": "How many handles has the cup?", "answer": 2, "type": "visual", "box": None},
    {"question": "Who made the cup?", "answer": None},
]
EXPECTED_STEPS = (
    QuestionStep("What is on the table?", "cup", (0, 0.25, 0.5, 1), "on"),
    QuestionStep("How many handles has the cup?", "2", type="visual"),
    QuestionStep("Who made the cup?", None),
)


def read_sample(directory, steps):
    file = directory / "questions.jsonl"
    file.write_text(json.dumps({"question": "Why?", "answer": "red", "steps": steps}))
    return read_questions(file).examples[0]


def test_steps_are_read_and_are_not_metadata(tmp_path):
    sample = read_sample(tmp_path, STEPS)
    assert sample.question_steps == EXPECTED_STEPS
    assert sample.metadata == {}


def test_steps_are_read_from_a_table_cell(tmp_path):
    file = tmp_path / "questions.csv"
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows(
            [["Question", "Answer", "Steps"], ["Why?", "a", json.dumps(STEPS)], ["Who?", "b", ""]]
        )
    assert [sample.question_steps for sample in read_questions(file).examples] == [EXPECTED_STEPS, ()]


def test_steps_are_read_in_a_benchmark_layout(tmp_path):
    file = tmp_path / "questions.json"
    file.write_text(json.dumps({"1": {"question": "Why?", "answer": "red", "imageId": "7", "steps": STEPS}}))
    assert read_questions(file).examples[0].question_steps == EXPECTED_STEPS


@pytest.mark.parametrize("cell", [3, "Look, then count.", ["look", "count"], [{"tool": "zoom"}]])
def test_a_steps_column_of_other_content_stays_metadata(tmp_path, cell):
    assert read_sample(tmp_path, cell).metadata == {"steps": cell}


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([STEPS[0], {"question": "Who?"}], "step 2: answer"),
        ([{"question": " ", "answer": "a"}], "step 1: question"),
        ([STEPS[0], "Who?"], "step 2 is a str"),
        ([{**STEPS[0], "box": [10, 20, 300, 400]}], "step 1: box.*from 0 to 1"),
        ([{**STEPS[0], "type": "spatial"}], "step 1: type"),
        ('[{"question": "Who?", "answer": "a"', "its steps are not valid JSON"),
        (STEPS * 20, "has 60 steps, but the maximum is 50"),
    ],
)
def test_invalid_steps_are_an_error_with_their_location(tmp_path, steps, message):
    with pytest.raises(InputError, match=f"questions.jsonl, line 1: {message}"):
        read_sample(tmp_path, steps)
