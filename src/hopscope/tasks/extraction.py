"""The general answer extractor: turn a response into the answer that a metric scores."""

import re
from collections.abc import Sequence
from functools import lru_cache
from string import ascii_uppercase
from typing import Literal, NamedTuple

from hopscope.core.sample import Sample, join_choices
from hopscope.tasks.choices import extract_selection, parse_inline_choices
from hopscope.tasks.explicit_answers import extract_explicit_answer
from hopscope.tasks.normalization import clean_answer, normalize_text
from hopscope.tasks.numbers import extract_numbers, parse_number

UNPARSED = "[unparsed]"  # The answer of a response in which an official parser finds none. No metric accepts it.
_LETTER_LIST = re.compile(r"\(?[A-Z]\)?(?:(?:, ?|,? and )\(?[A-Z]\)?)*+")
_UNKNOWN_CHOICES = ("",) * 10  # The letters A to J, for a sample whose choices are not in the file.
_YES_AND_NO = re.compile(r"yes(?: or | and |/)no\b|no(?: or | and |/)yes\b")
_LEADING_YES_OR_NO = re.compile(r"\W{0,3}(yes|no)[*_]{0,2}(?:[,;:!\n]|\.(?! ?\d)| [-—(]| because\b|\Z)")


class Extraction(NamedTuple):
    """The result of extracting an answer from a response.

    Attributes:
        answer: The answer to score. Unless `status` is `parsed`, it is the cleaned response.
        status: `ambiguous` if the response gives several answers, and `unparsed` if it gives none of the choices.
    """

    answer: str
    status: Literal["parsed", "ambiguous", "unparsed"] = "parsed"


def extract_answer(response: str, sample: Sample, prefer_letter: bool = False) -> Extraction:
    """Extract the answer from a response.

    The gold answers determine only the notation, such as a letter or a choice's text, and never which answer is read.

    Args:
        response: The response, without reasoning blocks.
        sample: The sample that the response answers.
        prefer_letter: Whether the response "A" is the first choice even if another choice's text is "A".

    Returns:
        The selected choices' texts; or their letters if the choices are part of the question's text; or else the
        explicit answer or the whole response, in lower case and without final periods.
    """
    if sample.choices:
        return _extract_choice(response, sample.choices, sample, prefer_letter, as_letters=False)
    verbatim = response.strip().lower()
    has_letter_gold = is_letter_gold(sample)
    if not has_letter_gold and any(verbatim == gold.lower() for gold in sample.answers):
        return Extraction(verbatim)  # A gold answer may itself look like markup or end in a period.
    inline_choices = parse_inline_choices(sample.question)
    if inline_choices and (has_letter_gold or not sample.answers):
        return _extract_choice(response, inline_choices, sample, prefer_letter=True, as_letters=True)
    if inline_choices and sample.answer in inline_choices:
        return _extract_choice(response, inline_choices, sample, prefer_letter=True, as_letters=False)
    if has_letter_gold:
        extraction = _extract_choice(response, _UNKNOWN_CHOICES, sample, prefer_letter=True, as_letters=True)
        if extraction.status != "unparsed":
            return extraction
    return _extract_open_answer(response, sample.answer)


def is_letter_gold(sample: Sample) -> bool:
    """Tell whether `sample` has gold answers, each of which is a choice letter or a list of them."""
    return bool(sample.answers) and all(map(_LETTER_LIST.fullmatch, sample.answers))


def parse_letters(text: str) -> frozenset[str]:
    """Return the letters of a list such as "A, C". The set is empty if `text` is anything else."""
    return frozenset(re.findall("[A-Z]", text)) if _LETTER_LIST.fullmatch(text) else frozenset()


def _extract_choice(
    response: str, choices: Sequence[str], sample: Sample, prefer_letter: bool, as_letters: bool
) -> Extraction:
    if not as_letters and response in sample.answers and response not in choices and " " in response:
        return Extraction(response)  # Several choices, already in the notation of `join_choices`.
    selection = extract_selection(response, choices, prefer_letter)
    if not selection.indexes:
        return Extraction(clean_answer(response), "ambiguous" if selection.is_ambiguous else "unparsed")
    if as_letters:
        letters = [ascii_uppercase[index] for index in selection.indexes]
        gold_spellings = {parse_letters(gold): gold for gold in sample.answers}
        answer = gold_spellings.get(frozenset(letters), ", ".join(letters))
        expects_one = all(len(parse_letters(gold)) == 1 for gold in sample.answers)
    else:
        answer = join_choices(choices[index] for index in selection.indexes)
        expects_one = all(gold in choices for gold in sample.answers)
    is_ambiguous = len(selection.indexes) > 1 and bool(sample.answers) and expects_one
    return Extraction(answer, "ambiguous" if is_ambiguous else "parsed")


@lru_cache(maxsize=16384)  # Short responses repeat, and a summary extracts each one again.
def _extract_open_answer(response: str, gold: str | None) -> Extraction:
    if response.isalnum() and response.isascii():  # Most short answers need no scan.
        return Extraction(response.lower())
    answer = clean_answer(extract_explicit_answer(response) or response)
    if _YES_AND_NO.match(answer):
        return Extraction(answer, "ambiguous")
    if gold is None:
        return Extraction(answer)
    leading_word = _LEADING_YES_OR_NO.match(answer)
    if leading_word and normalize_text(gold) in ("yes", "no"):
        return Extraction(leading_word[1])
    is_ambiguous = parse_number(gold) is not None and len(extract_numbers(answer)) > 1
    return Extraction(answer, "ambiguous" if is_ambiguous else "parsed")
