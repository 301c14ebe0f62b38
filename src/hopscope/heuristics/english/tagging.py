"""A rule-based part-of-speech tagger that uses the lexicon and a word's neighbors.

A `sentence` is a list of lower-case words.
"""

from hopscope.heuristics.english.properties import ATTRIBUTES
from hopscope.heuristics.english.word_lists import (
    ACTION_VERBS,
    AUXILIARIES,
    CONJUNCTIONS,
    DETERMINERS,
    DO_FORMS,
    HAVE_FORMS,
    MODALS,
    PARTICLES,
    PREPOSITIONS,
    PRONOUNS,
    RELATIVE_PRONOUNS,
    STOP_WORDS,
    VERB_LIKE_NOUNS,
)
from hopscope.heuristics.english.words import inflect, is_plural
from hopscope.tasks.stemming import BE_FORMS, NUMBER_WORDS, get_lemmas


def get_word(sentence: list[str], index: int) -> str:
    """Return `sentence[index]`, or "" if `index` is negative or past the end."""
    return sentence[index] if 0 <= index < len(sentence) else ""


def is_number(word: str) -> bool:
    """Return whether `word` is a number word or starts with a digit."""
    return word in NUMBER_WORDS or word[:1].isdigit()


def is_adjective(word: str) -> bool:
    """Return whether `word` is usually an adjective. "orange" is, although it may also name a fruit."""
    lemmas = get_lemmas(word)
    return word in ATTRIBUTES or ("ADJ" in lemmas and "NOUN" not in lemmas)


def is_adverb(word: str) -> bool:
    """Return whether `word` can only be an adverb."""
    return get_lemmas(word).keys() == {"ADV"} and word not in STOP_WORDS


def is_participle(word: str) -> bool:
    """Return whether `word` is a past form of a verb: "parked", "worn"."""
    is_inflected_verb = get_lemmas(word).get("VERB", word) != word
    return is_inflected_verb and not word.endswith(("s", "ing")) and word not in VERB_LIKE_NOUNS


def is_verb(sentence: list[str], index: int) -> bool:
    """Return whether `sentence[index]` is a main verb in its context."""
    word = sentence[index]
    previous = get_word(sentence, index - 1)
    following = get_word(sentence, index + 1)
    lemmas = get_lemmas(word)
    if word in HAVE_FORMS:
        return True
    if word.endswith("ing") and "VERB" in lemmas and previous in BE_FORMS and following in DETERMINERS:
        return True
    if word in STOP_WORDS or word in VERB_LIKE_NOUNS or _opens_noun_phrase(previous):
        return False
    if word.endswith("ing") and lemmas.get("VERB") != word:
        is_modifier = is_adjective(previous) and following and following not in STOP_WORDS  # "white dining table"
        return not is_modifier or get_word(sentence, index - 2) in PREPOSITIONS  # "a man in red holding cups"
    if "VERB" not in lemmas:
        return False
    if is_participle(word):
        precedes_no_noun = not following or following in STOP_WORDS - CONJUNCTIONS or following in PARTICLES
        return precedes_no_noun or not _is_attributive_participle(sentence, index)
    return _is_present_tense_verb(sentence, index)


def _is_attributive_participle(sentence: list[str], index: int) -> bool:
    """Return True for "striped" in "a blue striped shirt", and False for "said" in "the note said thanks"."""
    previous = get_word(sentence, index - 1)
    return sentence[index].endswith("ed") or is_adjective(previous) or "NOUN" not in get_lemmas(previous)


def _opens_noun_phrase(word: str) -> bool:
    if word in ("to", "both"):  # a verb may follow these too
        return False
    return not word or word in DETERMINERS or word in PREPOSITIONS or word.endswith("'s") or is_number(word)


def _is_present_tense_verb(sentence: list[str], index: int) -> bool:
    """Disambiguate a form that is usually a noun too: "the train tracks", "the dog chews a bone"."""
    word = sentence[index]
    previous = get_word(sentence, index - 1)
    following = get_word(sentence, index + 1)
    lemma = get_lemmas(word)["VERB"]
    is_base_form = word == lemma
    if get_lemmas(word).keys() == {"VERB"}:
        return not _is_gerund(previous)
    if following in AUXILIARIES or previous in BE_FORMS or word in ATTRIBUTES:
        return False
    if previous == "not":
        return is_base_form and get_word(sentence, index - 2) in DO_FORMS | MODALS
    if previous in MODALS:
        return is_base_form
    if previous == "to":
        return is_base_form and (lemma in ACTION_VERBS or following in DETERMINERS)

    subject = get_word(sentence, index - 2) if previous in RELATIVE_PRONOUNS else previous
    can_be_subject = not (is_adjective(subject) or subject in STOP_WORDS - {"it"} or _is_gerund(subject))
    if not can_be_subject or is_plural(subject) != is_base_form:
        # It may still be a past tense that equals the base form: "hit".
        return word == inflect(lemma, "VBD") and following in DETERMINERS and previous not in STOP_WORDS
    is_only_verb = AUXILIARIES.isdisjoint(sentence) and bool(following)
    has_object = following in DETERMINERS and AUXILIARIES.isdisjoint(sentence[index:])
    follows_pronoun = previous in RELATIVE_PRONOUNS | PRONOUNS
    return has_object or follows_pronoun or lemma in ACTION_VERBS or (is_only_verb and is_base_form)


def _is_gerund(word: str) -> bool:
    return word.endswith("ing") and word not in VERB_LIKE_NOUNS
