"""Tests of a program's image size and prompt layout."""

import dspy
import pytest
from dspy.utils import DummyLM
from scripted import use_scripted_model

import hopscope
from hopscope.backends.call_recording import record_calls
from hopscope.errors import ModelError
from hopscope.predict.prompt_settings import get_prompt_settings


def list_user_turns(photos, question, **settings):
    """Return the text of each user turn of a call with one demo, in which `@` stands for an image."""
    program = dspy.Predict(dspy.Signature("image: dspy.Image, question -> answer", "Be brief."))
    program.demos = [{"image": hopscope.ImageFile(photos / "coffee.jpg"), "question": "What?", "answer": "coffee"}]
    hopscope.set_prompt_settings(program, **settings)
    with use_scripted_model(lambda _: "cat"):
        program(image=hopscope.ImageFile(photos / "cat.jpg"), question=question)
        (request,) = dspy.settings.lm.engine.requests
    return ["".join(part if isinstance(part, str) else "@" for part in parts) for _, parts in request.turns[::2]]


@pytest.mark.parametrize(
    ("settings", "expected_turns"),
    [
        ({}, ["@What?\nBe brief.", "@Who?\nBe brief."]),
        ({"question_first": True}, ["What?@Be brief.", "Who?@Be brief."]),
        ({"instruction_first": True}, ["Be brief.@What?", "@Who?"]),
        ({"question_first": True, "instruction_first": True}, ["Be brief.\nWhat?@", "Who?@"]),
    ],
)
def test_layout(photos, settings, expected_turns):
    assert list_user_turns(photos, "Who?", **settings) == expected_turns


def test_placeholder_takes_precedence_over_the_layout(photos):
    assert list_user_turns(photos, "Is <image 1> a cat?", question_first=True)[-1] == "Is@a cat?\nBe brief."


def test_settings_are_merged_saved_and_removed(tmp_path):
    program = hopscope.CoT()
    hopscope.set_prompt_settings(program, image_size=768, question_first=True)
    hopscope.set_prompt_settings(program, question_first=False, instruction_first=True)
    hopscope.save_program(program, tmp_path / "tuned.json")
    loaded = hopscope.load_program(tmp_path / "tuned.json")
    assert get_prompt_settings(loaded) == {"image_size": 768, "instruction_first": True}


@pytest.mark.parametrize("settings", [{"image_size": 0}, {"question_last": True}])
def test_invalid_setting_is_named(settings):
    with pytest.raises(hopscope.InputError, match=next(iter(settings))):
        hopscope.set_prompt_settings(hopscope.Direct(), **settings)


def test_external_lm_refuses_the_settings():
    program = hopscope.Direct()
    hopscope.set_prompt_settings(program, question_first=True)
    context = dspy.context(lm=DummyLM([{"answer": "cat"}]), adapter=hopscope.ConstrainedAdapter())
    with context, pytest.raises(ModelError, match="question_first"):
        program(image=None, question="Who?")


@pytest.mark.slow
def test_program_image_size_overrides_the_config_on_a_real_model(small_config, photos):
    def ask_question(config_image_size, **settings):
        program = hopscope.Direct()
        hopscope.set_prompt_settings(program, **settings)
        vlm = small_config.vlm.model_copy(update={"image_size": config_image_size})
        with hopscope.using(small_config.model_copy(update={"vlm": vlm})), record_calls() as log:
            program(image=hopscope.ImageFile(photos / "cat.jpg"), question="What animal is this?")
        return log.calls[0].completion

    completion = ask_question(2048, image_size=512)
    assert "cat" in completion.text.lower()
    assert completion.prompt_tokens == ask_question(512).prompt_tokens
