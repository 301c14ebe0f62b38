"""The benchmarks' own scoring rules, quirks included, so that scores equal those of their official scorers."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from string import ascii_uppercase

from rapidfuzz.distance import Levenshtein

from hopscope.core.box import compute_iou
from hopscope.core.sample import Sample
from hopscope.tasks.boxes import find_boxes
from hopscope.tasks.extraction import UNPARSED
from hopscope.tasks.mmmu_parsing import is_open_answer_correct
from hopscope.tasks.normalization import canonicalize_value, clean_answer
from hopscope.tasks.vqa_normalization import normalize_textvqa_answer, normalize_vqa_answer

_FULL_CREDIT_VOTES = 3
_MIN_SIMILARITY = 0.5
_MIN_IOU = 0.5
_RELAXED_TOLERANCE = 0.05


def score_gqa(sample: Sample, answer: str) -> float:
    """Return 1 if `answer` equals a gold answer, either as written or in the lower-case form that extraction gives."""
    if sample.choices:
        return float(answer in sample.answers)
    return float(any(_is_same_string(answer, gold) for gold in sample.answers))


def score_votes(sample: Sample, answer: str) -> float:
    """Return A-OKVQA's `min(1, matches / 3)` on equal strings. With fewer than three votes, divide by their number."""
    match_count = sum(_is_same_string(answer, vote) for vote in sample.answers)
    return min(1.0, match_count / min(_FULL_CREDIT_VOTES, len(sample.answers)))


def score_vqa(sample: Sample, answer: str) -> float:
    """Return the VQA accuracy. As in the official scorer, text is normalized only if the votes differ."""
    votes = list(map(_join_lines, sample.answers))
    normalize = canonicalize_value if len(set(votes)) == 1 else normalize_vqa_answer
    return compute_vqa_accuracy(normalize(_join_lines(answer)), list(map(normalize, votes)))


def score_textvqa(sample: Sample, answer: str) -> float:
    """Return the VQA accuracy, with TextVQA's normalization of the answer and of every vote."""
    return compute_vqa_accuracy(normalize_textvqa_answer(answer), list(map(normalize_textvqa_answer, sample.answers)))


def score_vizwiz(sample: Sample, answer: str) -> float:
    """Return the VQA accuracy, with VQA's normalization of the answer and of every vote."""
    return compute_vqa_accuracy(normalize_vqa_answer(answer), list(map(normalize_vqa_answer, sample.answers)))


def score_docvqa(sample: Sample, answer: str) -> float:
    """Return DocVQA's ANLS, in which a final period counts as a character."""
    return compute_anls(answer, sample.answers)


def score_chartqa(sample: Sample, answer: str) -> float:
    """Return ChartQA's relaxed accuracy: within 5% of a non-zero gold number, years included, or else equal text."""
    actual = _parse_float(answer)
    for gold in sample.answers:
        expected = _parse_float(gold)
        if answer.lower() == gold.lower():
            return 1.0
        if actual is not None and expected and abs(actual - expected) / abs(expected) <= _RELAXED_TOLERANCE:
            return 1.0
    return 0.0


def score_mmmu(sample: Sample, answer: str) -> float:
    """Return 1 for the gold choice or letter, or for an open answer that MMMU's rule accepts."""
    if sample.choices or sample.metadata.get("question_type") == "multiple-choice":
        return float(answer in sample.answers)
    return float(score_gqa(sample, answer) or is_open_answer_correct(answer, sample.answers))


def score_mathvista(sample: Sample, answer: str) -> float:
    """Return 1 if `answer` equals the gold one after MathVista's conversion to the question's answer type."""
    if answer == UNPARSED:
        return 0.0
    if sample.choices:
        return float(match_mathvista_choice(answer, sample.choices) in sample.answers)
    answer_type = sample.metadata.get("answer_type")
    try:
        if answer_type == "integer":
            answer = str(int(float(answer)))
        elif answer_type == "float":
            answer = str(round(float(answer), int(sample.metadata.get("precision") or 0)))
    except (ValueError, OverflowError):
        return 0.0
    return score_gqa(sample, answer)


def score_iou(sample: Sample, answer: str) -> float:
    """Return 1 if the box in `answer` has an IoU of at least 0.5 with a gold box."""
    return float(compute_answer_iou(sample, answer) >= _MIN_IOU or score_gqa(sample, answer))


def compute_answer_iou(sample: Sample, answer: str) -> float:
    """Return the highest IoU of the box in `answer` with a gold box, or 0 unless `answer` has exactly one box."""
    boxes = find_boxes(answer)
    if len(boxes) != 1:
        return 0.0
    return max((compute_iou(boxes[0], box) for gold in sample.answers for box in find_boxes(gold)), default=0.0)


def compute_vqa_accuracy(answer: str, votes: Sequence[str]) -> float:
    """Compute VQA's leave-one-out accuracy.

    Args:
        answer: The normalized answer.
        votes: The annotators' normalized answers.

    Returns:
        The mean of `min(1, matches / 3)` over the subsets that omit one vote. With fewer than four votes, 1 for any
        match.
    """
    match_count = votes.count(answer)
    if len(votes) <= _FULL_CREDIT_VOTES:
        return float(match_count > 0)
    omitting_match = match_count * min(1.0, (match_count - 1) / _FULL_CREDIT_VOTES)
    omitting_other = (len(votes) - match_count) * min(1.0, match_count / _FULL_CREDIT_VOTES)
    return (omitting_match + omitting_other) / len(votes)


def compute_anls(answer: str, gold_answers: Iterable[str]) -> float:
    """Compute the thresholded Levenshtein similarity, ignoring case and spacing.

    Args:
        answer: The predicted answer.
        gold_answers: The accepted answers.

    Returns:
        The highest value of 1 - distance / longer length, or 0 if that is below 0.5.
    """
    predicted = " ".join(answer.lower().split())
    similarity = max(
        Levenshtein.normalized_similarity(predicted, " ".join(gold.lower().split())) for gold in gold_answers
    )
    return similarity if similarity >= _MIN_SIMILARITY else 0.0


def match_mathvista_choice(extraction: str, choices: Sequence[str]) -> str:
    """Map an extracted answer to a choice, as MathVista's scorer does.

    Args:
        extraction: A letter, a text with a letter in parentheses, or any other text.
        choices: The choices' texts.

    Returns:
        The choice with that letter, or else the one with the smallest edit distance.
    """
    parenthesized = re.search(r"\(([a-zA-Z])\)", extraction)
    key = parenthesized[1].upper() if parenthesized else extraction.strip()
    by_letter = dict(zip(ascii_uppercase, choices, strict=False))
    return by_letter.get(key) or min(choices, key=lambda choice: Levenshtein.distance(key, choice))


def _is_same_string(answer: str, gold: str) -> bool:
    return answer == gold or answer == gold.lower() or answer == clean_answer(gold)


def _parse_float(text: str) -> float | None:
    try:
        return float(text.rstrip("%")) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return None


@lru_cache(maxsize=2**16)
def _join_lines(text: str) -> str:
    return text.replace("\n", " ").replace("\t", " ").strip()
