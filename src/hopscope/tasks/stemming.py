"""English word splitting and stemming, from LemmInflect's lexicon. The path metrics compare phrases by their stems."""

import re
from functools import cached_property, lru_cache

import lemminflect

from hopscope.tasks.normalization import ARTICLES as ARTICLES
from hopscope.tasks.normalization import NUMBER_WORDS as NUMBER_WORDS

BE_FORMS = frozenset(["is", "are", "was", "were", "be", "been", "being", "am"])
IRREGULAR_PLURALS = {"people": "person", "leaves": "leaf"}  # The lexicon gives other lemmas for these two.
_WORD = re.compile(r"\w+(?:[-'.:]\w+)*")


def split_words(text: str) -> list[str]:
    """Split `text` into words, keeping hyphens, apostrophes, periods and colons inside a word."""
    return _WORD.findall(text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))


@lru_cache(maxsize=65536)
def get_lemmas(word: str) -> dict[str, str]:
    """Look up a word in the lexicon.

    Args:
        word: A lower-case word.

    Returns:
        Its lemma for each part of speech: "leaves" gives {"NOUN": "leave", "VERB": "leave"}. Empty if it is unknown.
    """
    return {part_of_speech: lemmas[0] for part_of_speech, lemmas in lemminflect.getAllLemmas(word).items()}


@lru_cache(maxsize=65536)
def singularize(noun: str) -> str:
    """Return the singular of the lower-case `noun`."""
    if noun in IRREGULAR_PLURALS:
        return IRREGULAR_PLURALS[noun]
    # The lexicon lacks some nouns, or lists them only as verbs.
    if get_lemmas(noun).keys() <= {"VERB"} and re.fullmatch("[a-z]{3,}(?:s|men)", noun):
        return lemminflect.getAllLemmasOOV(noun, "NOUN")["NOUN"][0]
    return get_lemmas(noun).get("NOUN", noun)


@lru_cache(maxsize=65536)
def stem_word(word: str) -> str:
    """Return a stem that is equal for a noun's singular and plural, and for all forms of a verb."""
    word = singularize(word.lower().removesuffix("'s"))
    if not get_lemmas(word) and re.fullmatch("[a-z]{3,}(?:ing|ed)", word):
        return lemminflect.getAllLemmasOOV(word, "VERB")["VERB"][0]
    return get_lemmas(word).get("VERB", word)


def stem_phrase(text: str) -> tuple[str, ...]:
    """Return the stems of the words of `text`, without articles."""
    return tuple(stem_word(word) for word in split_words(text.replace("-", " ")) if word.lower() not in ARTICLES)


def normalize_phrase(phrase: str) -> str:
    """Return a key that ignores case, articles, inflection and spacing: "the Bath tubs" equals "bathtub"."""
    return stem_word("".join(stem_phrase(phrase)))


class StemSet:
    """The stems of the words of `text`. They are computed at first use, because loading the lexicon is slow."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __contains__(self, stem: object) -> bool:
        return stem in self._stems

    @cached_property
    def _stems(self) -> frozenset[str]:
        return frozenset(stem_phrase(self._text))
