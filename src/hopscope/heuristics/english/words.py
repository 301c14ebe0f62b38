"""English inflection and agreement, from LemmInflect's lexicon: plurals, verb forms, articles and copulas."""

import re
from functools import lru_cache
from itertools import takewhile

import lemminflect

from hopscope.heuristics.english.word_lists import (
    MASS_NOUNS,
    PLURAL_ONLY_NOUNS,
    PREPOSITIONS,
    RELATIVE_PRONOUNS,
    STOP_WORDS,
)
from hopscope.tasks.stemming import IRREGULAR_PLURALS, get_lemmas, singularize, split_words, stem_phrase

MAX_SENTENCE_WORDS = 60  # the guides have no rule for a longer text

_MIN_KNOWN_WORD_RATIO = 0.6  # below 1, since proper names and brands are in no lexicon
_IRREGULAR_PLURAL_BY_SINGULAR = {singular: plural for plural, singular in IRREGULAR_PLURALS.items()}
_POSTMODIFIER_OPENERS = PREPOSITIONS | RELATIVE_PRONOUNS | {"next", "made", "the"}


def is_english(text: str) -> bool:
    """Return whether over 60% of the alphabetic words of `text` are in the lexicon."""
    words = [word.removesuffix("'s") for word in split_words(text.lower().replace("-", " ")) if word[0].isalpha()]
    known_words = [word for word in words if word in STOP_WORDS or get_lemmas(word)]
    return len(known_words) > _MIN_KNOWN_WORD_RATIO * len(words)


def contains_phrase(text: str, phrase: str) -> bool:
    """Return whether the words of `phrase` occur consecutively in `text`, in any inflection."""
    phrase_stems = stem_phrase(phrase)
    return bool(phrase_stems) and f" {' '.join(phrase_stems)} " in f" {' '.join(stem_phrase(text))} "


def inflect(lemma: str, tag: str) -> str:
    """Inflect `lemma` for a Penn Treebank `tag`: "chew" with VBZ gives "chews"."""
    forms = lemminflect.getInflection(lemma, tag)
    return forms[0] if forms else lemma


def is_plural(noun: str) -> bool:
    """Return whether the lower-case word `noun` is a plural form."""
    return noun == "they" or singularize(noun) != noun


@lru_cache(maxsize=65536)
def pluralize(name: str) -> str:
    """Return `name` with its last word in the plural."""
    *modifiers, head = name.split()
    if not is_plural(head):
        head = _IRREGULAR_PLURAL_BY_SINGULAR.get(head) or inflect(head, "NNS")
    return " ".join([*modifiers, head])


def add_indefinite_article(name: str) -> str:
    """Prefix "a" or "an" to a singular count noun: "an apple", "a uniform", "a vessel for liquids", but "water"."""
    first, *rest = name.split()
    head = [first, *takewhile(lambda word: word not in STOP_WORDS and not word.endswith(("ed", "ing")), rest)][-1]
    if is_plural(head) or head in MASS_NOUNS or re.search("[^su]s$", head):
        return name
    article = "an" if re.match("[aeio]|u(?![st]|ni)", name) else "a"
    return f"{article} {name}"


def select_copula(noun_phrase: str) -> str:
    """Return "is" or "are", in agreement with the noun before any clause or preposition."""
    first, *rest = noun_phrase.split()
    head = [first, *takewhile(lambda word: word not in _POSTMODIFIER_OPENERS, rest)][-1]
    return "are" if is_plural(head) or head in PLURAL_ONLY_NOUNS else "is"
