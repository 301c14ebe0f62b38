"""Rule-based relation extraction: find where a caption relates two entities, and the candidate triplets there."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from hopscope.heuristics.english.chunking import Chunk, split_chunks
from hopscope.heuristics.english.properties import ATTRIBUTES, BODY_PARTS, NAMES_BY_KIND, get_kind
from hopscope.heuristics.english.tagging import is_adjective, is_number, is_participle
from hopscope.heuristics.english.word_lists import (
    ACTIVITIES,
    GENERAL_NOUNS,
    HAVE_FORMS,
    LINKING_VERBS,
    POSSESSIVES,
    PREPOSITIONS,
    VERB_LIKE_NOUNS,
    WEAK_PREPOSITIONS,
)
from hopscope.heuristics.english.words import inflect, is_plural
from hopscope.tasks.stemming import get_lemmas, singularize, split_words, stem_word

_MAX_CANDIDATE_SUBJECTS = 3
_MAX_NAME_WORDS = 3
_ANAPHORS = (["it"], ["them"])


class TripletCandidates(NamedTuple):
    """One reading of a relation: the texts that each part of its triplet may have, most likely first."""

    subjects: list[str]
    relations: list[str]
    objects: list[str]


class RelationSite(NamedTuple):
    """A position in a caption that yields one triplet from one of its `readings`, or none unless it is `required`."""

    readings: list[TripletCandidates]
    required: bool


def find_relation_sites(caption: str) -> list[RelationSite]:
    """Return the relation sites of an English caption, in order, however unreliable its parse is."""
    return list(iterate_relation_sites(split_chunks(tokenize_caption(caption))))


def tokenize_caption(caption: str) -> list[str]:
    """Split a caption into lower-case words. A comma becomes "and", and "the boys' ball" becomes "the boys's ball"."""
    text = re.sub(r"(?<=s)' | ' ?s\b", "'s ", caption.lower())
    return split_words(re.sub(r"\s*,(?: and\b)? ", " and ", text))


def iterate_relation_sites(chunks: list[Chunk]) -> Iterator[RelationSite]:
    """Yield the sites of each verb, preposition and possessive in `chunks`."""
    for index, chunk in enumerate(chunks):
        previous = _get_entity(chunks, index - 1)
        following = _get_entity(chunks, index + 1)
        if chunk.kind == "relation":
            yield from _iterate_sites_of_relation(chunks, index)
        elif chunk.kind == "of" and previous:
            for complement in _find_objects(chunks, index + 1):  # "the leg of a cow", but also "a bowl of rice"
                containment = TripletCandidates(_list_names([complement]), ["in", "on"], _list_names([previous]))
                yield RelationSite([*_build_ownership_readings(complement, previous), containment], required=False)
        elif chunk.kind == "possessive" and previous and following:
            yield RelationSite(_build_ownership_readings(previous, following), required=True)


def get_chunk_kind(chunks: list[Chunk], index: int) -> str:
    """Return the kind of `chunks[index]`, or "" if `index` is negative or past the end."""
    return chunks[index].kind if 0 <= index < len(chunks) else ""


def _build_ownership_readings(owner: Chunk, part: Chunk) -> list[TripletCandidates]:
    owner_names = _list_names([owner])
    part_names = _list_names([part])
    return [TripletCandidates(part_names, ["of"], owner_names), TripletCandidates(owner_names, ["having"], part_names)]


def _iterate_sites_of_relation(chunks: list[Chunk], index: int) -> Iterator[RelationSite]:
    """Yield a site for each conjoined subject and each conjoined object of the relation at `index`."""
    relation = chunks[index].words
    objects = _find_objects(chunks, index + 1)
    earlier_entities = _find_entities_before(chunks, index)
    if not earlier_entities:
        return
    if not objects or (objects[0].words in _ANAPHORS and len(earlier_entities) > 1):
        site = _build_fronted_object_site(chunks, index)
        if site:
            yield site
        return

    subjects = _rank_subjects(chunks, index)
    conjuncts = _find_preceding_conjuncts(chunks, subjects[0])
    required = _is_required(chunks, index)
    applies_to_conjuncts = required and len(earlier_entities) == len(conjuncts) + 1 and not _is_comparison(chunks)
    subjects = [subject for subject in subjects if not any(subject is conjunct for conjunct in conjuncts)]
    for conjunct in conjuncts:
        yield RelationSite(_build_readings([conjunct], relation, objects[:1]), applies_to_conjuncts)
    yield RelationSite(_build_readings(subjects, relation, objects[:1]), required)
    for later_object in objects[1:]:
        yield RelationSite(_build_readings(subjects, relation, [later_object]), required and objects[-1] is chunks[-1])


def _is_comparison(chunks: list[Chunk]) -> bool:
    """Return True for "The cup and the pot on the shelf are red", where the relation only identifies the pot."""
    kinds = [chunk.kind for chunk in chunks]
    return "be" in kinds[kinds.index("relation") :] or kinds[-1] == "other"


def _is_required(chunks: list[Chunk], index: int) -> bool:
    relation = chunks[index].words
    if _find_entities_before(chunks, index)[-1].words in (["it"], ["this"], ["you"]):  # "This was taken at night"
        return False
    if _has_abstract_object(chunks, index):
        return False
    if relation == ["with"] or relation[0] in HAVE_FORMS:  # "a jar with a spoon in it" has one triplet
        later_relations = [later for later in range(index + 1, len(chunks)) if chunks[later].kind == "relation"]
        later_objects = [_get_entity(chunks, later + 1) for later in later_relations]
        return all(entity and entity.words not in _ANAPHORS for entity in later_objects)
    if relation == ["made", "from"]:  # its object may be only a material
        return False
    return len(relation) > 1 or not (relation[0] in WEAK_PREPOSITIONS or stem_word(relation[0]) in LINKING_VERBS)


def _has_abstract_object(chunks: list[Chunk], index: int) -> bool:
    """Return whether the relation's object may be an activity, a number or part of an idiom, which adds no hop."""
    relation = chunks[index].words
    entity = chunks[index + 1]
    head = entity.words[-1]
    previous_kind = get_chunk_kind(chunks, index - 1)
    is_activity = singularize(head) in ACTIVITIES or (head.endswith("ing") and head not in VERB_LIKE_NOUNS)
    is_own_body = entity.determiner in POSSESSIVES and stem_word(head) in BODY_PARTS and previous_kind == "entity"
    is_bare_noun = not entity.determiner and len(entity.words) == 1 and not is_plural(head)
    is_idiom = is_bare_noun and previous_kind == "be" and relation in (["in"], ["at"], ["on"])  # "is in motion"
    is_manner = is_bare_noun and relation[-1] not in PREPOSITIONS and "ADV" in get_lemmas(head)  # "driving fast"
    return is_activity or is_own_body or is_idiom or is_manner or is_number(head) or stem_word(relation[0]) == "say"


def _rank_subjects(chunks: list[Chunk], index: int) -> list[Chunk]:
    """Return the entities that may be the subject of the relation at `index`, most likely first."""
    entities = _find_entities_before(chunks, index)
    verb_start = _find_verb_start(chunks, index)
    first_word = chunks[index].words[0]
    is_main_verb = verb_start < index or (first_word.endswith("s") and first_word not in PREPOSITIONS)
    earlier_kinds = [chunk.kind for chunk in chunks[:index]]
    has_clause = any(first in ("entity", "that") and second == "entity" for first, second in pairwise(earlier_kinds))
    if get_chunk_kind(chunks, verb_start - 1) == "that":
        candidates = entities[-1:]
    elif is_main_verb and not has_clause and "and" not in earlier_kinds:
        candidates = entities[:1]
    elif first_word.endswith("ing"):  # "a man in a hat holding a bat"
        candidates = [entities[0], *reversed(entities[1:])][:_MAX_CANDIDATE_SUBJECTS]
    else:
        candidates = entities[::-1][:_MAX_CANDIDATE_SUBJECTS]
    return _add_predicate_noun(candidates, chunks) if candidates[0] is entities[0] else candidates


def _add_predicate_noun(entities: list[Chunk], chunks: list[Chunk]) -> list[Chunk]:
    """Add the predicate noun that ends `chunks`, if any, as another name of the first entity.

    It replaces a category: in "The animal on the mat is a cat", the cat is on the mat.
    """
    if [chunk.kind for chunk in chunks[-2:]] != ["be", "entity"]:
        return entities
    predicate_noun = chunks[-1]
    head = singularize(entities[0].words[-1])
    if (head in NAMES_BY_KIND or head in GENERAL_NOUNS) and not is_adjective(predicate_noun.words[-1]):
        return [predicate_noun, *entities[1:]]
    return [*entities, predicate_noun]


def _build_fronted_object_site(chunks: list[Chunk], index: int) -> RelationSite | None:
    """Handle "the hat (that) the man is wearing", "a jar with a spoon in it" and "a cake with nuts on top"."""
    relation = chunks[index].words
    *objects, subject = _find_entities_before(chunks, index)
    earlier_kinds = [chunk.kind for chunk in chunks[: _find_verb_start(chunks, index)] if chunk.kind != "that"]
    if earlier_kinds[-2:] == ["entity", "entity"]:
        objects = _add_predicate_noun(objects[-1:], chunks[index:])
        return RelationSite(_build_readings([subject], relation, objects), required=relation[0] not in HAVE_FORMS)
    if not objects:
        return None
    following_kind = get_chunk_kind(chunks, index + 1)
    if following_kind == "entity":
        return RelationSite(_build_readings([subject], relation, objects[::-1]), required=True)
    is_image_position = following_kind == "other" and chunks[index + 1].words != ["top"]
    if relation[-1] in PREPOSITIONS and following_kind != "relation" and not is_image_position:
        return RelationSite(_build_readings([subject], relation, objects[::-1]), required=False)
    return None


def _build_readings(subjects: list[Chunk], relation: list[str], objects: list[Chunk]) -> list[TripletCandidates]:
    """Return the relation with its paraphrases and, for a passive ("a hat worn by a man"), the active reading."""
    paraphrases = [" ".join(relation)]
    is_garment = any(get_kind(name) == "clothing" for name in _list_names(objects[:1]))
    if is_garment and relation in (["in"], ["with"], ["dressed", "in"]):
        paraphrases.append("wearing")
    if relation == ["have"]:  # "does not have"
        paraphrases.append("has")
    if relation == ["with"]:
        paraphrases.append("having")
    if "the" in relation and "left" not in relation and "right" not in relation:
        paraphrases.append(" ".join(word for word in relation if word != "the"))
    if len(relation) > 1 and stem_word(relation[0]) in LINKING_VERBS:
        paraphrases.append(" ".join(relation[1:]))

    readings = [TripletCandidates(_list_names(subjects), paraphrases, _list_names(objects))]
    has_agent = relation[1:] in (["by"], ["with"]) or relation == ["covered", "in"]
    if has_agent and is_participle(relation[0]):
        active_verb = inflect(stem_word(relation[0]), "VBG")
        readings.append(TripletCandidates(_list_names(objects), [active_verb], _list_names(subjects)))
    return readings


def _get_entity(chunks: list[Chunk], index: int) -> Chunk | None:
    return chunks[index] if get_chunk_kind(chunks, index) == "entity" else None


def _find_objects(chunks: list[Chunk], index: int) -> list[Chunk]:
    """Return the conjoined entities from `index` on: the cup and the hat for "a cup and the chef's hat"."""
    objects = []
    while _get_entity(chunks, index):
        following_kind = get_chunk_kind(chunks, index + 1)
        if following_kind != "possessive":
            objects.append(chunks[index])
            if following_kind != "and":
                break
        index += 2
    return objects


def _find_entities_before(chunks: list[Chunk], end: int) -> list[Chunk]:
    """Return the entities before `end`, without possessors: "the girl's hat" is about the hat."""
    return [
        chunk
        for index, chunk in enumerate(chunks[:end])
        if chunk.kind == "entity" and get_chunk_kind(chunks, index + 1) != "possessive"
    ]


def _find_verb_start(chunks: list[Chunk], index: int) -> int:
    """Return the index of the first auxiliary directly before the relation at `index`, or `index`."""
    while get_chunk_kind(chunks, index - 1) == "be":
        index -= 1
    return index


def _find_preceding_conjuncts(chunks: list[Chunk], entity: Chunk) -> list[Chunk]:
    """Return the earlier entities that "and" joins to `entity`, in order."""
    index = next(index for index, chunk in enumerate(chunks) if chunk is entity)
    conjuncts: list[Chunk] = []
    while get_chunk_kind(chunks, index - 1) == "and" and _get_entity(chunks, index - 2):
        index -= 2
        conjuncts.insert(0, chunks[index])
    return conjuncts


def _list_names(entities: list[Chunk]) -> list[str]:
    """Name each entity by its last one to three words, neither starting nor ending with an adjective or a number."""
    names = []
    for entity in entities:
        words = entity.words
        while len(words) > 1 and words[-1] in ATTRIBUTES and "NOUN" not in get_lemmas(words[-1]):
            words = words[:-1]
        for start in range(max(0, len(words) - _MAX_NAME_WORDS), len(words)):
            is_modifier = words[start] in ATTRIBUTES or is_number(words[start]) or is_participle(words[start])
            if not is_modifier or start == len(words) - 1:
                names.append(" ".join(words[start:]))
    return list(dict.fromkeys(names))
