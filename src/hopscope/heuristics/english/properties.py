"""Word lists of object attributes (colors, materials, shapes, sizes) and object kinds, with their lookup functions.

The lists are model-written, and come from no data set.
"""

from functools import cache, lru_cache
from typing import NamedTuple

from hopscope.heuristics.english.word_lists import parse_phrase_list
from hopscope.heuristics.english.words import select_copula
from hopscope.tasks.stemming import StemSet, normalize_phrase, split_words

VALUES_BY_PROPERTY = {
    "color": parse_phrase_list(
        "white, black, gray, brown, red, green, blue, yellow, pink, purple, orange, tan, beige, silver, gold, blond, "
        "khaki, teal, maroon"
    ),
    "material": parse_phrase_list(
        "wood, metal, plastic, glass, concrete, brick, stone, leather, porcelain, paper, cardboard, cloth, rubber"
    ),
    "shape": parse_phrase_list("round, square, rectangular, triangular, octagonal, oval"),
}
HOUSEHOLD_NAMES_BY_KIND = {
    "furniture": parse_phrase_list(
        "chair, table, desk, bed, couch, sofa, shelf, cabinet, cupboard, drawer, dresser, bookcase, bookshelf, "
        "nightstand, coffee table, side table, dining table, armchair, office chair, ottoman, wardrobe, closet, "
        "tv stand, entertainment center"
    ),
    "device": parse_phrase_list(
        "laptop, computer, monitor, screen, keyboard, computer mouse, television, remote control, phone, cell phone, "
        "camera, speaker, printer, controller, headphones, radio, calculator, tablet, microphone, router"
    ),
    "appliance": parse_phrase_list(
        "refrigerator, stove, oven, microwave, dishwasher, toaster, blender, coffee maker, washing machine, heater, "
        "air conditioner, mixer"
    ),
}
ATTRIBUTE_SYNONYMS = {
    "grey": "gray",
    **{f"{tone} {color}": color for tone in ("light", "dark") for color in VALUES_BY_PROPERTY["color"]},
    "wooden": "wood",
    "metallic": "metal",
    "ceramic": "porcelain",
    "big": "large",
    "huge": "large",
    "giant": "large",
    "little": "small",
    "tiny": "small",
    "skinny": "thin",
    "unhappy": "sad",
    "rectangle": "rectangular",
    "triangle": "triangular",
    "octagon": "octagonal",
    "circle": "round",
    "circular": "round",
}
_CONFUSABLE_GROUPS = [
    {"white", "gray", "silver", "beige"},
    {"brown", "tan", "beige", "khaki", "blond", "gold", "yellow"},
    {"black", "gray"},
    {"red", "maroon", "orange"},
    {"blue", "teal"},
    {"concrete", "stone"},
]


class AttributeScale(NamedTuple):
    """A gradable property, such as height, and the adjectives for its two ends."""

    name: str
    high: str
    low: str


SCALES = [
    AttributeScale(*parse_phrase_list(line))
    for line in """
    size, large, small
    height, tall, short
    length, long, short
    width, wide, narrow
    thickness, thick, thin
    depth, deep, shallow
    weight, heavy, light
    hardness, hard, soft
    cleanliness, clean, dirty
    age, old, young
    build, fat, thin
    wear, new, old
    openness, open, closed
    fullness, full, empty
    wetness, wet, dry
    brightness, bright, dark
    texture, smooth, rough
    mood, happy, sad
    level, high, low
    cloudiness, cloudy, clear
    sleeve, long sleeved, short sleeved
    posture, standing, sitting
    gender, male, female
    """.strip().split("\n    ")
]
# Reversed, so that the first scale of an adjective wins: the antonym of "short" is "tall".
ANTONYMS = {
    adjective: antonym for _, high, low in reversed(SCALES) for adjective, antonym in ((high, low), (low, high))
}
PROPERTY_BY_VALUE = {value: name for name, values in VALUES_BY_PROPERTY.items() for value in values}
ATTRIBUTES = frozenset([*ANTONYMS, *PROPERTY_BY_VALUE, *ATTRIBUTE_SYNONYMS])

NAMES_BY_KIND = HOUSEHOLD_NAMES_BY_KIND | {
    "person": parse_phrase_list(
        "person, man, woman, boy, girl, child, baby, lady, guy, gentleman, player, batter, catcher, umpire, rider, "
        "athlete, skateboarder, skater, skier, snowboarder, surfer, spectator, crowd, audience, policeman, driver, "
        "chef, worker, soldier, pedestrian, passenger, tourist, mother, father, couple, family, officer, cyclist, adult"
    ),
    "animal": parse_phrase_list(
        "dog, cat, horse, cow, sheep, goat, pig, donkey, elephant, giraffe, zebra, bear, deer, bird, duck, goose, "
        "puppy, kitten, calf, lamb, bull"
    ),
    "vehicle": parse_phrase_list(
        "car, truck, bus, van, train, taxi, suv, fire truck, ambulance, tractor, jeep, minivan, motorcycle, bicycle, "
        "airplane, boat"
    ),
    "food": parse_phrase_list(
        "pizza, sandwich, hot dog, hamburger, bread, cheese, egg, rice, salad, cake, cookie, donut, sausage"
    ),
    "clothing": parse_phrase_list(
        "shirt, t-shirt, blouse, tank top, sweater, sweatshirt, hoodie, vest, jacket, coat, raincoat, suit, wetsuit, "
        "dress, skirt, pants, jeans, shorts, overalls, pajamas, trousers, uniform, jersey, apron, robe, costume, "
        "bikini, hat, cap, helmet, scarf, tie, glove, sock, shoe, boot, sneaker, sandal, sunglasses, goggles, outfit, "
        "clothes, top"
    ),
    "fruit": parse_phrase_list("apple, banana, orange, grape, strawberry, lemon, pear, pineapple"),
    "vegetable": parse_phrase_list("carrot, broccoli, tomato, potato, onion, lettuce, spinach, cucumber, pickle"),
}
BODY_PARTS = StemSet(
    "head hair face eye ear nose mouth neck arm hand finger wrist leg foot tail wing paw fur mane horn beak"
)
VAGUE_NAMES = StemSet("person animal food dinner meal produce outfit clothes vehicle")
AMORPHOUS_NAMES = StemSet(  # these have no outline, so nothing is clearly left or right of them
    "sky air cloud ground floor wall ceiling field grass dirt sand snow water road street sidewalk pavement"
)


def normalize_attribute(attribute: str) -> str:
    """Return the canonical synonym of `attribute`: "gray" for "grey", "blue" for "light blue"."""
    return ATTRIBUTE_SYNONYMS.get(attribute, attribute)


def get_confusable_values(value: str) -> set[str]:
    """Return a color or material together with those that two people might assign to the same object."""
    return {value}.union(*(group for group in _CONFUSABLE_GROUPS if value in group))


def find_property_values(text: str, property_name: str) -> list[str]:
    """Find the values of one property that a text mentions.

    Args:
        text: Any text, such as a model's answer.
        property_name: "color", "material" or "shape".

    Returns:
        The distinct values in canonical spelling, in order of first mention.
    """
    attributes = map(normalize_attribute, split_words(text.lower().replace("-", " ")))
    return list(dict.fromkeys(value for value in attributes if PROPERTY_BY_VALUE.get(value) == property_name))


def build_property_question(entity: str, property_name: str) -> str:
    """Build the question that asks for a property of the noun phrase `entity`: "What color is the cup?"."""
    copula = select_copula(entity)
    if property_name == "material":
        return f"What {copula} {entity} made of?"
    return f"What {property_name} {copula} {entity}?"


@lru_cache(maxsize=4096)
def get_kind(name: str) -> str | None:
    """Return the key of `NAMES_BY_KIND` that lists `name` in any inflection, or None."""
    return _build_kind_index().get(normalize_phrase(name))


@cache
def _build_kind_index() -> dict[str, str]:
    return {normalize_phrase(name): kind for kind, names in NAMES_BY_KIND.items() for name in names}
