"""Decompose a yes/no question into claims that a small model can verify one by one."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from hopscope.heuristics.english.properties import ATTRIBUTES, VALUES_BY_PROPERTY, normalize_attribute
from hopscope.heuristics.english.tagging import is_verb
from hopscope.heuristics.english.word_lists import (
    AUXILIARIES,
    DETERMINERS,
    DO_FORMS,
    IMAGE_WORDS,
    PREPOSITIONS,
    PRONOUNS,
    QUESTION_WORDS,
)
from hopscope.heuristics.english.words import select_copula
from hopscope.tasks.stemming import BE_FORMS


@dataclass(frozen=True)
class VerbatimClaim:
    """The answer to `question`, which no rule decomposes, is yes."""

    question: str


@dataclass(frozen=True)
class PresenceClaim:
    """The answer to `question`, which asks whether an object is in the image, is yes."""

    question: str


@dataclass(frozen=True)
class AttributeClaim:
    """The noun phrase `entity` has the `attribute`."""

    entity: str
    attribute: str


@dataclass(frozen=True)
class SideClaim:
    """`entity` is on the `side` ("left" or "right") of the `reference` entity, or of the image if that is None."""

    entity: str
    side: str
    reference: str | None = None


@dataclass(frozen=True)
class ComparisonClaim:
    """Two entities have the same value of a property or, if `is_same` is False, different values."""

    first_entity: str
    second_entity: str
    property_name: str
    is_same: bool


@dataclass(frozen=True)
class AlternativeClaim:
    """The answer to "`question_prefix` `first` or `second`?" is `first`."""

    question_prefix: str
    first: str
    second: str


Claim = VerbatimClaim | PresenceClaim | AttributeClaim | SideClaim | ComparisonClaim | AlternativeClaim


class Decomposition(NamedTuple):
    """The answer is yes if all `claims` hold or, with `is_disjunction`, if any does."""

    claims: list[Claim]
    is_disjunction: bool = False


IMAGE_PHRASE = f"(?:the|this|that) (?:{'|'.join(sorted(IMAGE_WORDS))})"
_MAX_QUESTION_CHARACTERS = 300  # no pattern fits a longer text, and matching it would be slow
_POLAR_QUESTION_VERBS = BE_FORMS | DO_FORMS  # no modals: the answer to "Can you name ...?" is not yes
_AUXILIARY = "(?:is|are|does|do)"
_LINKING_VERB = r"(?:(?:appears?|seems?) to be|looks?|ha(?:ve|s)|is|are|made of)"
_PROPERTY = f"(?P<property>{'|'.join(VALUES_BY_PROPERTY)})s?"
_COMPARISON = "(?:made of |have |of )?(?:the |a )?(?P<comparison>same|different)"
_COMPARISON_PATTERNS = (
    rf"{_AUXILIARY} (?:both )?(?P<first>.+) and (?P<second>.+?) {_COMPARISON} {_PROPERTY}",
    rf"is the {_PROPERTY} of (?P<first>.+?) {_COMPARISON} (?:as|than|from) (?:(?:that|the \w+) of )?(?P<second>.+)",
    rf"{_AUXILIARY} (?P<first>.+?) {_COMPARISON} (?:in )?{_PROPERTY} (?:as|than|from) (?P<second>.+)",
)
_SHORT_NOUN_PHRASE = r"[\w-]+(?: [\w-]+){0,3}?"
_NON_FINAL_WORDS = DETERMINERS | PREPOSITIONS | AUXILIARIES | {"not", "and", "wearing", "that", "which"}


def normalize_question(question: str) -> str:
    """Return the question in lower case, without filler phrases and final punctuation; "" unless one short sentence."""
    text = " ".join(question.lower().split()).rstrip("?. ")
    if len(text) > _MAX_QUESTION_CHARACTERS or re.search("[?.] ", text):
        return ""
    text = re.sub(r"^(what|who|where)['\u2019]s\b", r"\1 is", text)
    return re.sub(r"^do you think (?=.* (?:is|are) )", "is ", text).replace(" do you think", "")


def decompose_question(question: str) -> Decomposition | None:
    """Decompose a yes/no question into claims.

    Args:
        question: Any text.

    Returns:
        At least one claim, or None unless the wording shows that the answer can only be yes or no.
    """
    text = normalize_question(question)
    if text.partition(" ")[0] not in _POLAR_QUESTION_VERBS or text.rpartition(" ")[2] in QUESTION_WORDS:
        return None
    if re.match(r"(?:do|did) you (?!see )|do you see (?:what|who|where|how|which)\b", text):  # "Do you know what ...?"
        return None
    if re.search(" (?:and|or) (?:if|what|which|who|where|why|how) ", text):  # a second question follows
        return None
    presence = re.fullmatch(rf"(?:(?:is|are) there|do you see) (.+?)(?: there| here| in {IMAGE_PHRASE})?", text)
    if presence:
        return _parse_coordinated_presence(presence[1]) or Decomposition([PresenceClaim(question)])
    if " or " in text:
        return None
    claims = _parse_comparison(text) or _parse_side(text) or _parse_attributes(text)
    return Decomposition(claims or [VerbatimClaim(question)])


def _parse_coordinated_presence(noun_phrase: str) -> Decomposition | None:
    """Parse "any red cups or plates that are clean". The attribute and the clause apply to both nouns."""
    noun_phrase = re.sub(r"^(?:(?:both|either|any) )+", "", noun_phrase)
    match = re.fullmatch(rf"({_SHORT_NOUN_PHRASE}) (or|and) ({_SHORT_NOUN_PHRASE})( (?:that|which) .*)?", noun_phrase)
    if not match:
        return None
    first, conjunction, second, clause = match.groups("")
    first = re.sub(r"^(?:an?|any) ", "", first)
    second = re.sub(r"^(?:an?|any) ", "", second)
    if (PREPOSITIONS | {"that"}).intersection(f"{first} {second}".split()) or first in ATTRIBUTES:
        return None
    modifier = first.split()[0]
    if modifier in ATTRIBUTES and second.split()[0] not in ATTRIBUTES:
        second = f"{modifier} {second}"
    claims: list[Claim] = [
        PresenceClaim(f"{select_copula(entity).capitalize()} there any {entity}{clause} in the image?")
        for entity in (first, second)
    ]
    return Decomposition(claims, is_disjunction=conjunction == "or")


def _parse_comparison(text: str) -> list[Claim]:
    for pattern in _COMPARISON_PATTERNS:
        match = re.fullmatch(pattern, text)
        if match:
            return [ComparisonClaim(match["first"], match["second"], match["property"], match["comparison"] == "same")]
    return []


def _parse_side(text: str) -> list[Claim]:
    match = re.fullmatch(
        rf"(?:is|are) (.+?) (?:on|in|at) the (left|right)(?: side| part)?(?: of {IMAGE_PHRASE})?", text
    )
    if match and _is_noun_phrase(match[1]):
        return [SideClaim(match[1], match[2])]
    match = re.fullmatch(r"(?:is|are) (.+?) (?:to|on) the (left|right)(?: side)? of (.+)", text)
    if match and _is_noun_phrase(match[1]) and not _parse_attributes(text) and not _has_predicate(match[3]):
        return [SideClaim(match[1], match[2], match[3])]
    return []


def _parse_attributes(text: str) -> list[Claim]:
    """Parse "is the cup both red and large", "does the cup have small size", "are both the cup and the pot red"."""
    match = re.fullmatch(rf"{_AUXILIARY} (.+)", re.sub(r" (?:size|colou?r|shape|length)(?= and |$)", "", text))
    if not match:
        return []
    demonstrative = re.fullmatch(r"(?:(?:this|that) an?|these|those) (\w+) (\w+)", match[1])  # "this a wooden spoon"
    if demonstrative and demonstrative[1] in ATTRIBUTES and demonstrative[2] not in ATTRIBUTES:
        return [AttributeClaim(f"the {demonstrative[2]}", normalize_attribute(demonstrative[1]))]

    subject, last_attribute = _split_last_attribute(match[1])
    # "light" may end the entity's name: "Is this a traffic light?", "Is the traffic light green?"
    if last_attribute.startswith("light ") or (last_attribute == "light" and re.search(r"\ban? \w+$", subject)):
        return []
    attributes = [last_attribute]
    if subject.endswith(" and"):
        subject, first_attribute = _split_last_attribute(subject.removesuffix(" and"))
        attributes.insert(0, first_attribute)
    if ATTRIBUTES.isdisjoint(attributes) or not DETERMINERS.isdisjoint(attributes):
        return []

    subject = re.sub(rf"(?: {_LINKING_VERB})*(?: both)?$", "", subject, count=1)
    pair = re.fullmatch("both (.+) and (the .+)", subject) or re.fullmatch("(the .+) and (the .+)", subject)
    entities = list(pair.groups()) if pair else [subject]
    if not all(map(_is_noun_phrase, entities)):
        return []
    return [AttributeClaim(entity, normalize_attribute(attribute)) for entity in entities for attribute in attributes]


def _split_last_attribute(text: str) -> tuple[str, str]:
    words = text.split()
    word_count = 2 if " ".join(words[-2:]) in ATTRIBUTES or words[-1:] == ["colored"] else 1
    return " ".join(words[:-word_count]), " ".join(words[-word_count:])


def _has_predicate(reference: str) -> bool:
    """Return True for "the car wearing a hat" in "Is the man left of the car wearing a hat?", which asks no side."""
    words = re.split(" (?:that|which|who) ", reference)[0].split()
    return "and" in words or any(is_verb(words, index) for index in range(len(words)))


def _is_noun_phrase(text: str) -> bool:
    if text in PRONOUNS:
        return True
    words = text.split()
    return bool(words) and words[0] in DETERMINERS | {"that"} and words[-1] not in _NON_FINAL_WORDS
