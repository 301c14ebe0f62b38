"""Collect what is known about the objects of a GQA image, from its scene graph or else from its questions' programs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from hopscope.core.box import Box, clip_box, compute_area
from hopscope.core.outlines import Entity, KnownObject
from hopscope.data.scene_graphs import SceneGraph
from hopscope.tasks.gqa_programs import GqaOperation, ObjectReference, find_answer_step, parse_reference

# Nouns of GQA's ontology, by which a program refers to an object without giving its name.
_CATEGORY_NOUNS = {"person", "animal", "vehicle", "aircraft", "watercraft", "furniture", "clothing", "toy"}
_CATEGORY_NOUNS |= {"device", "appliance", "instrument", "utensil", "cooking utensil", "food", "fast food", "fruit"}
_CATEGORY_NOUNS |= {"vegetable", "meat", "dessert", "baked good", "drink", "sauce", "herb", "nut"}
_NOUNS_BY_PRONOUN = {"he": "person", "she": "person", "it": None, "they": None, "this": None, "these": None}


@dataclass
class GqaScene:
    """The known objects of one image.

    Attributes:
        objects: The name and attributes of each object, by id.
        relations: The subject's id, the predicate and the object's id of each relation.
        boxes: The normalized box of each object, by id. Only a scene graph has them.
    """

    objects: dict[str, KnownObject] = field(default_factory=dict)
    relations: set[tuple[str, str, str]] = field(default_factory=set)
    boxes: dict[str, Box] = field(default_factory=dict)

    def build_entity(self, reference: ObjectReference) -> Entity:
        """Describe the object of a program's `reference`. A reference to several objects has no box."""
        object_id = reference.ids[0] if len(reference.ids) == 1 else ""
        noun = _NOUNS_BY_PRONOUN.get(reference.noun or "", reference.noun)
        known = self.objects.get(object_id, KnownObject(noun or ""))
        return Entity(
            noun=noun,
            name=known.name if _is_specific(known.name) else None,
            is_present=reference.is_present,
            box=self.boxes.get(object_id),
            attributes=known.attributes,
            distractors=tuple(other for other_id, other in self.objects.items() if other_id not in reference.ids),
        )

    def list_related_names(self, anchor_ids: Sequence[str], reference: ObjectReference) -> tuple[str, ...]:
        """List the other objects that have the relation of `reference` with one of `anchor_ids`, by name."""
        pairs = [
            (subject_id, object_id) if reference.is_subject else (object_id, subject_id)
            for subject_id, relation, object_id in self.relations
            if relation == reference.relation
        ]
        target_ids = {target_id for target_id, anchor_id in pairs if anchor_id in anchor_ids} - set(reference.ids)
        return tuple(sorted({self.objects[target_id].name for target_id in target_ids & self.objects.keys()}))


def convert_scene_graph(graph: SceneGraph) -> GqaScene:
    """Return the objects, relations and boxes of `graph`. A box outside the image is left out."""
    scene = GqaScene()
    for object_id, scene_object in graph.objects.items():
        scene.objects[object_id] = KnownObject(scene_object.name, tuple(scene_object.attributes))
        scene.relations.update((object_id, relation.name, relation.object) for relation in scene_object.relations)
        box = clip_box(*graph.get_normalized_box(scene_object))
        if compute_area(box):
            scene.boxes[object_id] = box
    return scene


def infer_scene(programs: Iterable[tuple[Sequence[GqaOperation], str | None]]) -> GqaScene:
    """Merge what the programs about one image say about each object id.

    One question's "vehicle (2)" is often another's answer, or another's "bus (2)".

    Args:
        programs: Each question's valid program, with its gold answer.

    Returns:
        The objects that have a name or a category, and the relations through which a program finds an object.
    """
    scene = GqaScene()
    nouns: dict[str, set[str]] = defaultdict(set)
    answers: dict[str, str] = {}
    for program, answer in programs:
        answer_index = find_answer_step(program)
        result_ids: list[tuple[str, ...]] = []  # of the objects that each step returns
        for index, step in enumerate(program):
            input_ids = result_ids[step.dependencies[0]] if step.dependencies else ()
            reference = parse_reference(step)
            result_ids.append(reference.ids if reference and step.operation in ("select", "relate") else input_ids)
            if reference is None or len(reference.ids) != 1:
                continue
            (object_id,) = reference.ids
            if reference.noun and reference.noun not in _NOUNS_BY_PRONOUN:
                nouns[object_id].add(reference.noun)
            if answer and index == answer_index:
                answers[object_id] = answer
            if step.operation == "relate" and answer != "no" and len(input_ids) == 1:
                ends = (object_id, input_ids[0]) if reference.is_subject else (input_ids[0], object_id)
                scene.relations.add((ends[0], reference.relation, ends[1]))
    for object_id in sorted(nouns.keys() | answers.keys()):
        name = answers.get(object_id) or max(sorted(nouns[object_id]), key=lambda noun: (_is_specific(noun), len(noun)))
        scene.objects[object_id] = KnownObject(name)
    return scene


def _is_specific(name: str) -> bool:
    return bool(name) and name not in _CATEGORY_NOUNS
