"""Write the steps of a question from its gold path of triplets, without a model."""

from hopscope.core.outlines import AttributeQuery, Entity, Hop, Outline, RelationQuery
from hopscope.core.paths import StepType, Triplet
from hopscope.core.sample import Sample
from hopscope.core.steps import QuestionStep
from hopscope.heuristics.answer_equivalence import has_alternatives
from hopscope.heuristics.english.categories import get_category
from hopscope.heuristics.english.predicates import classify_predicate, parse_predicate
from hopscope.heuristics.english.properties import VALUES_BY_PROPERTY
from hopscope.heuristics.english.word_lists import PROPERTY_NOUNS
from hopscope.heuristics.english.words import contains_phrase, is_english
from hopscope.heuristics.step_questions import write_relation_check, write_steps
from hopscope.tasks.normalization import normalize_text
from hopscope.tasks.stemming import ARTICLES, normalize_phrase

_NEGATIVE_ANSWERS = ("no", "0", "none", "nothing", "nobody", "neither", "false")
_NOUNS_BY_PRONOUN = dict.fromkeys(("he", "she", "him", "her"), "person") | dict.fromkeys(("they", "them"), "people")
_VISUAL_PROPERTIES = {*VALUES_BY_PROPERTY, "colour", "size", "length", "height", "width", "pattern", "number"}


def write_path_steps(sample: Sample) -> tuple[QuestionStep, ...] | None:
    """Write one step for each triplet of a path that leads to the gold answer.

    Args:
        sample: A question with a gold answer and a gold path, whose triplets may be in any order.

    Returns:
        The steps. None unless the triplets form one chain that ends in the answer, with English relations.
    """
    remaining = list(sample.path or ())
    if not remaining:
        return (QuestionStep(sample.question, sample.answer),)
    name = sample.answer or ""
    links: list[tuple[Triplet, bool]] = []  # each triplet, and whether its subject is the end nearer to the answer
    while remaining:
        key = normalize_phrase(name)
        matches = [item for item in remaining if key in map(normalize_phrase, (item.subject, item.object))]
        if len(matches) != 1:
            return None
        (triplet,) = matches
        remaining.remove(triplet)
        is_subject = normalize_phrase(triplet.subject) == key
        links.insert(0, (triplet, is_subject))
        name = triplet.object if is_subject else triplet.subject
    hops = [_build_hop(triplet, is_subject, sample.question) for triplet, is_subject in links]
    query = _build_attribute_query(*links[-1]) or (hops[-1] and RelationQuery(hops[-1], "name"))
    bridge_hops = tuple(filter(None, hops[:-1]))
    if not query or len(bridge_hops) < len(hops) - 1 or not is_english(sample.question):
        return None
    return write_steps(Outline((_build_entity(name),), bridge_hops, query), sample)


def write_path_checks(sample: Sample) -> tuple[QuestionStep, ...]:
    """Write a yes/no step for each triplet of a path that doesn't lead to the answer, and a last step without answer.

    Args:
        sample: A question with a gold path. If its answer is negative, the triplets may be false, so none is checked.

    Returns:
        The steps.
    """
    unknown_step = QuestionStep(sample.question, None)
    answer = normalize_text(sample.answer or "")
    may_be_false = answer in _NEGATIVE_ANSWERS or (answer == "yes" and has_alternatives(sample.question))
    is_checkable = is_english(sample.question) and not may_be_false
    steps = []
    for triplet in sample.path or ():
        predicate = parse_predicate(triplet.relation)
        is_subject = bool(predicate and predicate.is_spatial)  # "Is there a cup on the table?", "Is he holding a cup?"
        anchor = _build_entity(triplet.object if is_subject else triplet.subject)
        hop = _build_hop(triplet, is_subject, sample.question) if is_checkable else None
        steps.append(write_relation_check(anchor, hop) if hop else unknown_step)
    return (*steps, unknown_step)


def _build_hop(triplet: Triplet, is_subject: bool, question: str) -> Hop | None:
    predicate = parse_predicate(triplet.relation)
    name = _get_noun(triplet.subject if is_subject else triplet.object)
    if predicate is None or triplet.relation.lower() in PROPERTY_NOUNS or not name:
        return None
    has_proper_name = any(_get_noun(part).istitle() for part in (triplet.subject, triplet.object))
    step_type = "beyond-visual" if has_proper_name else classify_predicate(predicate)
    noun = name if contains_phrase(question, name) else get_category(name)
    return Hop(triplet.relation, Entity(noun, name), is_subject, type=step_type)


def _build_attribute_query(triplet: Triplet, is_subject: bool) -> AttributeQuery | None:
    attribute = triplet.relation.lower()
    if is_subject or attribute not in PROPERTY_NOUNS:
        return None
    step_type: StepType = "visual" if attribute in _VISUAL_PROPERTIES else "beyond-visual"
    return AttributeQuery(attribute, f"What is the {attribute} of {{entity}}?", type=step_type)


def _build_entity(name: str) -> Entity:
    noun = _get_noun(name)
    return Entity(noun, noun)


def _get_noun(name: str) -> str:
    """Return `name` without its article, or the noun for a personal pronoun."""
    first, _, rest = name.strip().partition(" ")
    noun = rest.strip() if rest and first.lower() in ARTICLES else name.strip()
    return _NOUNS_BY_PRONOUN.get(noun.lower(), noun)
