"""Undo the subject-auxiliary inversion of a question: "does the man wear" becomes "the man wears".

`body` is the question's lower-case words after its `auxiliary`. `subject_end` is the index in `body` after the subject.
"""

from hopscope.heuristics.english.tagging import get_word, is_adjective, is_participle, is_verb
from hopscope.heuristics.english.word_lists import (
    AUXILIARIES,
    CONJUNCTIONS,
    DETERMINERS,
    DO_FORMS,
    HAVE_FORMS,
    MODALS,
    PARTICLES,
    POSITION_WORDS,
    POSSESSIVES,
    PREPOSITIONS,
    PRONOUNS,
    SPEAKER_PRONOUNS,
    STOP_WORDS,
)
from hopscope.heuristics.english.words import inflect
from hopscope.tasks.stemming import ARTICLES, BE_FORMS, get_lemmas

_TENSE_TAGS = {"do": "VB", "does": "VBZ", "did": "VBD"}
_SUBJECT_OPENERS = DETERMINERS | PRONOUNS | SPEAKER_PRONOUNS | {"that"}
_NON_FINAL_WORDS = ARTICLES | (POSSESSIVES - {"her"}) | AUXILIARIES | CONJUNCTIONS | {"not", "next", "both", "all"}
_PHRASE_CONTINUATIONS = (BE_FORMS - {"be", "been", "being"}) | CONJUNCTIONS | {"that", "of"}


def is_inverted(auxiliary: str, body: list[str]) -> bool:
    """Return whether the subject follows the auxiliary: "What is the man holding?", but not "What is on the table?"."""
    if not (auxiliary and body) or "same" in body[:2]:
        return False
    first = body[0]
    if auxiliary in DO_FORMS or first in _SUBJECT_OPENERS:
        return True
    if first in STOP_WORDS | POSITION_WORDS | PARTICLES:
        return False
    return not (is_verb([auxiliary, *body], 1) or is_adjective(first) or is_participle(first))


def find_subject_ends(auxiliary: str, body: list[str]) -> list[int]:
    """Return each possible `subject_end`: after a word that can end a phrase, and not before one that continues it."""
    ends = [end for end in range(1, len(body) + 1) if _can_end_subject(body, end)]
    if auxiliary in BE_FORMS:
        return ends
    ends = [end for end in ends if _can_be_verb(get_word(body, end))]
    if auxiliary in DO_FORMS | MODALS:  # these take the base form
        return [end for end in ends if get_lemmas(body[end]).get("VERB", body[end]) == body[end]]
    return ends


def undo_inversion(auxiliary: str, body: list[str], subject_end: int, negated: bool = False) -> list[str]:
    """Return the words in statement order. A form of "do" is merged into the main verb, unless `negated` adds "not"."""
    subject = body[:subject_end]
    predicate = body[subject_end:]
    if negated:
        return [*subject, auxiliary, "not", *predicate]
    if auxiliary in DO_FORMS and predicate:
        return [*subject, inflect(predicate[0], _TENSE_TAGS[auxiliary]), *predicate[1:]]
    return [*subject, auxiliary, *predicate]


def _can_be_verb(word: str) -> bool:
    return "VERB" in get_lemmas(word) or word in BE_FORMS | HAVE_FORMS


def _can_end_subject(body: list[str], end: int) -> bool:
    last = body[end - 1]
    following = get_word(body, end)
    if last in _NON_FINAL_WORDS or last.endswith("'s"):
        return False
    if following in _PHRASE_CONTINUATIONS or (last == "that" and end > 1):
        return False
    if following in DETERMINERS and not AUXILIARIES.isdisjoint(body[end:]):  # "the box | the cat is in"
        return False
    if last not in PREPOSITIONS or not following:
        return True
    ends_relative_clause = not AUXILIARIES.isdisjoint(body[:end])  # "the box the cat is in | red"
    return ends_relative_clause and following not in DETERMINERS | POSITION_WORDS
