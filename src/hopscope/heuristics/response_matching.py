"""Interpret a model's free-text answer when a generated question is validated. No metric uses this."""

import math
from collections.abc import Iterable

import dspy

from hopscope.heuristics.english.name_matching import is_kind_of
from hopscope.heuristics.english.words import contains_phrase

_MIN_CONFIDENCE = 0.75


def matches_any_answer(response: str, answers: Iterable[str]) -> bool:
    """Return whether `response`, up to its first comma, names one of `answers`: "A red bike." matches "bicycle"."""
    first_item = response.partition(",")[0]
    return any(
        contains_phrase(first_item, answer) or is_kind_of(first_item, answer) or contains_phrase(answer, first_item)
        for answer in answers
    )


def get_confidence(prediction: dspy.Prediction) -> float:
    """Return the probability of the prediction's answer, or 1 if the model reports no log-probabilities."""
    return math.exp(prediction.get("logprob") or 0)


def is_confident_no(prediction: dspy.Prediction) -> bool:
    """Return whether the prediction's answer is "no", with a probability over 0.75."""
    is_no = matches_any_answer(prediction.answer, ["no"]) and not matches_any_answer(prediction.answer, ["yes"])
    return is_no and get_confidence(prediction) > _MIN_CONFIDENCE
