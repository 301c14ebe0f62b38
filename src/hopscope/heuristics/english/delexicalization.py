"""Replace a sentence's content words by placeholders, so that demos can be retrieved by syntax instead of topic."""

from itertools import groupby

from hopscope.heuristics.english.tagging import is_number, is_participle, is_verb
from hopscope.heuristics.english.word_lists import (
    HAVE_FORMS,
    IMAGE_WORDS,
    LINKING_VERBS,
    POSITION_WORDS,
    PRONOUNS,
    PROPERTY_NOUNS,
    QUANTITY_NOUNS,
    STOP_WORDS,
)
from hopscope.tasks.stemming import singularize, split_words, stem_word

_FUNCTION_WORDS = STOP_WORDS | HAVE_FORMS | {"same", "different", "what's", "who's"}
_CANONICAL_FORMS = {"a": "the", "an": "the", "are": "is", "was": "is", "were": "is", "does": "do", "has": "have"}
_STRUCTURAL_NOUNS = PROPERTY_NOUNS | QUANTITY_NOUNS


def delexicalize(text: str) -> list[str]:
    """Return the syntactic template of `text`: "The old man is wearing a hat" gives "the _ is _ing the _"."""
    sentence = split_words(text.lower())
    tokens = (_delexicalize_word(sentence, index) for index in range(len(sentence)))
    return [token for token, _ in groupby(tokens)]


def _delexicalize_word(sentence: list[str], index: int) -> str:
    word = sentence[index]
    if word in _FUNCTION_WORDS or word.endswith("n't"):
        return _CANONICAL_FORMS.get(word, word)
    if word in IMAGE_WORDS:
        return "picture"
    if word in POSITION_WORDS or singularize(word) in _STRUCTURAL_NOUNS or stem_word(word) in LINKING_VERBS:
        return word
    if word in PRONOUNS:
        return "he"
    if is_number(word):
        return "1"
    if word.endswith("'s"):
        return "_'s"
    if not is_verb(sentence, index):
        return "_"
    if word.endswith("ing"):
        return "_ing"
    return "_ed" if is_participle(word) else "_verb"
