"""Saving a program as JSON, and loading saved and user-written files."""

import json
import shutil

import dspy
import pytest
from support import write_json

import hopscope
from hopscope.runtime.program_identity import describe_program


def write_program_with_demo(directory, demo, predictor_name="predict"):
    content = {"program": "direct", "predictors": {predictor_name: {"demos": [demo]}}}
    return write_json(directory / "program.json", content)


def save_and_load(program, directory):
    hopscope.save_program(program, directory / "program.json")
    loaded = hopscope.load_program(directory / "program.json")
    assert describe_program(loaded) == describe_program(program)
    return loaded


@pytest.fixture
def edited_program(photos):
    program = hopscope.ApCoT()
    program.guess.signature = program.guess.signature.with_instructions("Sé breve.")
    image = hopscope.ImageFile(photos / "cat.jpg")
    program.reason.demos = [dspy.Example(image=image, question="Who?", rationale=["A cat."])]
    return program


def test_saved_program_is_short_and_readable(edited_program, tmp_path):
    hopscope.save_program(edited_program, tmp_path / "program.json")
    text = (tmp_path / "program.json").read_text(encoding="utf-8")
    assert "Sé breve." in text
    assert len(text) < 1600
    assert json.loads(text)["predictors"]["reason"]["demos"][0]["image"]["path"].startswith("program.images/cat-")


def test_saved_program_moves_with_its_images(edited_program, tmp_path):
    hopscope.save_program(edited_program, tmp_path / "original/program.json")
    moved_file = shutil.move(tmp_path / "original", tmp_path / "moved") / "program.json"
    content_before = moved_file.read_bytes()
    assert describe_program(hopscope.load_program(moved_file)) == describe_program(edited_program)
    hopscope.save_program(moved_file, moved_file)
    assert moved_file.read_bytes() == content_before


def test_replaced_demo_image_is_refused(edited_program, photos, tmp_path):
    hopscope.save_program(edited_program, tmp_path / "program.json")
    shutil.copy(photos / "coffee.jpg", next((tmp_path / "program.images").iterdir()))
    with pytest.raises(hopscope.InputError, match=r"reason, demonstration 1, image: .* not the image that was saved"):
        hopscope.load_program(tmp_path / "program.json")


@pytest.mark.slow
def test_user_written_demos_reach_the_prompt(photos, tmp_path, small_config):
    shutil.copy(photos / "coffee.jpg", tmp_path)
    state = {"instructions": "Be brief.", "demos": [{"image": "coffee.jpg", "question": "How many cups?", "answer": 1}]}
    file = write_json(tmp_path / "program.json", {"predictors": {"predict": state}})
    (call,) = hopscope.prompts(photos / "cat.jpg", "Who is it?", hopscope.load_program("direct", file), small_config)
    assert call["predictor"] == "predict"
    assert call["text"] == (
        "<|im_start|>User:<image>How many cups?\nBe brief.<end_of_utterance>\nAssistant: 1<end_of_utterance>\n"
        "User:<image>Who is it?\nBe brief.<end_of_utterance>\nAssistant:"
    )


@pytest.mark.slow
@pytest.mark.parametrize(("image_name", "is_demo_shown"), [("cat.jpg", False), ("woman.jpg", True)])
def test_question_is_never_shown_its_own_answer(photos, tmp_path, small_config, image_name, is_demo_shown):
    shutil.copy(photos / "cat.jpg", tmp_path / "copy.jpg")
    file = write_program_with_demo(tmp_path, {"image": "copy.jpg", "question": "Who is it?", "answer": "Chelsea"})
    (call,) = hopscope.prompts(photos / image_name, "Who is it?", file, small_config)
    assert ("Chelsea" in call["text"]) == is_demo_shown


@pytest.mark.parametrize(
    ("demo", "predictor_name", "message"),
    [
        ({"question": "Q", "anwser": "a"}, "predict", "demonstration 1: unknown field 'anwser': did you mean answer"),
        ({"question": "Q"}, "predict", "needs an input and an output"),
        ({"question": "Q", "answer": {}}, "predict", "answer: Input should be a valid string"),
        ({"image": "missing.jpg", "answer": "a"}, "predict", "missing.jpg: No such file"),
        ({"image": "program.json", "answer": "a"}, "predict", "can't be decoded"),
        ({"question": "Q", "answer": "a"}, "predictor", "did you mean predict"),
    ],
)
def test_invalid_demo_is_reported_with_its_location(tmp_path, demo, predictor_name, message):
    with pytest.raises(hopscope.InputError, match=rf"program\.json.*{message}"):
        hopscope.load_program(write_program_with_demo(tmp_path, demo, predictor_name))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"arguments": {"reluctence": 0}}, "did you mean reluctance"),
        ({"arguments": {"sure": "very"}}, "sure: Input should be a valid number"),
        ({"predictors": {"predict": {"settings": {"api_base": "elsewhere"}}}}, "api_base: Extra inputs"),
        ({"predictors": {"predict": {"nearest": {"count": 1, "by": ["answer"], "demos": []}}}}, "unknown input"),
        ({"format_version": 3}, "format_version"),
    ],
)
def test_invalid_argument_or_setting_is_reported(tmp_path, content, message):
    with pytest.raises(hopscope.InputError, match=message):
        hopscope.load_program(write_json(tmp_path / "program.json", {"program": "best"} | content))


def test_other_program_takes_only_the_top_level_demos(photos, tmp_path):
    demos = [{"image": str(photos / "cat.jpg"), "question": "Who?", "answer": "me"}]
    content = {"format_version": 2, "program": "direct", "predictors": {"predict": {"instructions": "A."}}}
    module = hopscope.load_program("apcot", write_json(tmp_path / "demos.json", content | {"demos": demos}))
    assert [demo["answer"] for demo in module.guess.demos] == ["me"]


def test_unknown_program_name_suggests_the_nearest():
    with pytest.raises(hopscope.InputError, match=r"unknown program 'direkt': did you mean direct.*file\.py:Class"):
        hopscope.load_program("direkt")


def test_saved_file_cannot_execute_code(tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'executed')!r}, 'w')")
    file = write_json(tmp_path / "program.json", {"program": f"{tmp_path}/own.py:Own", "predictors": {}})
    with pytest.raises(hopscope.InputError, match="--state"):
        hopscope.load_program(file)
    assert not (tmp_path / "executed").exists()


def test_saving_does_not_overwrite_other_data(tmp_path):
    file = write_json(tmp_path / "questions.json", {"1": {"question": "Q"}})
    with pytest.raises(hopscope.InputError, match="was not written by hopscope"):
        hopscope.save_program("direct", file)
    assert json.loads(file.read_text()) == {"1": {"question": "Q"}}


def test_arguments_and_call_settings_are_saved_without_api_keys(tmp_path):
    program = hopscope.Best(reluctance=0)
    program.predict.config = {"temperature": 0.3, "api_key": "sk-secret"}
    loaded = save_and_load(program, tmp_path)
    assert loaded.reluctance == 0
    assert loaded.predict.config == {"temperature": 0.3}
    assert describe_program(loaded) != describe_program(hopscope.Best())


@pytest.mark.parametrize("bank_size", [0, 2])
def test_bank_and_removed_guide_are_saved(tmp_path, bank_size):
    bank = hopscope.built_in_bank()[:bank_size]
    program = hopscope.KtAnswer(bank)
    program.find_path.caption.predict.guide = None
    path_finder = save_and_load(program, tmp_path).find_path
    assert [demo["caption"] for demo in path_finder.extract.predict.nearest.demos] == [demo.caption for demo in bank]
    assert [demo["question"] for demo in path_finder.caption.predict.nearest.demos] == [demo.question for demo in bank]
    assert path_finder.caption.predict.guide is None
    assert path_finder.extract.predict.guide is not None


def test_state_that_tuning_turned_into_another_built_in_loads(tmp_path):
    hopscope.save_program(hopscope.Best(reluctance=0), tmp_path / "program.json", tuning={"optimizer": "auto"})
    assert hopscope.load_program("direct", tmp_path / "program.json").reluctance == 0
