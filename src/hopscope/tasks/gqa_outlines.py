"""Convert GQA's programs to outlines, from which a diagnosis writes single-hop questions."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from hopscope.core.outlines import AttributeQuery, Entity, Hop, Outline, RelationQuery
from hopscope.core.sample import Sample
from hopscope.data.scene_graphs import SceneGraph
from hopscope.tasks.gqa_programs import GqaOperation, ObjectReference, deserialize_program, parse_reference
from hopscope.tasks.gqa_scenes import GqaScene, convert_scene_graph, infer_scene

_POSITION_ATTRIBUTES = ("hposition", "vposition")
_POSITION_PHRASES = {
    "left": "on the left",
    "right": "on the right",
    "top": "at the top",
    "bottom": "at the bottom",
    "middle": "in the middle",
}
_ADJECTIVES_BY_SCALE = {
    "size": ("large", "small"),
    "height": ("tall", "short"),
    "length": ("long", "short"),
    "width": ("wide", "narrow"),
    "thickness": ("thick", "thin"),
    "depth": ("deep", "shallow"),
    "weight": ("heavy", "light"),
    "hardness": ("hard", "soft"),
    "cleanliness": ("clean", "dirty"),
    "age": ("old", "young"),
    "fatness": ("fat", "thin"),
}
_QUERY_TEMPLATES = {
    "color": "What color {be} {entity}?",
    "shape": "What shape {be} {entity}?",
    "material": "What material {be} {entity} made of?",
    "hposition": "On which side of the image {be} {entity}?",
    "vposition": "{be} {entity} at the top or at the bottom of the image?",
    "activity": "What {be} {entity} doing?",
    "sportActivity": "What {be} {entity} doing?",
    "pose": "What {be} {entity} doing?",
}


def build_gqa_outlines(samples: Sequence[Sample], scene_graphs: Mapping[str, SceneGraph]) -> dict[str, Outline]:
    """Outline the questions that have a program.

    Args:
        samples: The questions. Those about one image name each other's objects, if it has no scene graph.
        scene_graphs: The graphs by image id.

    Returns:
        The outlines by sample id. A program that follows relations from several objects has none.
    """
    programs_by_image = defaultdict(list)
    for sample in samples:
        if sample.functional_program:
            image_id, program = deserialize_program(sample.functional_program)
            programs_by_image[image_id].append((sample, program))
    outlines = {}
    for image_id, programs in programs_by_image.items():
        graph = scene_graphs.get(image_id)
        if graph:
            scene = convert_scene_graph(graph)
        else:
            scene = infer_scene((program, sample.answer) for sample, program in programs)
        for sample, program in programs:
            outline = _build_outline(program, sample.answer, scene)
            if outline:
                outlines[sample.id] = replace(outline, has_scene_graph=graph is not None)
    return outlines


def _build_outline(program: Sequence[GqaOperation], answer: str | None, scene: GqaScene) -> Outline | None:
    anchors: list[Entity] = []
    hops: list[Hop] = []
    final_steps: list[GqaOperation] = []
    current_ids: tuple[str, ...] = ()
    for step in program:
        reference = parse_reference(step)
        if hops and (step.operation == "select" or (reference and final_steps)):
            return None
        if reference and step.operation == "select":
            anchors.append(scene.build_entity(reference))
        elif reference:
            hops.append(_build_hop(reference, current_ids, scene))
        elif step.operation.startswith("filter") and hops:
            hops[-1] = replace(hops[-1], target=_add_modifier(hops[-1].target, step))
        elif step.operation.startswith("filter") and anchors:
            anchors[-1] = _add_modifier(anchors[-1], step)
        if step.operation not in ("select", "relate") and not step.operation.startswith("filter"):
            final_steps.append(step)
        current_ids = reference.ids if reference else current_ids
    if not (anchors and final_steps) or (hops and len(anchors) > 1):
        return None
    relation_query = _build_relation_query(hops[-1], final_steps, answer) if hops else None
    if relation_query:
        return Outline(tuple(anchors), tuple(hops[:-1]), relation_query)
    attribute_query = _build_attribute_query(final_steps, answer)
    return None if hops and not attribute_query.template else Outline(tuple(anchors), tuple(hops), attribute_query)


def _build_hop(reference: ObjectReference, anchor_ids: Sequence[str], scene: GqaScene) -> Hop:
    other_names = scene.list_related_names(anchor_ids, reference)
    return Hop(reference.relation, scene.build_entity(reference), reference.is_subject, other_names)


def _add_modifier(entity: Entity, step: GqaOperation) -> Entity:
    return replace(entity, modifiers=(*entity.modifiers, _format_predicate(_get_attribute(step), step.argument)))


def _build_relation_query(hop: Hop, final_steps: Sequence[GqaOperation], answer: str | None) -> RelationQuery | None:
    """Return the query of a program whose last hop is its last step, or else None."""
    if len(final_steps) > 1:
        return None
    (step,) = final_steps
    if step.operation == "choose rel":
        return RelationQuery(hop, "holds", tuple(sorted(hop.relation.split("|"))))
    if step.operation == "verify rel":
        # The program omits how the question qualifies the target, so a "no" may be true only of that one object.
        return RelationQuery(hop, "holds" if answer == "no" and hop.target.is_present else "exists")
    if step.operation == "exist":
        return RelationQuery(hop, "exists")
    if _get_attribute(step) == "name" and step.operation in ("query", "choose name"):
        return RelationQuery(hop, "name", _list_options(step) if step.operation == "choose name" else ())
    return None


def _build_attribute_query(final_steps: Sequence[GqaOperation], answer: str | None) -> AttributeQuery:
    """Build the query of the steps after the last hop. Its template is empty if they don't ask about one object."""
    steps = [step for step in final_steps if step.operation not in ("and", "or")] or final_steps
    attributes = list(dict.fromkeys(map(_get_attribute, steps)))
    verbs = {step.operation.partition(" ")[0] for step in steps}
    template = ""
    if verbs == {"query"}:
        template = _get_query_template(attributes[0], answer)
    elif verbs in ({"verify"}, {"choose"}):
        predicates = [
            _format_predicate(_get_attribute(step), option) for step in steps for option in _list_options(step)
        ]
        conjunction = " and " if final_steps[-1].operation == "and" else " or "
        template = f"{{be}} {{entity}} {_escape_braces(conjunction.join(predicates))}?"
    return AttributeQuery(
        attribute=attributes[0] if len(attributes) == 1 else "attributes",
        template=template,
        allows_crop=not any(attribute in (*_POSITION_ATTRIBUTES, "place", "weather") for attribute in attributes),
        type="beyond-visual" if "health" in attributes[0] else "visual",
    )


def _get_query_template(attribute: str, answer: str | None) -> str:
    if attribute not in _ADJECTIVES_BY_SCALE:
        return _QUERY_TEMPLATES.get(attribute, f"What is the {_escape_braces(attribute)} of {{entity}}?")
    high, low = _ADJECTIVES_BY_SCALE[attribute]
    return f"{{be}} {{entity}} {high} or {low}?" if answer == high else f"How {high} {{be}} {{entity}}?"


def _get_attribute(step: GqaOperation) -> str:
    """Return what a step asks about: "color" for both `query: color` and `verify color: red`."""
    if step.operation == "query":
        return step.argument.strip()
    verb, _, attribute = step.operation.partition(" ")
    if verb in ("filter", "verify", "choose"):
        return attribute or "attributes"
    return step.operation


def _list_options(step: GqaOperation) -> tuple[str, ...]:
    """List the values of a step in alphabetical order, so that their order says nothing about the answer."""
    return tuple(sorted(option.strip() for option in step.argument.split("|")))


def _format_predicate(attribute: str, argument: str) -> str:
    """Format a value, which may be negated as in `not(wood)`, as a phrase that can follow "is"."""
    value = argument.strip()
    if value.startswith("not(") and value.endswith(")"):
        return f"not {_format_predicate(attribute, value[4:-1])}"
    if attribute in _POSITION_ATTRIBUTES:
        return _POSITION_PHRASES.get(value, value)
    if value in ("on", "off"):
        return f"turned {value}"
    return f"made of {value}" if attribute == "material" else value


def _escape_braces(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
