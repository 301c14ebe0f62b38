"""Object categories, such as "animal", by which a question can refer to an object without giving its name.

The lists are model-written, and come from no data set.
"""

from functools import cache, lru_cache

from hopscope.heuristics.english.properties import AMORPHOUS_NAMES, BODY_PARTS, NAMES_BY_KIND
from hopscope.heuristics.english.word_lists import parse_phrase_list
from hopscope.heuristics.english.words import add_indefinite_article
from hopscope.tasks.stemming import normalize_phrase, stem_word

NAMES_BY_CATEGORY = NAMES_BY_KIND | {
    "container": parse_phrase_list(
        "bowl, cup, mug, bottle, jar, pitcher, vase, pot, box, basket, bucket, crate, trash can"
    ),
    "utensil": parse_phrase_list("fork, knife, spoon, spatula, ladle, chopstick"),
    "structure": parse_phrase_list("building, house, tower, church, barn, skyscraper, bridge, fence, tent, dock, pier"),
    "plant": parse_phrase_list("tree, bush, shrub, hedge, flower, cactus"),
    "surface": parse_phrase_list(
        "floor, wall, ceiling, ground, grass, sand, snow, dirt, road, street, sidewalk, pavement"
    ),
}
SCENERY_CATEGORIES = ("structure", "plant", "surface")  # an image has more of these than its annotations list
UPPER_GARMENTS = parse_phrase_list(
    "shirt, t-shirt, blouse, tank top, sweater, sweatshirt, hoodie, jacket, coat, jersey, suit, dress"
)
_LOCATION_NAMES = frozenset(
    parse_phrase_list(
        "room, kitchen, bathroom, bedroom, park, beach, shore, ocean, sea, river, lake, forest, hill, hillside, slope, "
        "mountain, meadow, pasture, lawn, yard, lot"
    )
)


@lru_cache(maxsize=4096)
def get_category(name: str) -> str | None:
    """Return the category of `name` ("animal" for "horses"), or None if it is not listed.

    An unlisted compound has the category of its last word only if that is a plant: "palm tree".
    """
    category = _index_categories().get(normalize_phrase(name))
    if category:
        return category
    head_category = _index_categories().get(normalize_phrase(name.rpartition(" ")[2]))
    return head_category if head_category == "plant" else None


def is_countable(name: str) -> bool:
    """Return whether `name` is a singular count noun, unlike "trees" and "water"."""
    return add_indefinite_article(name) != name


def is_amorphous(name: str) -> bool:
    """Return whether `name` is a region without an outline, such as "sky" or "kitchen"."""
    head = stem_word(name.rpartition(" ")[2])
    return head in AMORPHOUS_NAMES or head in _LOCATION_NAMES


def is_body_part(name: str) -> bool:
    """Return whether `name` is a part of a person or an animal."""
    return stem_word(name) in BODY_PARTS


@cache
def _index_categories() -> dict[str, str]:
    """Return the category of each normalized name. It loads the lexicon, which no import should wait for."""
    return {normalize_phrase(name): category for category, names in NAMES_BY_CATEGORY.items() for name in names}
