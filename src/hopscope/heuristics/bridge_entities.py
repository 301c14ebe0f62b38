"""Find the bridge entities of a question, and replace one by a description, which adds a hop to the question."""

import re
from itertools import takewhile

from hopscope.errors import InputError
from hopscope.heuristics.english.categories import is_countable
from hopscope.heuristics.english.name_matching import is_kind_of
from hopscope.heuristics.english.properties import ATTRIBUTES, get_kind
from hopscope.heuristics.english.tagging import is_participle, is_verb
from hopscope.heuristics.english.word_lists import (
    AUXILIARIES,
    HAVE_FORMS,
    IMAGE_WORDS,
    LINKING_VERBS,
    POSITION_WORDS,
    PROPERTY_NOUNS,
    QUANTITY_NOUNS,
    STOP_WORDS,
    parse_word_set,
)
from hopscope.heuristics.english.words import add_indefinite_article, contains_phrase
from hopscope.tasks.stemming import singularize, split_words, stem_word

_MAX_QUESTION_WORDS = 200
_MAX_ENTITY_WORDS = 3
_MAX_EMBEDDED_DESCRIPTION_WORDS = 6  # a longer description in mid-sentence makes the question hard to parse
_NON_ENTITY_NOUNS = (
    IMAGE_WORDS | QUANTITY_NOUNS | PROPERTY_NOUNS | parse_word_set("thing object place think same different")
)
_ANY_ATTRIBUTE = "|".join(sorted(ATTRIBUTES))
_ADJECTIVE_SUFFIX = re.compile(r".{3,}(?:ed|ful|ous|less|able|ive|ish|[^aeo]y)")


def find_bridge_entities(question: str, answer: str) -> list[str]:
    """Find the noun phrases of a question that a description could replace.

    Args:
        question: An English question.
        answer: Its answer. A noun that the answer contains, or is a kind of, is excluded.

    Returns:
        Whole noun phrases without their adjectives, people last. "computer desk" is one, but neither of its words is.

    Raises:
        InputError: If the question has over 200 words.
    """
    words = split_words(question.lower())
    if len(words) > _MAX_QUESTION_WORDS:
        raise InputError(f"a question has {len(words)} words, and the limit is {_MAX_QUESTION_WORDS}")
    candidates = []
    for start in range(1, len(words)):
        if not _can_start_entity(words, start):
            continue
        for end in range(min(start + _MAX_ENTITY_WORDS, len(words)), start, -1):
            is_whole_phrase = _is_noun_phrase(words, start, end) and _is_phrase_boundary(words, end)
            if is_whole_phrase and not _is_answer_noun(answer, words[end - 1]):
                candidates.append(" ".join(words[start:end]))

    entities = []
    for name in dict.fromkeys(candidates):
        # Every mention is replaced, so none may be part of another name: "the brush near the brush holder".
        is_part_of_other_name = candidates.count(name) < len(_compile_mention_pattern(name).findall(question))
        # A clause after the entity would attach to the description's last word.
        has_clause = re.search(rf"(?i)\b{re.escape(name)} (?:that|which|who|the)\b", question)
        if not (is_part_of_other_name or has_clause):
            entities.append(name)
    return sorted(entities, key=lambda name: get_kind(name) == "person")


def substitute_description(question: str, entity: str, description: str) -> str:
    """Replace each mention of an entity by a description.

    Args:
        question: The original question.
        entity: A result of `find_bridge_entities`.
        description: A noun phrase without an article.

    Returns:
        The question with its articles adjusted: "an oven" becomes "a chamber for baking", and "a blue uniform" becomes
        "blue clothing worn at work".
    """
    first, *rest = description.split()
    takes_article = is_countable(" ".join([first, *takewhile(lambda word: not is_participle(word), rest)]))

    def replace_mention(match: re.Match[str]) -> str:
        article, adjectives = match.groups("")
        phrase = adjectives + description
        return add_indefinite_article(phrase) if article and takes_article else phrase

    return _compile_mention_pattern(entity).sub(replace_mention, question)


def has_ambiguous_attachment(rewrite: str, description: str) -> bool:
    """Return whether the words after `description` in `rewrite` read as its clause: "the seat for one person black"."""
    words = description.lower().split()
    has_clause = any(word in STOP_WORDS or word in ("having", "containing") for word in words[1:])
    if not has_clause:
        return False
    if len(words) > _MAX_EMBEDDED_DESCRIPTION_WORDS:
        return re.search(rf"{re.escape(description)},? \w", rewrite) is not None
    following_words = re.findall(rf"{re.escape(description)} (\w+)", rewrite)
    return not all(
        word in AUXILIARIES or (_is_linking_verb(word) and not is_participle(word)) for word in following_words
    )


def _can_start_entity(words: list[str], start: int) -> bool:
    previous = words[start - 1]
    previous_bigram = " ".join(words[max(0, start - 2) : start])
    if previous in ("what", "which") or previous_bigram in ("made of", "kind of", "type of"):
        return False  # a material or the answer's category follows, and no object in the image
    return previous in STOP_WORDS or previous == "see" or _looks_like_adjective(previous) or is_verb(words, start - 1)


def _is_answer_noun(answer: str, noun: str) -> bool:
    """Return whether the answer contains the noun or is a kind of it, as for "What is the large vehicle?"."""
    return contains_phrase(answer, noun) or is_kind_of(answer, noun)


def _compile_mention_pattern(entity: str) -> re.Pattern[str]:
    """Compile a pattern whose two groups are a mention's indefinite article and its attributes."""
    return re.compile(rf"\b(an? )?((?:(?:{_ANY_ATTRIBUTE}) )*){re.escape(entity)}\b(?!-)", re.IGNORECASE)


def _is_noun_phrase(words: list[str], start: int, end: int) -> bool:
    if any(word in STOP_WORDS or singularize(word) in _NON_ENTITY_NOUNS for word in words[start:end]):
        return False
    if any(is_verb(words, index) or _is_linking_verb(words[index]) for index in range(start, end)):
        return False
    head = words[end - 1]
    is_predicate = head in ATTRIBUTES and words[start - 1] not in ("the", "a", "an", "that", "this")
    return head not in POSITION_WORDS and not is_predicate and "'" not in head


def _is_phrase_boundary(words: list[str], index: int) -> bool:
    if index == len(words):
        return True
    word = words[index]
    if word in STOP_WORDS or word in ("next", "different") or _is_linking_verb(word) or is_verb(words, index):
        return True
    if not _looks_like_adjective(word):
        return False
    # A predicate adjective: "Is the shirt striped?", "Is the shirt red or blue?"
    rest = words[index + 1 :]
    return not rest or rest[0] in ("and", "or", "sleeved") or rest[0] in ATTRIBUTES


def _is_linking_verb(word: str) -> bool:
    return word in HAVE_FORMS or stem_word(word) in LINKING_VERBS


def _looks_like_adjective(word: str) -> bool:
    return word in ATTRIBUTES or _ADJECTIVE_SUFFIX.fullmatch(word) is not None
