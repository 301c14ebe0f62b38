"""Tests of the `decompose` program, and of II-MMR's answer trigger."""

import json
from unittest.mock import Mock

import dspy
import pytest
from scripted import build_scripted_config, respond_by_phrase, use_scripted_model

import hopscope
from hopscope import ImageFile
from hopscope.grounding.protocol import Grounding

QUESTION = "What color is the thing on the saucer?"
STEPS = [{"question": "What is on the saucer?", "look_at": "saucer"}, {"question": "Its color?", "look_at": None}]
REPLY = respond_by_phrase({"Its color?": "red", "Answer the question": "cup", "": json.dumps(STEPS + STEPS[1:])})


def run_scripted(program, image, boxes=((0.2, 0.2, 0.6, 0.6),)):
    """Return the prediction, and the image count of each answering call."""
    grounder = Mock(ground=Mock(return_value=[Grounding("saucer", 1.0, bool(boxes), boxes)]))
    with use_scripted_model(REPLY), dspy.context(grounder=grounder):
        prediction = program(image=image, question=QUESTION)
        requests = dspy.settings.lm.engine.requests
    return prediction, [sum(not isinstance(part, str) for part in request.turns[-1][1]) for request in requests[1:]]


def test_steps_are_answered_in_order_with_a_crop_of_their_object(photos):
    prediction, image_counts = run_scripted(hopscope.load_program("decompose"), ImageFile(photos / "coffee.jpg"))
    assert prediction.path == ["What is on the saucer? cup.", "Its color? red."]
    assert prediction.answer == "red"
    assert image_counts == [2, 1, 1]


@pytest.mark.parametrize("boxes", [(), ((0, 0, 1, 1),)])
def test_step_has_no_crop_without_a_small_box(photos, boxes):
    _, image_counts = run_scripted(hopscope.load_program("decompose"), ImageFile(photos / "coffee.jpg"), boxes)
    assert image_counts == [1, 1, 1]


def test_question_without_an_image_is_answered():
    prediction, _ = run_scripted(hopscope.load_program("decompose"), None)
    assert prediction.answer == "red"


def test_bootstrapped_demos_are_saved_and_loaded(photos, tmp_path):
    program = hopscope.load_program("decompose")
    with dspy.context(trace=[]):
        run_scripted(program, ImageFile(photos / "coffee.jpg"))
        trace = dspy.settings.trace
    for predictor, inputs, outputs in trace[:2]:
        predictor.demos = [dspy.Example(**inputs, **outputs)]
    hopscope.save_program(program, tmp_path / "tuned.json")
    loaded = hopscope.load_program(tmp_path / "tuned.json")
    assert json.loads(json.dumps(loaded.split.demos[0]["steps"], default=dict))[:2] == STEPS
    assert len(loaded.answer_step.demos[0]["image"]) == 2


@pytest.mark.parametrize(
    ("program", "path_line"), [("cot", "Rationale: cat"), ("ktprompt", "Knowledge: (cat, on, mat)")]
)
def test_paper_preset_puts_the_path_between_the_question_and_its_trigger(monkeypatch, photos, program, path_line):
    responses = {"Answer: cat": "The cat is on the mat.", "on the mat.": "(cat, on, mat)", "": "cat"}
    config, _ = build_scripted_config(monkeypatch, respond_by_phrase(responses))
    vlm = config.vlm.model_copy(update={"answer_trigger": hopscope.load_config("paper-llava").vlm.answer_trigger})
    calls = hopscope.prompts(photos / "cat.jpg", "What is on the mat?", program, hopscope.Config(vlm=vlm))
    assert calls[-1]["messages"] == [["user", f"[image]What is on the mat?\n{path_line}\nTherefore, short answer:"]]


@pytest.mark.slow
def test_real_model_splits_and_answers_a_question(photos, small_config):
    prediction = hopscope.ask(photos / "cat.jpg", "What animal is this?", "decompose", small_config)
    assert "animal" in prediction.path[0]
    assert prediction.answer.lower() == "cat"
