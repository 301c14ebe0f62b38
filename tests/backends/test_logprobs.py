"""Tests of option probabilities, and of finding the answer's tokens in a server's log-probabilities."""

import math
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hopscope.backends.client.answer_tokens import ChoiceLogprobs, find_answer_tokens
from hopscope.backends.generation import Completion, CompletionToken, GenerationRequest
from hopscope.backends.logprobs import add_probabilities, compute_first_token_probabilities

YES_NO = ("yes", "no")


def score_options(options, *steps):
    """Score a completion whose steps map alternatives to probabilities, the generated token first."""
    tokens = []
    for step in steps:
        alternatives = [(text, math.log(probability)) for text, probability in step.items()]
        tokens.append(CompletionToken(*alternatives[0], alternatives))
    completion = Completion("".join(token.text for token in tokens), tokens, False, 1, 1)
    return add_probabilities(completion, GenerationRequest((), options=options, needs_probabilities=True))


@given(st.floats(0.01, 1), st.floats(0.01, 1), st.floats(0.01, 100), st.floats(1e-6, 1))
def test_masked_tokens_and_the_end_token_do_not_affect_probabilities(yes, no, other, end):
    constrained = score_options(YES_NO, {" Yes": yes / (yes + no), " no": no / (yes + no)})
    total = yes + no + other
    first_step = {" Yes": yes / total, " Nothing": other / total, " no": no / total}
    unconstrained = score_options(YES_NO, first_step, {"": end})
    assert unconstrained.probabilities == pytest.approx(constrained.probabilities)
    assert unconstrained.logprob == pytest.approx(math.log(yes / (yes + no)))
    assert sum(unconstrained.probabilities.values()) == pytest.approx(1)


def test_options_with_a_common_prefix_are_scored_where_they_diverge():
    completion = score_options(
        ("hot", "hot dog", "tea"), {" hot": 0.8, " tea": 0.2}, {" dog": 0.3, ".": 0.1, " air": 0.6}
    )
    assert completion.probabilities == pytest.approx({"hot": 0.2, "hot dog": 0.6, "tea": 0.2}, abs=1e-3)


def test_spellings_are_summed_and_a_shared_token_is_split():
    completion = score_options(("red", "blue", "black", "green"), {" Red": 0.3, " red": 0.2, " Bl": 0.5})
    assert completion.probabilities == pytest.approx({"red": 0.5, "blue": 0.25, "black": 0.25, "green": 0}, abs=1e-3)


def test_missing_options_are_an_error_only_if_probabilities_are_needed():
    completion = Completion("yes", [CompletionToken("yes", -20, [("The", -0.1)])], False, 1, 1)
    strict_request = GenerationRequest((), options=YES_NO, needs_probabilities=True)
    assert "none of the options" in add_probabilities(completion, strict_request).error
    assert add_probabilities(completion, GenerationRequest((), options=YES_NO)) == completion


@given(st.lists(st.integers(0, 60), max_size=20), st.sampled_from(["yes", "no", "café"]), st.booleans())
def test_answer_is_found_in_any_tokenization(split_offsets, answer, is_json):
    prefix = '<think>{"answer": "no"}</think>```json{"answer": "' if is_json else "<think>no, yes</think> "
    content = (prefix + answer + ('"}```' if is_json else "")).encode()
    offsets = sorted({0, len(content), *(offset for offset in split_offsets if offset < len(content))})
    reported = [
        {"token": "?", "bytes": list(content[start:end]), "logprob": -start} for start, end in pairwise(offsets)
    ]
    tokens = find_answer_tokens(ChoiceLogprobs(content=reported), answer, is_json)
    assert -tokens[0].logprob == max(offset for offset in offsets if offset <= len(prefix))


def test_options_are_scored_after_a_preamble():
    completion = score_options(("A", "B"), {" Answer": 0.9, " A": 0.1}, {":": 1.0}, {" B": 0.75, " A": 0.25})
    assert completion.probabilities == pytest.approx({"A": 0.25, "B": 0.75}, abs=1e-3)
    assert compute_first_token_probabilities(completion.tokens) == pytest.approx({"a": 0.25, "b": 0.75})
