"""Write the single-hop questions of an outline in English, without a model."""

from collections.abc import Sequence
from dataclasses import replace

from hopscope.core.box import compute_enclosing_box
from hopscope.core.outlines import AttributeQuery, Entity, Hop, Outline, RelationQuery
from hopscope.core.sample import Sample
from hopscope.core.steps import QuestionStep
from hopscope.heuristics.answer_equivalence import leaks_answer
from hopscope.heuristics.english.categories import SCENERY_CATEGORIES, get_category
from hopscope.heuristics.english.name_matching import is_kind_of
from hopscope.heuristics.english.predicates import Predicate, parse_predicate
from hopscope.heuristics.english.properties import PROPERTY_BY_VALUE, get_confusable_values, normalize_attribute
from hopscope.heuristics.english.words import contains_phrase
from hopscope.heuristics.entity_phrases import EntityPhrase, build_definite_phrase, build_indefinite_phrase
from hopscope.tasks.stemming import singularize

_PERSON_NOUNS = ("man", "woman", "boy", "girl", "child", "baby")
_SUPPORT_ENDINGS = (" on", " in", " atop", " on top of", " inside", " at")  # one object supports or holds another


def write_steps(outline: Outline, sample: Sample) -> tuple[QuestionStep, ...]:
    """Write one step for each hop of an outline, and one for its query.

    Args:
        outline: The outline of `sample`.
        sample: The question and its gold answers. If the outline has no hop before its query, it is its own step.

    Returns:
        The steps. One has no answer if an object that it names could be mistaken for another, or if its question
        would contain the answer.
    """
    outline = replace(outline, hops=tuple(map(_reword_possession, outline.hops)))
    if isinstance(outline.query, RelationQuery):
        outline = replace(outline, query=replace(outline.query, hop=_reword_possession(outline.query.hop)))
    if not outline.hops:
        return (_build_last_step(sample.question, outline.anchors, outline.query, sample),)
    steps = []
    anchor = outline.anchors[0]
    phrase = build_definite_phrase(anchor, anchor.noun or anchor.name)
    is_identified = anchor.is_present
    for index, hop in enumerate(outline.hops):
        step = _write_hop_step(anchor, phrase, hop)
        step = step if is_identified and hop.target.is_present else replace(step, answer=None, other_answers=())
        anchor = hop.target
        phrase, is_identified = _identify_entity(anchor)
        remaining_question = _write_remaining_question(phrase, outline.hops[index + 1 :], outline.query)
        is_answerable = is_identified and _is_valid_query(remaining_question, outline.query, sample)
        steps.append(replace(step, remaining_question=remaining_question if is_answerable else None))
    last_step = _build_last_step(remaining_question, [anchor], outline.query, sample)
    return (*steps, last_step if is_answerable else replace(last_step, answer=None, other_answers=()))


def write_relation_check(anchor: Entity, hop: Hop) -> QuestionStep:
    """Write the step that asks whether `hop` leads from `anchor` to its target, to which the answer is yes."""
    return _write_check_step(anchor, build_definite_phrase(anchor, anchor.noun), _reword_possession(hop))


def _reword_possession(hop: Hop) -> Hop:
    """Reword the relation of "the cake with the icing" and "the beard of the man", which can't follow "is"."""
    if hop.relation not in ("with", "of"):
        return hop
    return replace(hop, relation="has", is_subject=hop.is_subject == (hop.relation == "with"))


def _write_hop_step(anchor: Entity, phrase: EntityPhrase, hop: Hop) -> QuestionStep:
    """Ask for the target's name if the question then has one answer, and otherwise ask whether it is there."""
    check = _write_check_step(anchor, phrase, hop)
    name = hop.target.name
    if name is None or hop.target.modifiers or _is_role(name):
        return check
    is_category = hop.target.noun and hop.target.noun != name and not is_kind_of(hop.target.noun, name)
    category = hop.target.noun if is_category else get_category(name)
    category = None if category in SCENERY_CATEGORIES else category
    question = _write_name_question(phrase, hop, category)
    if not _has_one_answer(hop, category) or contains_phrase(question, name):
        return check
    other_names = tuple(other for other in hop.other_names if not category or get_category(other) in (category, None))
    return replace(check, question=question, answer=name, other_answers=other_names)


def _is_role(name: str) -> bool:
    """Tell whether `name` is a person's role, such as "batter", for which "man" may be as good an answer."""
    return is_kind_of(name, "person") and singularize(name) not in _PERSON_NOUNS


def _has_one_answer(hop: Hop, category: str | None) -> bool:
    """Estimate whether an open question about `hop` has one answer. Annotations omit most of the true relations."""
    predicate = _get_predicate(hop)
    if not hop.is_subject and predicate.phrase in ("wearing", "wear", "have"):
        return False
    if hop.type == "beyond-visual" or not predicate.is_spatial:
        return True
    if not hop.is_subject and predicate.phrase.endswith(_SUPPORT_ENDINGS):
        return True
    return category is not None and not predicate.phrase.endswith(("left of", "right of"))


def _write_check_step(anchor: Entity, phrase: EntityPhrase, hop: Hop) -> QuestionStep:
    noun = hop.target.name or hop.target.noun
    if noun and noun == (anchor.name or anchor.noun) and not anchor.modifiers:
        phrase = phrase._replace(text=f"{'another' if phrase.copula == 'is' else 'other'} {noun}")
    step = QuestionStep(_write_existence_question(phrase, hop, noun), "yes", relation=hop.relation, type=hop.type)
    return _locate_step(step, [anchor, hop.target])


def _build_last_step(
    question: str, anchors: Sequence[Entity], query: RelationQuery | AttributeQuery, sample: Sample
) -> QuestionStep:
    other_answers = tuple(answer for answer in dict.fromkeys(sample.answers) if answer != sample.answer)
    step = QuestionStep(question, sample.answer, other_answers=other_answers)
    if isinstance(query, AttributeQuery):
        step = replace(step, relation=query.attribute, type=query.type)
        return _locate_step(step, anchors) if query.allows_crop else step
    step = replace(step, relation=" or ".join(sorted(query.hop.relation.split("|"))), type=query.hop.type)
    return _locate_step(step, [*anchors, query.hop.target])


def _locate_step(step: QuestionStep, entities: Sequence[Entity]) -> QuestionStep:
    """Add the box or the names of `entities`. An absent object has neither, since any crop would confirm it."""
    if not all(entity.is_present for entity in entities):
        return step
    boxes = [entity.box for entity in entities if entity.box]
    names = tuple(dict.fromkeys(filter(None, (entity.name or entity.noun for entity in entities))))
    return replace(step, box=compute_enclosing_box(boxes) if len(boxes) == len(entities) else None, object_names=names)


def _identify_entity(entity: Entity) -> tuple[EntityPhrase, bool]:
    """Name an object without the relation that found it, and tell whether that excludes all annotated distractors."""
    phrase = build_definite_phrase(entity, entity.name or entity.noun)
    name = entity.name
    if name is None or not entity.is_present:
        return phrase, False
    category = get_category(name)
    distractors = [other for other in entity.distractors if is_kind_of(other.name, name) or other.name == category]
    if not distractors:
        return phrase, True
    distractor_colors = [_list_colors(other.attributes) for other in distractors]
    for color in _list_colors(entity.attributes):
        if all(colors and get_confusable_values(color).isdisjoint(colors) for colors in distractor_colors):
            return build_definite_phrase(replace(entity, modifiers=(color,)), name), True
    return phrase, False


def _list_colors(attributes: Sequence[str]) -> list[str]:
    return [value for value in map(normalize_attribute, attributes) if PROPERTY_BY_VALUE.get(value) == "color"]


def _is_valid_query(question: str, query: RelationQuery | AttributeQuery, sample: Sample) -> bool:
    """Check that a rewritten question has the sample's answer, and mentions it at most as one of its options."""
    if isinstance(query, RelationQuery) and query.form == "holds" and not _identify_entity(query.hop.target)[1]:
        return False
    return not leaks_answer(question, sample.answer or "")


def _write_remaining_question(phrase: EntityPhrase, hops: Sequence[Hop], query: RelationQuery | AttributeQuery) -> str:
    """Write the question that follows `hops` from the object that `phrase` names, and then asks `query`."""
    for hop in hops:
        head = build_definite_phrase(hop.target, hop.target.noun)
        predicate = _get_predicate(hop)
        clause = f"{phrase.text} {predicate.conjugate(phrase.copula)}"
        if hop.is_subject:
            clause = f"{predicate.conjugate(head.copula)} {phrase.text}"
        phrase = head._replace(text=f"{head.text} that {clause}")
    if isinstance(query, AttributeQuery):
        return _capitalize(query.template.format(entity=phrase.text, be=phrase.copula))
    hop = query.hop
    if query.form == "exists":
        return _write_existence_question(phrase, hop, hop.target.noun)
    if query.form == "name":
        options = " or ".join(build_indefinite_phrase(Entity(option), option).text for option in query.options)
        question = _write_name_question(phrase, hop, hop.target.noun)
        return f"{question[:-1]}, {options}?" if options else question
    target, _ = _identify_entity(hop.target)
    predicate = Predicate(" or ".join(query.options)) if query.options else _get_predicate(hop)
    return _write_polar_question(*((target, predicate, phrase) if hop.is_subject else (phrase, predicate, target)))


def _write_name_question(anchor: EntityPhrase, hop: Hop, category: str | None) -> str:
    question_word = {None: "What", "person": "Who"}.get(category, f"What kind of {category}")
    if hop.target.modifiers:
        question_word = f"Which {build_definite_phrase(hop.target, category).text.removeprefix('the ')}"
    predicate = _get_predicate(hop)
    if hop.is_subject:
        return f"{question_word} {predicate.conjugate('is')} {anchor.text}?"
    return f"{question_word} {predicate.get_auxiliary(anchor.copula)} {anchor.text} {predicate.phrase}?"


def _write_existence_question(anchor: EntityPhrase, hop: Hop, noun: str | None) -> str:
    target = build_indefinite_phrase(hop.target, noun)
    predicate = _get_predicate(hop)
    if not hop.is_subject:
        return _write_polar_question(anchor, predicate, target)
    clause = predicate.phrase if predicate.auxiliary == "be" else f"that {predicate.conjugate(target.copula)}"
    return _capitalize(f"{target.copula} there {target.text} {clause} {anchor.text}?")


def _write_polar_question(subject: EntityPhrase, predicate: Predicate, target: EntityPhrase) -> str:
    return _capitalize(f"{predicate.get_auxiliary(subject.copula)} {subject.text} {predicate.phrase} {target.text}?")


def _get_predicate(hop: Hop) -> Predicate:
    return parse_predicate(hop.relation) or Predicate(hop.relation)


def _capitalize(text: str) -> str:
    return text[:1].upper() + text[1:]
