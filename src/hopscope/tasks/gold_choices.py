"""Resolve the gold answers of multiple-choice samples, given as texts, letters or indexes, to the choices' texts."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum
from string import ascii_uppercase

from hopscope.core.sample import Sample, join_choices
from hopscope.data.cells import parse_id, parse_integer, parse_list

logger = logging.getLogger(__name__)

# If more gold answers than this match no choice, the column is probably the wrong one. One is always tolerated.
_MAX_UNRESOLVED_FRACTION = 0.05
_LABEL_SEPARATOR = re.compile(r"(?:[\s,;/&+|]|\band\b)+")
_LETTER_AND_TEXT = re.compile(r"\(?([A-Za-z])[.):]\s*(.+)", re.DOTALL)
_BOOLEAN_WORDS = {"true": "yes", "false": "no"}


class GoldNotation(Enum):
    """How a file writes its gold choices."""

    TEXT = "text"
    LETTER = "letter"
    ZERO_BASED_INDEX = 0
    ONE_BASED_INDEX = 1


def resolve_gold_choices(samples: list[Sample], prefer_letters: bool, index_base: int | None = None) -> list[Sample]:
    """Replace each gold answer by the text of its choice, or by one selection if it names several choices.

    The notation that fits the most samples applies to the whole file. A sample that it doesn't fit may use a text or
    a letter instead. If neither fits, the sample keeps its gold answer, with a warning.

    Args:
        samples: All samples of a file. Those without choices or gold answers are unchanged.
        prefer_letters: Whether letters take precedence if both letters and texts fit.
        index_base: The index of the first choice, if the task defines it.

    Returns:
        The samples, in the same order.

    Raises:
        ValueError: If the base of the indexes is ambiguous, or too many gold answers match no choice.
    """
    labeled = [sample for sample in samples if sample.choices and sample.answers]
    if not labeled:
        return samples
    notation = _detect_notation(labeled, prefer_letters, index_base)
    resolved_samples = []
    unresolved = []
    for sample in samples:
        if sample.choices and sample.answers:
            candidates = (_resolve_answers(sample, each) for each in (notation, GoldNotation.TEXT, GoldNotation.LETTER))
            answers = next(filter(None, candidates), None)
            if answers:
                sample = replace(sample, answers=answers)
            else:
                unresolved.append(sample)
        resolved_samples.append(sample)
    if unresolved:
        _report_unresolved(unresolved, len(labeled))
    return resolved_samples


def detect_index_base(samples: Sequence[Sample], prefer_letters: bool) -> int | None:
    """Return 0 or 1 if unresolved gold answers are indexes that count from it, and otherwise None.

    Raises:
        ValueError: If they are indexes that fit both bases.
    """
    labeled = [sample for sample in samples if sample.choices and sample.answers]
    if not any(sample.answers[0].isdecimal() for sample in labeled):
        return None
    notation = _detect_notation(labeled, prefer_letters, None)
    return notation.value if isinstance(notation.value, int) else None


def _detect_notation(samples: Sequence[Sample], prefer_letters: bool, index_base: int | None) -> GoldNotation:
    notations = [GoldNotation.LETTER, GoldNotation.TEXT] if prefer_letters else [GoldNotation.TEXT, GoldNotation.LETTER]
    if index_base is None:
        notations += [GoldNotation.ZERO_BASED_INDEX, GoldNotation.ONE_BASED_INDEX]
    else:
        notations.insert(0, GoldNotation(index_base))
    match_counts = {}
    for notation in notations:
        match_counts[notation] = sum(_resolve_answers(sample, notation) is not None for sample in samples)
        if match_counts[notation] == len(samples) and notation is not GoldNotation.ZERO_BASED_INDEX:
            break
    best = max(match_counts, key=match_counts.__getitem__)
    if best is GoldNotation.ZERO_BASED_INDEX and match_counts[best] == match_counts.get(GoldNotation.ONE_BASED_INDEX):
        raise ValueError("its answers are indexes of the choices, but may count from 0 or from 1; use letters")
    return best


def _report_unresolved(unresolved: Sequence[Sample], labeled_count: int) -> None:
    first = unresolved[0]
    message = f"the answer of question {first.id}, {first.answer!r:.40}, is none of its choices"
    if len(unresolved) > 1:
        message += f", as in {len(unresolved) - 1:,} more of {labeled_count:,} questions"
    if len(unresolved) == labeled_count or len(unresolved) > max(1, _MAX_UNRESOLVED_FRACTION * labeled_count):
        raise ValueError(message)
    logger.warning("%s; no choice scores as correct there.", message[0].upper() + message[1:])


def _resolve_answers(sample: Sample, notation: GoldNotation) -> tuple[str, ...] | None:
    """Return the sample's gold answers as choice texts, or None if any doesn't fit `notation`."""
    choices = sample.choices or ()
    answers = []
    for answer in sample.answers:
        if notation is GoldNotation.TEXT:
            indexes = _parse_text(answer, choices)
        elif notation is GoldNotation.LETTER:
            indexes = _parse_letters(answer, choices)
        else:
            indexes = _parse_indexes(answer, notation.value)
        if not indexes or not all(0 <= index < len(choices) for index in indexes):
            return None
        answers.append(join_choices([choices[index] for index in sorted(indexes)]))
    return tuple(answers)


def _parse_text(answer: str, choices: Sequence[str]) -> list[int]:
    if answer in choices:
        return [choices.index(answer)]
    normalized = _normalize_choice(answer)
    return [index for index, choice in enumerate(choices) if _normalize_choice(choice) == normalized][:1]


def _parse_letters(answer: str, choices: Sequence[str]) -> list[int]:
    """Parse "B", "(b)", "B. blue", "A, C" or "AC"."""
    labeled = _LETTER_AND_TEXT.fullmatch(answer)
    if labeled:
        index = ascii_uppercase.index(labeled[1].upper())
        if index < len(choices) and _normalize_choice(labeled[2]) == _normalize_choice(choices[index]):
            return [index]
    letters = [label.strip("()[].") for label in _LABEL_SEPARATOR.split(answer) if label]
    if len(letters) == 1 and letters[0].isupper() and list(letters[0]) == sorted(letters[0]):
        letters = list(letters[0])
    if not all(re.fullmatch("[A-Za-z]", letter) for letter in letters):
        return []
    indexes = [ascii_uppercase.index(letter.upper()) for letter in letters]
    return indexes if len(set(indexes)) == len(indexes) else []


def _parse_indexes(answer: str, base: int) -> list[int]:
    """Parse "2", "0, 2" or "[0, 2]"."""
    labels = parse_list(answer) if answer.startswith("[") else answer.split(",")
    numbers = [parse_integer(str(label)) for label in labels]
    if None in numbers:
        return []
    return list({number - base for number in numbers if number is not None})


def _normalize_choice(text: str) -> str:
    normalized = parse_id(text).rstrip(".").casefold()
    return _BOOLEAN_WORDS.get(normalized, normalized)
