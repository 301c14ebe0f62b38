"""Tests of the programs that answer questions: `direct`, `cot`, `apcot` and `ktprompt`."""

import shutil

import dspy
import pytest
from scripted import respond_by_phrase, use_scripted_model
from support import write_jsonl

import hopscope
from hopscope import ImageFile


@pytest.mark.parametrize("program", ["cot", "apcot"])
def test_rationale_of_any_form_is_split_into_sentences(program, photos):
    steps = ["Whiskers!", "It has pointed ears.", "Its fur is striped.", "St. Bernards have neither.", "So, a cat."]
    rationale = f"1. {steps[0]} {steps[1]}\n2. {' '.join(steps[2:])}"
    with use_scripted_model(respond_by_phrase({"Explain": rationale, "": "cat"})):
        assert hopscope.load_program(program)(ImageFile(photos / "cat.jpg"), "What is this?").path == steps


@pytest.mark.parametrize(("response", "expected_answer"), [("Cat.", "Cat"), ("amazon.com", "amazon.com")])
def test_apcot_removes_only_a_sentence_final_period(photos, response, expected_answer):
    with use_scripted_model(respond_by_phrase({"Explain": "It is written there.", "": response})):
        prediction = hopscope.ApCoT()(ImageFile(photos / "cat.jpg"), "What is this?")
    assert prediction.first_answer == expected_answer
    assert prediction.answer == expected_answer


def test_apcot_answers_with_choice_that_is_an_image(photos):
    images = [ImageFile(photos / "coffee.jpg"), ImageFile(photos / "cat.jpg")]
    responses = {"Explain": "It is in <image 2>, and not in <image 7>.", "": "B"}
    with use_scripted_model(respond_by_phrase(responses)):
        prediction = hopscope.ApCoT()(images, "Which image shows a cat?", ["<image 1>", "<image 2>"])
    assert prediction.answer == "<image 2>"


@pytest.mark.parametrize("question", ["<image 1> What is on the mat?", "What is on the mat?\n<image 1>"])
def test_ktprompt_extracts_triplets_despite_placeholder_and_period(photos, question):
    responses = {"Answer: Cat": "The cat is on the mat.", "": "Cat."}
    with use_scripted_model(respond_by_phrase(responses), "on"):
        prediction = hopscope.KtAnswer()(ImageFile(photos / "cat.jpg"), question)
    assert prediction.path == [("cat", "on", "mat")]
    assert prediction.answer == "Cat"


def test_dspy_state_file_does_not_set_the_model(tmp_path):
    program = hopscope.Direct()
    program.predict.signature = program.predict.signature.with_instructions("Be brief.")
    program.predict.lm = dspy.LM("openai/elsewhere")
    program.save(tmp_path / "program.json")
    loaded = hopscope.load_program(tmp_path / "program.json")
    assert loaded.predict.signature.instructions == "Be brief."
    assert loaded.predict.lm is None


def test_dspy_state_file_of_another_program_is_rejected(tmp_path):
    hopscope.Direct().save(tmp_path / "program.json")
    with pytest.raises(hopscope.InputError, match="fit no program"):
        hopscope.load_program("cot", state=tmp_path / "program.json")


@pytest.mark.slow
@pytest.mark.parametrize("program", ["cot", "apcot"])
def test_real_model_generates_a_rationale(program, photos, small_config):
    prediction = hopscope.ask(photos / "cat.jpg", "What animal is this?", program, small_config)
    assert prediction.answer.lower() == "cat"
    assert prediction.logprob < 0
    assert "cat" in " ".join(prediction.path).lower()
    assert len(prediction.path[0].split()) >= 3


@pytest.mark.slow
def test_default_program_sends_the_question_unchanged(photos, small_config):
    (call,) = hopscope.prompts(photos / "cat.jpg", "Is the cat red?", config=small_config)
    assert call["messages"] == [["user", "[image]Is the cat red?\nAnswer the question using a single word or phrase."]]


def test_bootstrapped_program_is_saved_with_its_images(photos, tmp_path):
    image_directory = shutil.copytree(photos, tmp_path / "images")
    rows = [{"image": "cat.jpg", "question": "What animal is this?", "answer": "cat"}]
    devset = hopscope.load_devset(write_jsonl(image_directory / "questions.jsonl", rows))
    inputs = {"image": ImageFile(photos / "coffee.jpg"), "question": "What drink is this?"}
    with use_scripted_model(respond_by_phrase({"Explain": "It has whiskers.", "": "cat"})):
        optimizer = dspy.BootstrapFewShot(hopscope.answer_metric, max_labeled_demos=0)
        tuned = optimizer.compile(hopscope.ApCoT(), trainset=devset)
        assert [len(predictor.demos) for predictor in tuned.predictors()] == [1, 1, 1]
        assert dspy.Evaluate(devset=devset, metric=hopscope.answer_metric)(tuned).score == 100

        tuned(**inputs)
        tuned.save(tmp_path / "tuned.json")
        shutil.rmtree(image_directory)
        hopscope.load_program(tmp_path / "tuned.json")(**inputs)
        requests = dspy.settings.lm.engine.requests
    assert requests[-3:] == requests[-6:-3]
    assert len(requests[-1].images) == 2
