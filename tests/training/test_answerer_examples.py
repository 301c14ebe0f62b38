"""Test that the answerer is trained on the request that inference sends, with a target that the request allows."""

import re

import pytest
from scripted import build_scripted_config, respond_by_phrase
from support import build_gqa_record, write_json, write_jsonl

import hopscope
from hopscope.training.answerer import build_answerer_example

respond = respond_by_phrase({"option's letter": "A", "reasoning": "It is small.", "": "dog"})


def build_example(data_file, program, image_directory, config):
    dataset = hopscope.read_questions(data_file)
    with hopscope.using(config):
        return build_answerer_example(hopscope.load_program(program), dataset, image_directory, dataset.examples[0])


@pytest.mark.parametrize("program", ["direct", "cot"])
def test_request_equals_the_last_request_of_evaluate(program, photos, tmp_path, monkeypatch):
    config, engine = build_scripted_config(monkeypatch, respond)
    config = config.model_copy(update={"vlm": config.vlm.model_copy(update={"system_prompt": "Be exact."})})
    data_file = write_json(tmp_path / "gqa.json", {"1": build_gqa_record("What animal is this?", "cat")})
    hopscope.evaluate(data_file, images=photos, program=program, config=config, out=tmp_path / "run")
    evaluated_request = engine.requests[-1]
    example = build_example(data_file, program, photos, config)
    assert example.request.get_identity() == evaluated_request.get_identity()
    assert example.request.turns[0] == ("system", ("Be exact.",))


@pytest.mark.parametrize(
    ("labels", "expected_completion"),
    [
        ({"answer": "tabby cat"}, "Tabby cat."),
        ({"answer": "amazon.com"}, "amazon.com"),
        ({"answer": "10 a.m."}, "10 a.m."),
        ({"answer": "iPhone"}, "iPhone"),
        ({"answer": "3.5"}, "3.5"),
        ({"answer": "cat", "choices": ["dog", "cat"]}, "B"),
    ],
)
def test_completion_has_the_requested_format(labels, expected_completion, photos, tmp_path, monkeypatch):
    config, _ = build_scripted_config(monkeypatch, respond)
    data_file = write_jsonl(tmp_path / "questions.jsonl", [{"image": "cat.jpg", "question": "What is it?", **labels}])
    example = build_example(data_file, "cot", photos, config)
    assert example.completion == expected_completion
    assert re.fullmatch(example.request.regex, example.completion)


def test_completion_for_a_benchmark_prompt_has_no_added_period(photos, tmp_path, monkeypatch):
    config, _ = build_scripted_config(monkeypatch, respond)
    data_file = write_json(tmp_path / "gqa.json", {"1": build_gqa_record("What animal is this?", "cat")})
    assert build_example(data_file, "direct", photos, config).completion == "Cat"
