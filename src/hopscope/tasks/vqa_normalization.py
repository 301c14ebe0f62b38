"""The answer normalization of the official VQA and TextVQA scorers, quirks included, so that scores equal theirs."""

import re
from functools import lru_cache

from hopscope.tasks.normalization import ARTICLES, NUMBER_WORDS

_PUNCTUATION = ';/[]"{}()=+\\_-><@`,?!'
_DIGITS_BY_WORD = {word: str(value) for word, value in NUMBER_WORDS.items() if value <= 10} | {"none": "0"}
_MAX_REMOVED_PERIODS = 32  # The official scorer passes `re.UNICODE`, which is 32, as the count.
# By suffix, the stems of the contractions whose missing apostrophe is restored.
_CONTRACTION_STEMS = {
    "n't": "ai are ca could did does do had has have is might must need ought sha should was were wo would",
    "n't've": "could had might should would",
    "'ve": "could might must not should they we what where who would you",
    "'d": "he how it someone something there they where who you",
    "'d've": "he it she somebody someone something there they we who y'all you",
    "'ll": "how it somebody someone something they what who why y'all you",
    "'s": "he how somebody someone that there what when where who why",
    "'re": "there they what why you",
    "": "ma'am o'clock 'ow's'at 'twas y'all",
}
_CONTRACTIONS = {
    contraction[:index] + contraction[index + 1 :]: contraction
    for suffix, stems in _CONTRACTION_STEMS.items()
    for contraction in (stem + suffix for stem in stems.split())
    for index, character in enumerate(contraction)
    if character == "'"
} | {"somebody'd": "somebodyd"}


@lru_cache(maxsize=2**18)
def normalize_vqa_answer(answer: str) -> str:
    """Return `answer` in lower case, without punctuation and articles, and with digits and full contractions."""
    original = answer.replace("\n", " ").replace("\t", " ").strip()
    has_digit_grouping = re.search(r"\d,\d", original)
    text = original
    for mark in _PUNCTUATION:
        if mark in original:
            is_deleted = has_digit_grouping or f"{mark} " in original or f" {mark}" in original
            text = text.replace(mark, "" if is_deleted else " ")
    text = re.sub(r"\.(?!\d)", "", text, count=_MAX_REMOVED_PERIODS)
    words = (_DIGITS_BY_WORD.get(word, word) for word in text.lower().split())
    return " ".join(_CONTRACTIONS.get(word, word) for word in words if word not in ARTICLES)


def normalize_textvqa_answer(answer: str) -> str:
    """Apply `normalize_vqa_answer` after TextVQA's tokenization of commas, question marks and possessives."""
    return normalize_vqa_answer(answer.lower().replace(",", "").replace("?", "").replace("'s", " 's"))
