"""The guides for keyword extraction (only a sentence's nouns and purposes) and for keyword classification."""

from itertools import pairwise

from hopscope.heuristics.english.properties import AMORPHOUS_NAMES, ATTRIBUTES, BODY_PARTS, get_kind
from hopscope.heuristics.english.tagging import get_word, is_number, is_verb
from hopscope.heuristics.english.word_lists import (
    DEMONSTRATIVES,
    DETERMINERS,
    IMAGE_WORDS,
    INTENT_WORDS,
    META_NOUNS,
    MODALS,
    POSITION_WORDS,
    PRONOUNS,
    PROPERTY_NOUNS,
    QUANTITY_NOUNS,
    STOP_WORDS,
    SUBORDINATORS,
)
from hopscope.heuristics.english.words import MAX_SENTENCE_WORDS, is_english
from hopscope.signatures.forms import FieldValues, build_alternation
from hopscope.signatures.path_forms import EMPTY_LIST_TEXT
from hopscope.tasks.stemming import BE_FORMS, get_lemmas, singularize, split_words, stem_word

_FUNCTION_WORDS = (STOP_WORDS - MODALS) | PRONOUNS | DEMONSTRATIVES | SUBORDINATORS  # "can" is also a noun
_NON_KEYWORD_NOUNS = IMAGE_WORDS | META_NOUNS | POSITION_WORDS | PROPERTY_NOUNS | QUANTITY_NOUNS
_MAX_KEYWORD_WORDS = 3


class KeywordGuide:
    """Allows only the nouns and purposes of the `sentence` input: no colors, verbs or image positions."""

    def pattern(self, inputs: FieldValues) -> str | None:
        """Return the pattern of the keyword list, or None if the sentence is too long or not English."""
        sentence = _tokenize(inputs["sentence"])
        if len(sentence) > MAX_SENTENCE_WORDS or not is_english(inputs["sentence"]):
            return None
        # A small model lists the nouns and omits the purposes, so those are required and come first.
        parts = [
            build_alternation([f"to {word}"]) for index, word in enumerate(sentence) if _is_purpose(sentence, index)
        ]
        nouns = [noun for index in range(len(sentence)) for noun in _find_nouns_ending_at(sentence, index)]
        if nouns:
            any_noun = build_alternation(nouns)
            parts.append(f"{any_noun}(?:, {any_noun})*")
        return rf"(?:{', '.join(parts) or EMPTY_LIST_TEXT})\."


class KindGuide:
    """Classifies the `keyword` input as a concept if it is a purpose, and as an object if a word list has it."""

    def pattern(self, inputs: FieldValues) -> str | None:
        """Return "concept" or "object", or None for any other keyword."""
        words = split_words(inputs["keyword"].lower())
        if not words:
            return None
        if words[0] == "to":
            return "concept"
        stem = stem_word(words[-1])
        if get_kind(words[-1]) or stem in BODY_PARTS or stem in AMORPHOUS_NAMES:
            return "object"
        return None


def extract_nouns(text: str) -> list[str]:
    """Return the nouns of `text`, of up to two words: "cars" and "fire hydrant" in "Red cars pass a fire hydrant"."""
    sentence = _tokenize(text)
    nouns_by_end = [_find_nouns_ending_at(sentence, index) for index in range(len(sentence))]
    # A noun is skipped if the next word extends it into a compound.
    return [nouns[:2][-1] for nouns, next_nouns in pairwise([*nouns_by_end, []]) if nouns and len(next_nouns) < 2]


def _tokenize(sentence: str) -> list[str]:
    return split_words(sentence.lower().replace("'s ", " ").replace(", ", " and "))


def _is_purpose(sentence: list[str], index: int) -> bool:
    """Return True for "block" in "a fence to block balls", and False for "school" in "she walks to school"."""
    word = sentence[index]
    if get_word(sentence, index - 1) != "to" or get_lemmas(word).get("VERB") != word or word in BE_FORMS:
        return False
    return is_verb(sentence, index) or get_word(sentence, index - 2) in INTENT_WORDS


def _find_nouns_ending_at(sentence: list[str], index: int) -> list[str]:
    """Return the noun at `index` and its compounds, shortest first: "hydrant", "fire hydrant"."""
    if not _is_keyword_noun(sentence, index):
        return []
    nouns = [sentence[index]]
    for start in range(index - 1, max(-1, index - _MAX_KEYWORD_WORDS), -1):
        if sentence[start] in _FUNCTION_WORDS | ATTRIBUTES or is_verb(sentence, start):
            break
        nouns.append(" ".join(sentence[start : index + 1]))
    return nouns


def _is_keyword_noun(sentence: list[str], index: int) -> bool:
    word = sentence[index]
    following = get_word(sentence, index + 1)
    if word in _FUNCTION_WORDS or singularize(word) in _NON_KEYWORD_NOUNS or is_number(word):
        return False
    if "ADJ" in get_lemmas(word) and following and following not in _FUNCTION_WORDS:  # "elderly people"
        return False
    if word in ATTRIBUTES and get_word(sentence, index - 1) not in DETERMINERS:
        return False
    may_be_noun = not get_lemmas(word) or "NOUN" in get_lemmas(singularize(word)) or word.endswith("ing")
    return may_be_noun and not is_verb(sentence, index)
