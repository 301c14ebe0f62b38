"""Match a phrase to the object names of a detector or a scene graph, through synonyms and hypernyms."""

from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import takewhile

from hopscope.heuristics.english.categories import NAMES_BY_CATEGORY
from hopscope.heuristics.english.tagging import get_word, is_adjective, is_participle, is_verb
from hopscope.heuristics.english.word_lists import (
    ACTION_VERBS,
    DETERMINERS,
    PARTICLES,
    PREPOSITIONS,
    PRONOUNS,
    QUANTITY_NOUNS,
    STOP_WORDS,
    parse_phrase_list,
    parse_word_set,
)
from hopscope.tasks.stemming import BE_FORMS, get_lemmas, normalize_phrase, singularize, split_words, stem_word

# The lists in this file are model-written. The first name of each line is the canonical one.
_SYNONYMS = """
person, human
refrigerator, fridge
couch, sofa
tv, television, tv set
cell phone, mobile phone, smartphone
airplane, plane, aeroplane, aircraft, jet
bicycle, bike
motorcycle, motorbike
car, automobile
truck, lorry
remote, remote control
donut, doughnut
hair drier, hair dryer, blow dryer
handbag, purse
backpack, rucksack
suitcase, luggage
tie, necktie
traffic light, traffic signal, stoplight
fire hydrant, hydrant
tennis racket, tennis racquet, racket, racquet
microwave, microwave oven
laptop, laptop computer
mouse, computer mouse
potted plant, houseplant
teddy bear, teddy
cup, mug
child, kid
woman, lady
man, guy, gentleman
pants, trousers
street, road
trash can, garbage can, trash bin
"""
_EXTRA_HYPONYMS = {
    "child": "boy, girl, baby",
    "headgear": "hat, cap, helmet",
    "seat": "chair, bench, couch, stool, bed",
    "screen": "tv, monitor",
    "footwear": "shoe, boot, sneaker, sandal, sock",
    "dog": "puppy",
    "cat": "kitten",
    "cow": "calf, bull, cattle",
    "sheep": "lamb",
    "horse": "pony",
    "bird": "duck, goose, pigeon, seagull, parrot, swan",
    "car": "taxi, sedan, suv",
    "boat": "ship, sailboat, canoe, kayak",
}
_HYPONYMS = NAMES_BY_CATEGORY | {name: parse_phrase_list(hyponyms) for name, hyponyms in _EXTRA_HYPONYMS.items()}
# Compounds that are not a kind of their last word.
_IDIOMS = parse_phrase_list(
    "hot dog, teddy bear, sea horse, computer mouse, traffic light, fire hydrant, hair drier, microwave oven"
)
# Further nouns for people. Only grounding uses them: as a head noun, each gets the boxes of "person".
_PERSON_NOUNS = parse_word_set(
    "teenager teen toddler infant youth youngster senior male female someone somebody individual parent son daughter "
    "brother sister grandmother grandfather husband wife bride groom friend student teacher doctor nurse patient cook "
    "waiter waitress customer shopper vendor farmer firefighter fireman fisherman businessman businesswoman "
    "policewoman cowboy pilot astronaut sailor referee coach goalkeeper swimmer biker motorcyclist hiker dancer "
    "singer musician artist photographer visitor traveler bystander onlooker"
)
_CLAUSE_OPENERS = parse_word_set("who whose which that")


@lru_cache(maxsize=4096)
def canonicalize_name(name: str) -> str:
    """Return a key that is equal for synonyms in any inflection, such as "Fridges" and "refrigerator"."""
    normalized = normalize_phrase(name)
    return _index_synonyms().get(normalized, normalized)


def find_matching_names(phrase: str, names: Iterable[str]) -> set[str]:
    """Find the object names that can refer to the head noun of a phrase.

    Args:
        phrase: A noun phrase, or a short sentence that ends in one. Modifiers are ignored: "man riding a horse" is a
            man, and "pair of skis" are skis.
        names: The labels of a detector, or the object names of a scene graph.

    Returns:
        The names that are a synonym, hypernym or hyponym of the head. "women" matches person, "person" matches woman,
        and "red fire truck" matches truck. "man" does not match woman, nor "hot dog" dog.
    """
    heads = _extract_heads(phrase)
    head_keys = set(map(canonicalize_name, heads)) - {""}
    hypernyms = {hypernym for head in heads for hypernym in _get_grounding_hypernyms(head)}
    phrase_key = canonicalize_name(_strip_modifiers(phrase))
    if phrase_key:  # a name may be a compound that reads as a noun and a verb: "wall hanging"
        hypernyms.add(phrase_key)
    return {
        name
        for name in names
        if canonicalize_name(name) in hypernyms or not head_keys.isdisjoint(_get_grounding_hypernyms(name))
    }


def is_kind_of(name: str, noun: str) -> bool:
    """Return whether `noun` is true of an object called `name`: a "young woman" is a "lady" and a "person"."""
    return canonicalize_name(noun) in _get_hypernyms(name)


def _extract_heads(phrase: str) -> list[str]:
    """Return the phrase up to its head noun. A quantity has two heads: "pile of books" gives "pile" and "books"."""
    words = split_words(phrase.lower())
    heads = []
    while words:
        end = next((index for index in range(1, len(words)) if _starts_postmodifier(words, index)), len(words))
        if not (BE_FORMS | PRONOUNS - {"her"}).isdisjoint(words[:end]):
            end = len(words)  # a sentence names its object last: "he is holding a cup"
        heads.append(_strip_modifiers(" ".join(words[:end])))
        is_quantity = get_word(words, end) == "of" and singularize(words[end - 1]) in QUANTITY_NOUNS
        words = words[end + 1 :] if is_quantity else []
    return heads


def _starts_postmodifier(words: list[str], index: int) -> bool:
    """Return whether a prepositional phrase, a clause or a participle that follows the head noun starts at `index`."""
    previous = words[index - 1]
    word = words[index]
    following = get_word(words, index + 1)
    if word in PREPOSITIONS or word in _CLAUSE_OPENERS or (word in ("next", "close") and following == "to"):
        return True
    follows_person = "person" in _get_grounding_hypernyms(previous)
    if not is_verb(words, index) or (is_adjective(previous) and not follows_person):
        return False
    if following in STOP_WORDS or following in PARTICLES:
        return True
    if not (word.endswith("ing") or is_participle(word)):  # "tv stands"
        return False
    if follows_person or "animal" in _get_hypernyms(previous):
        return True
    if following:  # "bus carrying passengers", but not "wood dining table"
        return stem_word(word) in ACTION_VERBS
    return "NOUN" not in get_lemmas(word)


def _strip_modifiers(phrase: str) -> str:
    """Remove determiners and prepositional phrases: "the man in a hat" gives "man"."""
    words = [word for word in split_words(phrase.lower()) if word not in DETERMINERS]
    return " ".join(takewhile(lambda word: word not in PREPOSITIONS, words))


@lru_cache(maxsize=4096)
def _get_grounding_hypernyms(phrase: str) -> frozenset[str]:
    head = _strip_modifiers(phrase).rpartition(" ")[2]
    hypernyms = _get_hypernyms(phrase)
    return hypernyms | {"person"} if singularize(head) in _PERSON_NOUNS else hypernyms


@lru_cache(maxsize=4096)
def _get_hypernyms(phrase: str) -> frozenset[str]:
    """Return the canonical names of each suffix of the phrase, and of their transitive hypernyms."""
    words = _strip_modifiers(phrase).split()
    names = set()
    for start in range(len(words)):
        name = canonicalize_name(" ".join(words[start:]))
        names.add(name)
        if name in _index_idioms():
            break
    while True:
        parents = {hypernym for hyponym, hypernym in _list_hypernym_pairs() if hyponym in names}
        if parents <= names:
            return frozenset(names)
        names |= parents


# These tables load the lexicon, which no import should wait for.
@cache
def _index_synonyms() -> dict[str, str]:
    synonym_lists = [line.split(",") for line in _SYNONYMS.split("\n")]
    return {normalize_phrase(name): normalize_phrase(names[0]) for names in synonym_lists for name in names}


@cache
def _index_idioms() -> frozenset[str]:
    return frozenset(map(canonicalize_name, _IDIOMS))


@cache
def _list_hypernym_pairs() -> list[tuple[str, str]]:
    return [
        (canonicalize_name(hyponym), canonicalize_name(hypernym))
        for hypernym, hyponyms in _HYPONYMS.items()
        for hyponym in hyponyms
    ]
