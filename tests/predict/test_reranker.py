"""Tests of the answer reranker's candidates and features, and of the program that applies it."""

import pytest
from scripted import use_scripted_model

import hopscope
from hopscope.predict.reranked_program import RerankedProgram
from hopscope.predict.reranker import AnswerReranker, LabeledQuestion, RerankerInput

QUESTION = "What animal is this?"


def build_reranker(weights=None, biases=None):
    labeled = [LabeledQuestion(QUESTION, "cat", "first"), LabeledQuestion("What animal is that?", "dog", "second")]
    return AnswerReranker(weights=weights or {}, biases=biases or {}, labelled=labeled)


def test_answer_with_final_period_is_one_candidate():
    candidates, _ = build_reranker().build_candidates(RerankerInput(QUESTION, "new", "Cat.", -0.1, {"cat": 0.9}))
    assert candidates == ["Cat.", "dog"]


def test_labeled_question_on_same_image_is_not_a_neighbor():
    candidates, _ = build_reranker().build_candidates(RerankerInput(QUESTION, "first", "cow", -0.1, {"cow": 0.9}))
    assert candidates == ["cow", "dog"]


def test_option_probability_counts_for_its_own_choice_only():
    choices = ["Hot", "hot dog.", "ice cream"]
    probabilities = {"hot": 0.5, "hot dog.": 0.3, "ice cream": 0.2}
    _, features = build_reranker().build_candidates(RerankerInput(QUESTION, "new", "Hot", -0.7, probabilities, choices))
    assert features["first_token_linear"].tolist() == [0.5, 0.3, 0.2]


def test_reranker_without_labeled_questions_keeps_the_answer():
    reranker = AnswerReranker(weights={"own": 1}, biases={}, labelled=[])
    answer, _ = reranker.select_answer(RerankerInput(QUESTION, "new", "cat", -0.1, {"cat": 0.9}))
    assert answer == "cat"


@pytest.mark.parametrize(("bias", "expected_answer"), [(0.2, "black cat"), (0.6, "brown dog")])
def test_lettered_choices_are_reranked_by_option_probability(photos, bias, expected_answer):
    reranker = build_reranker(weights={"first_token": 1}, biases={"brown dog": bias})
    program = RerankedProgram(hopscope.Direct(), reranker)
    with use_scripted_model(lambda _: {"A": 0.6, "B": 0.4}):  # the log-odds of A are 0.41
        prediction = program(
            image=hopscope.ImageFile(photos / "cat.jpg"),
            question="What is in <image 1>?",
            choices=["black cat", "brown dog"],
        )
    assert prediction.answer == expected_answer
