"""A shallow parser that splits a statement into chunks: entities, relations and the function words between them."""

import re
from typing import Literal, NamedTuple

from hopscope.heuristics.english.tagging import get_word, is_adjective, is_adverb, is_number, is_participle, is_verb
from hopscope.heuristics.english.word_lists import (
    AUXILIARIES,
    CONJUNCTIONS,
    DEMONSTRATIVES,
    DETERMINERS,
    HAVE_FORMS,
    LINKING_VERBS,
    PARTICLES,
    POSITION_WORDS,
    PREPOSITIONS,
    PRONOUNS,
    PROPERTY_NOUNS,
    QUANTITY_NOUNS,
    RELATIVE_PRONOUNS,
    SPEAKER_PRONOUNS,
    STOP_WORDS,
    SUBORDINATORS,
)
from hopscope.tasks.stemming import BE_FORMS, get_lemmas, singularize, stem_word

_POSITION = "left|right|top|front|side|back|bottom|middle|center|edge|corner|end|foot|base"
_COMPLEX_PREPOSITION = re.compile(
    rf"(?:(?:to|on|at|in|along|by|near) (?:the )?(?:\w+ (?=side|corner))?(?:{_POSITION}) of"
    r"|(?:on top|in front)(?= (?:an?|the) )"
    r"|(?:next|close|adjacent) to"
    r"|(?:inside|outside|out|off|behind|around|ahead|full) of"
    r"|across from)\b"
)
_MAX_PREPOSITION_WORDS = 5

ChunkKind = Literal["entity", "relation", "possessive", "of", "and", "be", "that", "other"]


class Chunk(NamedTuple):
    """Consecutive `words` with one function. `determiner` is the one that preceded a noun phrase, if any."""

    kind: ChunkKind
    words: list[str]
    determiner: str = ""


def split_chunks(sentence: list[str]) -> list[Chunk]:
    """Split a sentence into chunks.

    Args:
        sentence: Lower-case words.

    Returns:
        The chunks in order, without determiners and adverbs. "the girl's cat is on a mat" gives the kinds entity,
        possessive, entity, be, relation, entity.
    """
    sentence = [word for index, word in enumerate(sentence) if not _joins_adjectives(sentence, index)]
    chunks: list[Chunk] = []
    index = 0
    while index < len(sentence):
        next_chunks, index = _parse_next_chunks(sentence, index)
        chunks += next_chunks
    return chunks


def _joins_adjectives(sentence: list[str], index: int) -> bool:
    return (
        sentence[index] in CONJUNCTIONS
        and is_adjective(get_word(sentence, index - 1))
        and is_adjective(get_word(sentence, index + 1))
    )


def _parse_next_chunks(sentence: list[str], start: int) -> tuple[list[Chunk], int]:
    """Return the chunks that begin at `start`, and the index after them."""
    word = sentence[start]
    if (stem_word(word), get_word(sentence, start + 1)) in (("look", "like"), ("make", "up")):
        return [Chunk("be", sentence[start : start + 2])], start + 2
    if word == "of":
        return [Chunk("of", [word])], start + 1
    if is_verb(sentence, start) or _find_preposition_end(sentence, start) > start:
        return _parse_relation(sentence, start)
    if _is_pronoun(sentence, start):
        return [Chunk("entity", [word])], start + 1
    if word in RELATIVE_PRONOUNS and start > 0 and sentence[start - 1] not in STOP_WORDS:
        return [Chunk("that", [word])], start + 1
    if word in DETERMINERS or word in ("that", "not") or is_adverb(word):
        return [], start + 1
    if word in CONJUNCTIONS:
        return [Chunk("and", [word])], start + 1
    if _is_noun_phrase_word(sentence, start):
        return _parse_noun_phrase(sentence, start)
    return [Chunk("be" if word in AUXILIARIES else "other", [word])], start + 1


def _parse_relation(sentence: list[str], start: int) -> tuple[list[Chunk], int]:
    """Parse a preposition, or a verb with its particle and preposition: "looking down at"."""
    end = _find_preposition_end(sentence, start)
    if end > start:
        return [Chunk("other" if sentence[start] in ("than", "as") else "relation", sentence[start:end])], end

    verb = sentence[start]
    end = start + 1
    if verb in HAVE_FORMS and _continues_perfect_tense(sentence, end):
        return [Chunk("be", [verb])], end
    if get_word(sentence, end) in PARTICLES and _find_preposition_end(sentence, end) == end:
        end += 1
    end = _find_preposition_end(sentence, end)
    phrase = sentence[start:end]
    if stem_word(verb) not in LINKING_VERBS:
        return [Chunk("relation", phrase)], end
    is_locative = phrase[-1] in PREPOSITIONS and phrase[1:] not in (["of"], ["to"], ["out", "of"])  # "shown on"
    is_transitive = verb in ("making", "shows", "showing", "depicts") and len(phrase) == 1
    return [Chunk("relation" if is_locative or is_transitive else "be", phrase)], end


def _continues_perfect_tense(sentence: list[str], index: int) -> bool:
    """Return whether the word at `index`, which follows "has", makes that an auxiliary: "has landed on"."""
    word = get_word(sentence, index)
    following = get_word(sentence, index + 1)
    return word in ("been", "not") or (is_participle(word) and (not following or following in STOP_WORDS))


def _find_preposition_end(sentence: list[str], start: int) -> int:
    """Return the index after the preposition that begins at `start`, or `start` if there is none."""
    match = _COMPLEX_PREPOSITION.match(" ".join(sentence[start : start + _MAX_PREPOSITION_WORDS]))
    if match:
        return start + len(match[0].split())
    word = get_word(sentence, start)
    if word in PREPOSITIONS or (word in ("up", "down") and get_word(sentence, start + 1) in DETERMINERS):
        return start + 1
    return start


def _is_pronoun(sentence: list[str], index: int) -> bool:
    """Return True for "her" in "near her", and False for the determiner in "her hat"."""
    word = sentence[index]
    if word == "her" or word in DEMONSTRATIVES - {"that"}:
        return not _is_noun_phrase_word(sentence, index + 1) and get_word(sentence, index + 1) not in DETERMINERS
    return word in PRONOUNS | SPEAKER_PRONOUNS


def _is_noun_phrase_word(sentence: list[str], index: int) -> bool:
    word = get_word(sentence, index)
    if word == "can":  # a noun in "the trash can is full", a modal in "a bird can fly"
        following = get_word(sentence, index + 1)
        return following not in ("be", "not") and not (following and is_verb(sentence, index + 1))
    if not word or word in STOP_WORDS | SUBORDINATORS or word in PRONOUNS or is_adverb(word):
        return False
    return not is_verb(sentence, index) and _find_preposition_end(sentence, index) == index


def _parse_noun_phrase(sentence: list[str], start: int) -> tuple[list[Chunk], int]:
    end = start + 1
    while _is_noun_phrase_word(sentence, end) and not sentence[end - 1].endswith("'s"):
        end += 1
    phrase = sentence[start:end]
    head = phrase[-1]
    if head.endswith("'s"):
        return [Chunk("entity", [*phrase[:-1], head.removesuffix("'s")]), Chunk("possessive", ["'s"])], end
    if get_word(sentence, end) == "of" and singularize(head) in QUANTITY_NOUNS | PROPERTY_NOUNS:
        return [], end + 1  # "on the piece of furniture" means on the furniture
    previous = get_word(sentence, start - 1)
    kind: ChunkKind = "entity" if _is_entity(sentence, start, end) else "other"
    return [Chunk(kind, phrase, previous if previous in DETERMINERS else "")], end


def _is_entity(sentence: list[str], start: int, end: int) -> bool:
    """Return False for an image position ("the left side"), a property ("the color") or an attribute ("is red")."""
    phrase = sentence[start:end]
    *modifiers, head = phrase
    previous = get_word(sentence, start - 1)
    if head == "picture":  # one may hang on a wall, but usually it is the image itself
        if previous == "the":
            return get_word(sentence, start - 2) not in ("in", "of", "on")
        return previous not in ("this", "that", "in")
    if all(is_adjective(word) or is_participle(word) for word in phrase):
        if previous in DETERMINERS:
            return get_word(sentence, end) != "than"
        return (not previous or previous in PREPOSITIONS - {"in"}) and "NOUN" in get_lemmas(head)
    if not modifiers and is_number(head):
        return previous not in BE_FORMS
    if head in POSITION_WORDS or (head == "corner" and not POSITION_WORDS.isdisjoint(modifiers)):
        # With a noun modifier it is an entity: "tank top", "mountain side".
        return any(
            word not in POSITION_WORDS and "ADJ" not in get_lemmas(word) and word not in ("hand", "lower")
            for word in modifiers
        )
    return singularize(head) not in PROPERTY_NOUNS
