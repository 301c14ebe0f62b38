"""The response parsers of MMMU and MMMU-Pro, which follow their official scorers but never guess at random."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

_EDGE_PUNCTUATION = ",.!?;:'"
_MAX_WORDS_WITHOUT_TEXT_MATCH = 5
_ANSWER_CUES = ("could be ", "so ", "is ", "thus ", "therefore ", "final ", "answer ", "result ")
# The lookbehinds only skip start positions inside a run of digits, which keeps each scan linear.
_NUMBER_PATTERNS = (
    re.compile(r"-?\b\d{1,3}(?:,\d{3})+\b"),
    re.compile(r"-?(?<!\d)\d++(?:\.\d++)?[eE][+-]?\d+"),
    re.compile(r"-?(?:(?<!\d)\d++\.\d++|\.\d++|(?<!\d)\d++\b)(?![eE][+-]?\d)(?![,\d])"),
)


def parse_choice(response: str, choices: Sequence[str], letter_forms: Sequence[str]) -> int | None:
    """Parse a multiple-choice response.

    Args:
        response: The response.
        choices: The choices' texts. A text is empty if only the choice's letter is known.
        letter_forms: The templates of a letter without parentheses, such as " {} ", in the order that they are tried.

    Returns:
        The index of the last letter in parentheses, else of the last letter in the first form that occurs, else of the
        last choice text in a response of over five words. None where the official scorer picks a random choice.
    """
    for mark in _EDGE_PUNCTUATION:
        response = response.strip(mark)
    padded = f" {response} "
    letters = ascii_uppercase[: len(choices)]
    for form in ("({})", *letter_forms):
        candidates = [letter for letter in letters if form.format(letter) in padded]
        if candidates:
            ranked_form = form if form == "({})" else " {} "
            return letters.index(max(candidates, key=lambda letter: padded.rfind(ranked_form.format(letter))))
    if len(padded.split()) <= _MAX_WORDS_WITHOUT_TEXT_MATCH:
        return None
    lowered = padded.lower()
    positions = [lowered.rfind(choice.lower()) if choice else -1 for choice in choices]
    return positions.index(max(positions)) if max(positions) >= 0 else None


def is_open_answer_correct(response: str, gold_answers: Sequence[str]) -> bool:
    """Apply MMMU's rule for an open question.

    Args:
        response: The response.
        gold_answers: The accepted answers.

    Returns:
        Whether a key phrase of the response contains a gold text, or has a number that equals a gold one to two
        decimal places.
    """
    phrases = _find_key_phrases(response.strip().strip(".").lower())
    numerals = [numeral for phrase in phrases for pattern in _NUMBER_PATTERNS for numeral in pattern.findall(phrase)]
    predicted = {value for text in (*phrases, *numerals) for value in _normalize_value(text)}
    for expected in (value for gold in gold_answers for value in _normalize_value(gold)):
        if expected in predicted:
            return True
        if isinstance(expected, str) and any(isinstance(value, str) and expected in value for value in predicted):
            return True
    return False


def _find_key_phrases(text: str) -> list[str]:
    """Return each line's shortest text after a cue such as "answer ", or all of `text` if no line has a cue."""
    lines = text.split("\n")
    phrases = []
    for number, line in enumerate(lines, start=1):
        cues = (*_ANSWER_CUES, "=") if number == len(lines) else _ANSWER_CUES
        tails = [line.rpartition(cue)[2].strip() for cue in cues if cue in line]
        shortest = min(filter(None, tails), key=len, default="")
        if shortest not in ("", *_EDGE_PUNCTUATION):
            phrases.append(shortest)
    return phrases or [text]


def _normalize_value(text: str) -> list[str | float]:
    text = text.strip().lower()
    try:
        return [round(float(text.replace(",", "")), 2)]
    except ValueError:
        # A single character must touch a space, or it would match inside any word.
        return [f" {text}", f"{text} "] if len(text) == 1 else [text]
