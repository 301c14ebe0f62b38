"""Lists of English words, grouped by grammatical function. They are model-written, and come from no data set."""

from hopscope.tasks.stemming import ARTICLES, BE_FORMS


def parse_word_set(text: str) -> frozenset[str]:
    """Split a whitespace-separated list into a set of words."""
    return frozenset(text.split())


def parse_phrase_list(text: str) -> tuple[str, ...]:
    """Split a comma-separated list into its phrases, in order."""
    return tuple(text.split(", "))


POSSESSIVES = parse_word_set("his her its their my your our")
DEMONSTRATIVES = parse_word_set("this that these those")
QUANTIFIERS = parse_word_set("any some both either each every all other another no many much several few most more")
DETERMINERS = ARTICLES | POSSESSIVES | QUANTIFIERS | (DEMONSTRATIVES - {"that"})  # "that" may open a clause
PRONOUNS = parse_word_set("he she they him her them it")
SPEAKER_PRONOUNS = parse_word_set("i we you")
DO_FORMS = parse_word_set("do does did")
HAVE_FORMS = parse_word_set("has have had")
MODALS = parse_word_set("can could will would should might may must")
AUXILIARIES = BE_FORMS | DO_FORMS | MODALS
QUESTION_WORDS = parse_word_set("what which who whom whose where when why how")
RELATIVE_PRONOUNS = parse_word_set("that which who")
CONJUNCTIONS = parse_word_set("and or")
SUBORDINATORS = parse_word_set("because if when while so since although whether where but")
PREPOSITIONS = parse_word_set(
    "about above across against along alongside among around as at atop before behind below beneath beside between by "
    "during for from in inside into near of off on onto outside over than through to toward towards under underneath "
    "with within without past beyond upon"
)
PARTICLES = parse_word_set("up down out away back")
# Without a verb, these often state no relation, as in "hard to see".
WEAK_PREPOSITIONS = parse_word_set("to for with by from about during without before")
STOP_WORDS = (
    DETERMINERS | AUXILIARIES | QUESTION_WORDS | PREPOSITIONS | CONJUNCTIONS | SPEAKER_PRONOUNS
) | parse_word_set("not that there here it yes")
# No object name consists only of these.
FUNCTION_WORDS = ARTICLES | PREPOSITIONS | CONJUNCTIONS | BE_FORMS | DO_FORMS | parse_word_set("not no there")

# Nouns that name no object in the image.
IMAGE_WORDS = parse_word_set("image photo photograph picture scene pic")
POSITION_WORDS = (IMAGE_WORDS - {"picture"}) | parse_word_set(  # a picture may also hang on a wall
    "side part left right top bottom front back middle center next background foreground forefront distance view "
    "quadrant direction"
)
PROPERTY_NOUNS = parse_word_set(
    "color colour size length height width shape material kind type sort name brand pattern style number common"
)
GENERAL_NOUNS = parse_word_set("thing object item stuff substance structure shape person utensil tool toy drink plant")
ACTIVITIES = parse_word_set(
    "game sport activity trick match tennis baseball soccer football basketball golf hockey cricket rugby volleyball "
    "polo chess"
)
# Nouns with which a rationale refers to the task.
META_NOUNS = parse_word_set("nothing anything option total answer question reason example evidence fact")
QUANTITY_NOUNS = parse_word_set(
    "amount body piece item slice pair group bunch pile stack row herd flock couple lot set patch section article bit "
    "crowd"
)

# Verbs that describe their subject and take no second object.
LINKING_VERBS = parse_word_set("look appear seem call name make show see locate picture depict do")
INTENT_WORDS = parse_word_set("about used meant designed intended order trying ready")  # before "to" and a verb
# Verbs that are also nouns, but that are far more often verbs after an object name.
ACTION_VERBS = parse_word_set(
    "wear hold carry ride eat drink sit stand lie lay hang use watch look play cover contain hit pull push throw "
    "catch walk run fly swim go come grow rest lean face touch feed cross surround read drive talk wait sleep say"
)
# Nouns that look like inflected verbs.
VERB_LIKE_NOUNS = parse_word_set(
    "thing something anything nothing everything clothing building ceiling painting railing awning frosting icing "
    "topping dressing earring ring string swing wing king evening morning pudding dumpling lightning wedding bed shed "
    "sled red speed seed ground left lettering writing setting lighting flooring siding bedding fencing"
)
MASS_NOUNS = parse_word_set(
    "clothing equipment footwear furniture luggage food meat flesh pork beef bacon bread rice cheese broccoli lettuce "
    "pasta sauce soup coffee milk wine water snow grass hay sand smoke paper graffiti everything "
    "ham butter cream yogurt mayonnaise ketchup mustard gravy icing frosting spinach corn juice tea dirt gravel fur "
    "hair skin fog mist steam rain mud"
)
PLURAL_ONLY_NOUNS = parse_word_set("jeans scissors goggles clothes pajamas pliers overalls binoculars")
