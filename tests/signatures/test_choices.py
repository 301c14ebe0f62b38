"""Tests of the multiple-choice output form."""

import re

import pytest

from hopscope.signatures.choices import MultipleChoiceForm

INPUTS = {"choices": ["red", "Answer: blue"]}


@pytest.mark.parametrize("response", ["B", "B.", "Answer: B", "The answer is B.", "The correct answer is B\n"])
def test_letter_may_follow_a_preamble(response):
    form = MultipleChoiceForm(spelling="letter")
    assert re.fullmatch(form.pattern(INPUTS), response)
    assert form.read(f" {response}", INPUTS) == "Answer: blue"


def test_choice_that_starts_like_a_preamble_is_read_whole():
    assert MultipleChoiceForm(spelling="text").read("Answer: blue", INPUTS) == "Answer: blue"
