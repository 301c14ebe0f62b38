"""Which answers that are correct without the image count as shortcuts."""

import random

import pytest

from hopscope.core.sample import Sample
from hopscope.eval.diagnosis.blind_answers import BlindResult, find_blind_shortcuts

COLORS = ["red", "green", "blue", "yellow", "white"]
QUESTION_COUNT = 200


def find_shortcuts(gold_answers, answer_blind, has_choices=False):
    results = []
    for index in range(QUESTION_COUNT):
        gold = gold_answers[index % len(gold_answers)]
        answer = answer_blind(index, gold)
        sample = Sample(str(index), "cat.jpg", f"Question {index}?", (gold,), (gold, "other") if has_choices else None)
        results.append(BlindResult(sample, {"gold": gold, "answer": answer, "correct": answer == gold}))
    return find_blind_shortcuts(results)


@pytest.mark.parametrize("gold_answers", [["yes", "no"], ["yes", "yes", "yes", "no"], COLORS])
def test_guesses_are_no_shortcuts(gold_answers):
    rng = random.Random(0)
    assert find_shortcuts(gold_answers, lambda index, gold: rng.choice(gold_answers)) == set()
    assert find_shortcuts(gold_answers, lambda index, gold: gold_answers[0]) == set()


def test_a_random_choice_is_no_shortcut_although_every_text_differs():
    gold_answers = [f"text {index}" for index in range(QUESTION_COUNT)]
    assert find_shortcuts(gold_answers, lambda index, gold: gold if index % 2 else "other", has_choices=True) == set()


@pytest.mark.parametrize("gold_answers", [["yes", "no"], COLORS])
def test_answers_that_never_need_the_image_are_shortcuts(gold_answers):
    assert len(find_shortcuts(gold_answers, lambda index, gold: gold)) == QUESTION_COUNT


def test_a_few_known_answers_are_shortcuts():
    shortcut_ids = find_shortcuts(COLORS, lambda index, gold: gold if index < 20 else "no idea")
    assert shortcut_ids == set(map(str, range(20)))
