"""Tests of the `best` program, with a scripted model and with the built-in model."""

import math

import dspy
import pytest
from dspy.utils import DummyLM
from scripted import respond_by_phrase, use_scripted_model

import hopscope
from hopscope import ImageFile
from hopscope.backends.concurrency import parallel_map
from hopscope.errors import RequestError

UNDECIDED = {"yes": 0.5, "no": 0.5}
LOW_CONFIDENCE = {"huge": 0.4, "vast": 0.3, "wide": 0.3}


@pytest.fixture
def cat_image(photos):
    return ImageFile(photos / "cat.jpg")


@pytest.mark.parametrize(
    ("question", "responses", "expected_answer"),
    [
        ("Is the dog asleep?", {"": {"no": 0.85, "yes": 0.15}}, "no"),
        ("Is the dog asleep?", {"": {"no": 0.6, "yes": 0.4}}, "yes"),
        ("Is the cup red?", {"What color": {"white": 0.89, "red": 0.11}, "": UNDECIDED}, "no"),
        ("Is the cup red?", {"What color": {"white": 0.6, "red": 0.4}, "": UNDECIDED}, "yes"),
        ("Is the cup red?", {"What color": "Red.", "": UNDECIDED}, "yes"),
        ("Is the snowman made of wood?", {"What is": {"snow": 0.99, "wood": 0.01}, "": UNDECIDED}, "no"),
        ("What is the snowman made of?", {"": {"snow": 0.45, "ice": 0.3, "frost": 0.2, "wood": 0.05}}, "snow"),
        ("What is the fence made of?", {"": {"Wood.": 0.4, "ice": 0.3, "metal": 0.3}}, "Wood"),
        ("What is the fence made of?", {"": {"sticks": 0.3, "wood": 0.29, "metal": 0.21, "ice": 0.2}}, "wood"),
        ("Is the traffic light green?", {"Is the traffic light green?": {"yes": 0.6, "no": 0.4}}, "yes"),
    ],
)
def test_only_a_low_confidence_answer_is_overridden(cat_image, question, responses, expected_answer):
    with use_scripted_model(respond_by_phrase(responses)):
        assert hopscope.Best()(cat_image, question).answer == expected_answer


def test_confident_answer_keeps_its_probability(cat_image):
    with use_scripted_model(lambda _: {"no": 0.85, "yes": 0.15}):
        prediction = hopscope.Best()(cat_image, "Is the dog asleep?")
    assert math.exp(prediction.logprob) == pytest.approx(0.85, abs=0.001)
    assert prediction.path == []


def test_reluctance_is_added_to_the_log_odds_of_yes(cat_image):
    with use_scripted_model(lambda _: UNDECIDED):
        prediction = hopscope.Best(reluctance=math.log(3))(cat_image, "Is the dog asleep?")
    assert prediction.answer == "yes"
    assert math.exp(prediction.logprob) == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("thick_first", "thin_first", "expected_answer"),
    [(0.9, 0.4, "thick"), (0.6, 0.1, "thin")],
)
def test_scale_question_averages_both_orders_of_the_alternatives(cat_image, thick_first, thin_first, expected_answer):
    responses = {
        "thick or thin": {"thick": thick_first, "thin": 1 - thick_first},
        "thin or thick": {"thick": thin_first, "thin": 1 - thin_first},
        "": LOW_CONFIDENCE,
    }
    with use_scripted_model(respond_by_phrase(responses)):
        prediction = hopscope.Best()(cat_image, "How thick is the table?")
    assert prediction.answer == expected_answer
    assert prediction.path == [f"How thick is the table? Is it thick or thin? {expected_answer}"]


@pytest.mark.parametrize("question", ["<image 1> Is the cup red?", "Is the cup red? <image 1>"])
def test_question_with_image_placeholder_is_decomposed(cat_image, question):
    with use_scripted_model(respond_by_phrase({"What color": "white", "": UNDECIDED})):
        prediction = hopscope.Best()(cat_image, question)
    assert prediction.answer == "no"
    assert prediction.path == ["What color is the cup? white"]


@pytest.mark.parametrize(("letter", "expected_index"), [("A", 0), ("C", 2), ("AB", 27)])
def test_option_letter_is_mapped_to_its_choice(cat_image, letter, expected_index):
    choices = [f"breed {number}" for number in range(30)]
    with use_scripted_model(lambda _: letter):
        assert hopscope.Best()(cat_image, "Which breed is this?", choices).answer == choices[expected_index]


def test_invalid_letter_from_external_lm_is_an_error():
    lm = DummyLM([{"letter": "Z"}])
    with dspy.context(lm=lm, adapter=dspy.ChatAdapter()), pytest.raises(RequestError, match="'Z'"):
        hopscope.Best()(None, "Which animal purrs?", ["dog", "cat"])


REAL_MODEL_CASES = [
    ("cat", "What animal is this?", "cat", 0),
    ("cat", "Is there a cat or a bus in the picture?", "yes", 2),
    ("cat", "Are there both a cat and a bus?", "no", 2),
    ("woman", "Is the suit both orange and triangular?", "no", 2),
    ("woman", "Does the suit have the same color as the helmet?", "no", 2),
    ("woman", "On which side of the image is the flag?", "left", 1),
]


@pytest.fixture(scope="module")
def real_predictions(photos):
    """The default model's prediction for each question. One batch loads the model once."""

    def answer_case(case):
        photo, question, *_ = case
        return question, hopscope.Best(sure=1)(ImageFile(photos / f"{photo}.jpg"), question)

    with hopscope.using(hopscope.load_config(overrides=["vlm.image_size=512"])):
        predictions = dict(parallel_map(answer_case, REAL_MODEL_CASES))
        choice = hopscope.Best()(ImageFile(photos / "cat.jpg"), "What animal is this?", ["dog", "cow", "cat"])
    return predictions | {"multiple choice": choice}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("question", "expected_answer", "expected_step_count"), [case[1:] for case in REAL_MODEL_CASES]
)
def test_real_model_answers_through_simpler_questions(real_predictions, question, expected_answer, expected_step_count):
    prediction = real_predictions[question]
    assert prediction.answer.lower() == expected_answer
    assert len(prediction.path) == expected_step_count
    assert math.exp(prediction.logprob) > 0.5


@pytest.mark.slow
def test_real_model_answers_multiple_choice_with_the_choice_text(real_predictions):
    assert real_predictions["multiple choice"].answer == "cat"
