"""Parse whole numeric expressions from text, with their sign, fraction, exponent, magnitude and percent sign."""

import math
import re
from dataclasses import dataclass

from hopscope.tasks.normalization import NUMBER_WORDS, normalize_symbols, replace_number_words

_MAGNITUDES = {"hundred": 1e2, "thousand": 1e3, "million": 1e6, "billion": 1e9, "trillion": 1e12}
_UNSIGNED = r"(?:[1-9]\d{0,2}(?:,\d{3})++(?!\d)(?:\.\d++)?|\d++(?:\.\d++)?|\.\d++)"
# The atomic group and the lookarounds reject a fragment of a longer token, such as m^2, 10:30, 1.2.3 or 1/2/2020.
_NUMBER = re.compile(
    r"(?<![a-z0-9_.^/√])(?<!sqrt[{(])(?<!\^[-{(])(?<!\^[{(]-)(?<!\d[:,])"
    r"(?>(?P<sign>-)?[$€£¥]?(?P<inner_sign>-)?"
    r"(?:(?P<whole>\d{1,9}) (?=\d{1,3}/\d))?"
    rf"(?P<digits>{_UNSIGNED})"
    rf"(?: ?/ ?(?P<denominator>{_UNSIGNED}))?"
    r"(?:(?:e| ?(?:[x*\N{MULTIPLICATION SIGN}]|\\times) ?10\^)[{(]?(?P<exponent>[-+]?\d++)[})]?"
    r"|\^[{(]?(?P<power>-?\d++)[})]?)?)"
    r"(?![.:/,]\d| ?(?:[π√]|\\pi|\\sqrt))"
    rf"(?: ?(?P<percent>%|percent\b)| (?P<magnitude>{'|'.join(_MAGNITUDES)})\b)?"
)
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(-?[\d.]++)\}\{([\d.]++)\}")
_SPELLED_NUMBER = re.compile(
    rf"\b({'|'.join(NUMBER_WORDS)})\b(?:[- ](one|two|three|four|five|six|seven|eight|nine)\b)?"
)
_SPELLED_SIGN = re.compile(r"\b(?:minus|negative) (?=\d)")
_RANGE_JOINER = re.compile(r"\s*+(?:,? ?or|to|and|-|~)\s*+")
_REJECTED_NUMBER = re.compile(r"(?:\bnot|n't|\brather than|\binstead of) -?[$€£¥]?[\d.,/]++")
_SPACED_DIGITS = re.compile(r"(?<![\d.,] )(?<![\d.,])[1-9]\d{0,2}(?: \d{3})++(?!\d)")
_PADDING = " \t\r.*$€£¥"


@dataclass(frozen=True, slots=True)
class Number:
    """A parsed number.

    Attributes:
        value: The number as written: 45 for "45%".
        is_percentage: Whether a percent sign follows it.
    """

    value: float
    is_percentage: bool = False


def parse_number(text: str) -> Number | None:
    """Return the number that is all of `text`, apart from a currency sign, or None if `text` is not a number."""
    match = _NUMBER.fullmatch(_normalize_numerals(text).rstrip(_PADDING).lstrip(" *"))
    return _evaluate(match) if match else None


def extract_numbers(text: str) -> list[Number]:
    """Extract the number that a response gives as its answer.

    Args:
        text: The response, or its explicit answer.

    Returns:
        The number that the text opens with, if it stands alone, or else the last one that is neither rejected nor in
        parentheses. The list is empty if there is no number,
        and has two if the response ends with alternatives or a range, such as "3 or 4".
    """
    leading = parse_number(_get_opening(text))
    if leading:
        return [leading]
    normalized = _REJECTED_NUMBER.sub("", _normalize_numerals(text))
    without_asides = re.sub(r"(?<=\s)\([^()]*+\)", "", normalized)
    matches = list(_NUMBER.finditer(without_asides)) or list(_NUMBER.finditer(normalized))
    candidates = matches[-2:]
    if len(candidates) == 2:
        first, last = candidates
        if not _RANGE_JOINER.fullmatch(last.string, first.end(), last.start()):
            candidates = [last]
    return list(dict.fromkeys(number for number in map(_evaluate, candidates) if number))


def _get_opening(text: str) -> str:
    """Return the first line, or the first clause of a single line. In several lines, "1. " starts a numbered list."""
    first_line, line_break, _ = text.strip().partition("\n")
    return first_line if line_break else re.split(r"\. |,? (?:because|since) ", first_line, maxsplit=1)[0]


def _normalize_numerals(text: str) -> str:
    text = _LATEX_FRACTION.sub(r"\1/\2", normalize_symbols(text).lower()).replace("\\%", "%")
    text = _SPELLED_NUMBER.sub(lambda match: " ".join(replace_number_words(re.split("[- ]", match[0]))), text)
    text = _SPACED_DIGITS.sub(lambda match: match[0].replace(" ", ""), text)
    return _SPELLED_SIGN.sub("-", text)


def _evaluate(match: re.Match[str]) -> Number | None:
    """Compute the value of a match of `_NUMBER`. Return None if it is undefined or not finite."""
    try:
        value = float(f"{match['digits'].replace(',', '')}e{match['exponent'] or 0}")
        value /= float((match["denominator"] or "1").replace(",", ""))
        value **= float(match["power"] or 1)
    except (ZeroDivisionError, OverflowError):
        return None
    value = (value + int(match["whole"] or 0)) * _MAGNITUDES.get(match["magnitude"], 1)
    if match["sign"] or match["inner_sign"]:
        value = -value
    return Number(value, bool(match["percent"])) if math.isfinite(value) else None
