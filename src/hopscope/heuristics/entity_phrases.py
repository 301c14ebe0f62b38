"""Write the English noun phrase for an object of a question's outline: "the red cup on the left"."""

from typing import NamedTuple

from hopscope.core.outlines import Entity
from hopscope.heuristics.english.word_lists import PREPOSITIONS
from hopscope.heuristics.english.words import add_indefinite_article, select_copula


class EntityPhrase(NamedTuple):
    """A noun phrase, and the form of "be" that agrees with it."""

    text: str
    copula: str


def build_definite_phrase(entity: Entity, noun: str | None) -> EntityPhrase:
    """Build the definite phrase that calls `entity` by `noun`, or "thing". A proper name takes no article."""
    phrase = _apply_modifiers(entity, noun or "thing")
    return phrase if phrase.text[0].isupper() else phrase._replace(text=f"the {phrase.text}")


def build_indefinite_phrase(entity: Entity, noun: str | None) -> EntityPhrase:
    """Build the indefinite phrase that calls `entity` by `noun`: "an old chair", but "old chairs"."""
    noun = noun or "thing"
    phrase = _apply_modifiers(entity, noun)
    if noun[0].isupper() or phrase.copula == "are" or add_indefinite_article(noun) == noun:
        return phrase
    article = add_indefinite_article(f"{phrase.text.split()[0]} object").split()[0]
    return phrase._replace(text=f"{article} {phrase.text}")


def _apply_modifiers(entity: Entity, noun: str) -> EntityPhrase:
    copula = "is" if noun[0].isupper() else select_copula(noun)
    adjectives = []
    phrases = []
    clauses = []
    for modifier in entity.modifiers:
        first, _, rest = modifier.partition(" ")
        if first == "not" or (rest and first.endswith("ing")):
            clauses.append(modifier)
        elif first in PREPOSITIONS:
            phrases.append(modifier)
        elif modifier.removeprefix("made of ") not in noun.split():
            adjectives.append(modifier.removeprefix("made of "))
    if clauses:
        phrases.append(f"that {copula} {' and '.join(clauses)}")
    return EntityPhrase(" ".join([*adjectives, noun, *phrases]), copula)
