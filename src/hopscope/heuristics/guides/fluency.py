"""The guide for fluency ratings: rules decide for English, since a small model rates every question ungrammatical."""

from itertools import pairwise

from hopscope.heuristics.english.word_lists import AUXILIARIES, QUESTION_WORDS
from hopscope.heuristics.english.words import is_english
from hopscope.signatures.forms import FieldValues
from hopscope.tasks.stemming import ARTICLES, BE_FORMS, get_lemmas, split_words

_INVALID_AFTER_ARTICLE = ARTICLES | BE_FORMS | QUESTION_WORDS | {"of", "that", "on", "in", "to", "and", "?"}


class FluencyGuide:
    """Rates the `wording` input as fluent unless it repeats a word, has an article without a noun, or has no verb."""

    def pattern(self, inputs: FieldValues) -> str | None:
        """Return "yes" or "no", or None if the wording is not English."""
        if not is_english(inputs["wording"]):
            return None
        tokens = [*split_words(inputs["wording"].lower()), "?"]
        return "no" if _is_ungrammatical(tokens) else "yes"


def _is_ungrammatical(tokens: list[str]) -> bool:
    for first, second in pairwise(tokens):
        if first == second or (first in ARTICLES and second in _INVALID_AFTER_ARTICLE):
            return True
    if tokens[0] in QUESTION_WORDS and tokens[1] in ARTICLES:  # "What the man is holding?"
        return True
    return not any(map(_is_finite_verb, tokens))


def _is_finite_verb(word: str) -> bool:
    return word in AUXILIARIES or ("VERB" in get_lemmas(word) and word.endswith(("s", "ed")))
