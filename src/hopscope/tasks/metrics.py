"""The general-purpose metrics, and the table of all metric names.

A metric takes a sample and an extracted answer, and returns a score from 0 to 1.
"""

import re
from collections.abc import Callable

from hopscope.core.sample import Sample
from hopscope.tasks import official_metrics
from hopscope.tasks.extraction import parse_letters
from hopscope.tasks.normalization import canonicalize_value, normalize_symbols, normalize_text
from hopscope.tasks.numbers import Number, extract_numbers, parse_number
from hopscope.tasks.official_metrics import compute_vqa_accuracy as compute_vqa_accuracy

AnswerMetric = Callable[[Sample, str], float]
_NUMERIC_TOLERANCE = 0.05
_YEAR = re.compile(r"1\d{3}|20\d{2}|2100")
_ASKS_FOR_QUANTITY = re.compile(r"\b(?:how (?:many|much)|number of|total|sum|amount)\b", re.IGNORECASE)
_ASKS_FOR_YEAR = re.compile(r"\b(?:(?:which|what)(?: is| was)?(?: the)? year|^when)\b", re.IGNORECASE)


def score_exact(sample: Sample, answer: str) -> float:
    """Return 1 if `answer` equals an accepted answer, ignoring case and final periods."""
    return float(canonicalize_value(answer) in map(canonicalize_value, sample.answers))


def score_loose(sample: Sample, answer: str) -> float:
    """Score as `score_exact` does, also ignoring spacing and the kind of apostrophe."""
    return float(_normalize_spacing(answer) in map(_normalize_spacing, sample.answers))


def score_normalized(sample: Sample, answer: str) -> float:
    """Return 1 if `answer` equals an accepted answer, ignoring case, articles, punctuation and number spelling."""
    return float(normalize_text(answer) in map(normalize_text, sample.answers))


def score_choice(sample: Sample, answer: str) -> float:
    """Return 1 if `answer` is the gold selection. A sample without choices or letters is scored as `normalized`."""
    if sample.choices:
        return float(answer in sample.answers)
    letters = parse_letters(answer)
    if letters and letters in map(parse_letters, sample.answers):
        return 1.0
    return score_normalized(sample, answer)


def score_contains(sample: Sample, answer: str) -> float:
    """Return 1 if the normalized `answer` contains a normalized accepted answer as whole words or numbers."""
    text = normalize_text(answer)
    for gold in sample.answers:
        # Only Latin letters and digits mark a word boundary, since some scripts have no spaces.
        if re.search(rf"(?<![a-z0-9.:/-]){re.escape(normalize_text(gold))}(?![a-z0-9]|[.:/]\d)", text):
            return 1.0
    return 0.0


def score_numeric(sample: Sample, answer: str) -> float:
    """Return 1 if the number of `answer` is within 5% of the gold one, or equals a gold year.

    A gold answer that is not a number is scored as `normalized`.
    """
    if score_normalized(sample, answer):
        return 1.0
    numbers = extract_numbers(answer)
    if len(numbers) != 1:
        return 0.0
    for gold in sample.answers:
        expected = parse_number(gold)
        tolerance = 0.0 if _is_year(gold, sample.question) else _NUMERIC_TOLERANCE
        if expected and _is_within_tolerance(numbers[0], expected, tolerance):
            return 1.0
    return 0.0


def score_anls(sample: Sample, answer: str) -> float:
    """Return the normalized Levenshtein similarity to the nearest accepted answer, or 0 if it is below 0.5."""
    return official_metrics.compute_anls(canonicalize_value(answer), map(canonicalize_value, sample.answers))


METRICS: dict[str, AnswerMetric] = {
    "exact": score_exact,
    "normalized": score_normalized,
    "vqa": official_metrics.score_vqa,
    "choice": score_choice,
    "contains": score_contains,
    "numeric": score_numeric,
    "anls": score_anls,
    "loose": score_loose,
    "iou": official_metrics.score_iou,
    "gqa": official_metrics.score_gqa,
    "votes": official_metrics.score_votes,
    "textvqa": official_metrics.score_textvqa,
    "vizwiz": official_metrics.score_vizwiz,
    "docvqa": official_metrics.score_docvqa,
    "chartqa": official_metrics.score_chartqa,
    "mathvista": official_metrics.score_mathvista,
    "mmmu": official_metrics.score_mmmu,
}


def _normalize_spacing(text: str) -> str:
    return " ".join(normalize_symbols(canonicalize_value(text)).split())


def _is_year(gold: str, question: str) -> bool:
    """Take an integer from 1000 to 2100 for a year, unless the question asks for a quantity."""
    if not _YEAR.fullmatch(canonicalize_value(gold)):
        return False
    return bool(_ASKS_FOR_YEAR.search(question)) or not _ASKS_FOR_QUANTITY.search(question)


def _is_within_tolerance(actual: Number, expected: Number, tolerance: float) -> bool:
    """Compare two numbers. If only one has a percent sign, "45%" equals both 45 and 0.45."""
    values = [actual.value]
    if actual.is_percentage != expected.is_percentage:
        values.append(actual.value / 100 if actual.is_percentage else actual.value * 100)
    margin = (tolerance + 1e-12) * abs(expected.value)  # The addend absorbs rounding errors at the limit.
    return any(abs(value - expected.value) <= margin for value in values)
