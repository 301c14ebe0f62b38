"""Propose a scene graph for an image, or amend its annotated one, from boxes and a checker model's answers."""

import dspy

from hopscope.core.box import clip_box, compute_area, is_salient
from hopscope.data.scene_graphs import Relation, SceneGraph, SceneObject
from hopscope.grounding.crops import crop_to_boxes
from hopscope.grounding.protocol import Grounder, get_current_grounder
from hopscope.heuristics.english.categories import get_category, is_amorphous, is_body_part
from hopscope.heuristics.english.name_matching import find_matching_names
from hopscope.heuristics.english.properties import build_property_question, find_property_values
from hopscope.heuristics.english.words import select_copula
from hopscope.heuristics.guides.keywords import KindGuide
from hopscope.heuristics.response_matching import matches_any_answer
from hopscope.heuristics.scene_layout import (
    DetectedObject,
    add_spatial_relations,
    estimate_garment_box,
    extract_object_names,
    find_action_candidates,
    find_support_candidates,
    find_upper_garment,
    is_clearly_visible,
    suppress_duplicates,
)
from hopscope.predict.method import Method
from hopscope.predict.predictor import Predictor
from hopscope.programs.checker import Checker
from hopscope.programs.keywords import build_keyword_classifier
from hopscope.signatures.question_generation import ListThings

_GRAPH_SIZE = 1000  # the graph's coordinates are thousandths of the image
_MAX_OBJECTS = 30
_MAX_PEOPLE = 4
_MAX_COLOR_QUESTIONS = 6
_MIN_GARMENT_OVERLAP = 0.8  # as a fraction of the garment's box
_MIN_CLOSED_SET_SCORE = 0.9  # high, since a closed-set detector is asked for all of its labels in every image
# Plain names for COCO's labels. Its "tv" is as often a computer monitor.
_NAME_BY_LABEL = {"sports ball": "ball", "dining table": "table", "tv": "screen"}


class ProposeSceneGraph(Method):
    """Proposes a scene graph with the objects that the grounder finds, and the clothing of the most prominent people.

    Left, right and "next to" are computed from the boxes. Any other relation needs boxes that allow it, and the
    checker's answer to an open question.

    Args:
        grounder: By default, the grounder of the config.
        checker: Any program that answers questions. By default, a `Checker`.
    """

    def __init__(self, grounder: Grounder | None = None, checker: dspy.Module | None = None) -> None:
        super().__init__()
        self.grounder = grounder
        self.checker = checker or Checker()
        self.list_things = Predictor(ListThings, role="checker")
        self.sort = build_keyword_classifier(KindGuide())

    def forward(self, image: dspy.Image) -> dspy.Prediction:
        """Return a prediction with the `graph` of `image`."""
        objects = self._detect_objects(image)
        people = [detected for detected in objects if get_category(detected.name) == "person"]
        other_objects = [detected for detected in objects if detected not in people]
        for detected in other_objects:
            self._add_support_relation(detected, other_objects, image)

        garments = []
        visible_people = [person for person in people if is_clearly_visible(person, people)]
        for person in visible_people[:_MAX_PEOPLE]:
            crop = crop_to_boxes(image, [person.box]) if len(people) > 1 else image
            person.relations += _find_actions(person, other_objects, crop, self.checker)
            # Clothing distinguishes a few people. It is ambiguous in a crowd, and unnecessary for one person.
            salient_count = sum(is_salient(other.box, person.box) for other in people)
            garment = self._detect_garment(person, crop) if 1 < salient_count <= _MAX_PEOPLE else None
            if garment:
                person.relations.append(("wearing", garment))
                garments.append(garment)
        add_spatial_relations(objects)
        return dspy.Prediction(graph=_build_graph(objects + garments))

    def _detect_objects(self, image: dspy.Image) -> list[DetectedObject]:
        """Return the objects, largest first. An open-vocabulary grounder gets the names that the model mentions."""
        grounder = self.grounder or get_current_grounder()
        labels = getattr(grounder, "labels", [])
        detections = []
        for grounding in grounder.ground(image, labels or self._list_object_names(image)):
            name = _NAME_BY_LABEL.get(grounding.phrase, grounding.phrase)
            scores = grounding.box_scores or [grounding.score] * len(grounding.boxes)
            for box, score in zip(grounding.boxes, scores, strict=True):
                if compute_area(box) and (score >= _MIN_CLOSED_SET_SCORE or not labels):
                    detections.append((score, DetectedObject(name, box)))
        detections.sort(key=lambda detection: -detection[0])
        objects = suppress_duplicates([detected for _, detected in detections])
        return sorted(objects, key=lambda detected: -compute_area(detected.box))[:_MAX_OBJECTS]

    def _list_object_names(self, image: dspy.Image) -> list[str]:
        """List the physical objects of the model's description. A detector would also find a box for "activity"."""
        names = extract_object_names(self.list_things(image=image).sentences)
        return [name for name in names if self.sort(keyword=name).kind == "object"]

    def _add_support_relation(self, target: DetectedObject, objects: list[DetectedObject], image: dspy.Image) -> None:
        candidates = find_support_candidates(target, objects)
        if not candidates:
            return
        answer = self._ask_checker(f"What {select_copula(target.name)} the {target.name} on?", image)
        supports = _filter_named_objects(answer, candidates)
        if supports:
            target.relations.append(("on", supports[-1]))  # the smallest

    def _detect_garment(self, person: DetectedObject, crop: dspy.Image) -> DetectedObject | None:
        """Return the upper-body garment, named "top" since people disagree on shirt, sweater and jacket."""
        for question in (f"What is the {person.name} wearing?", f"What is the {person.name} wearing on top?"):
            name = find_upper_garment(self._ask_checker(question, crop))
            if name:
                answer = self._ask_checker(build_property_question(f"the {person.name}'s {name}", "color"), crop)
                return DetectedObject("top", estimate_garment_box(person.box), find_property_values(answer, "color"))
        return None

    def _ask_checker(self, question: str, image: dspy.Image) -> str:
        return self.checker(image=image, question=question).answer


class AmendSceneGraph(Method):
    """Asks the checker for what annotators most often omit: the colors of objects, and what people hold or wear.

    Args:
        checker: Any program that answers questions.
    """

    def __init__(self, checker: dspy.Module) -> None:
        super().__init__()
        self.checker = checker

    def forward(self, image: dspy.Image, graph: SceneGraph) -> dspy.Prediction:
        """Return a prediction with the new `colors` by object id, and `relations` as subject id, name and object id."""
        id_by_object = {
            DetectedObject(scene_object.name, clip_box(*graph.get_normalized_box(scene_object))): object_id
            for object_id, scene_object in graph.objects.items()
        }
        objects = [
            detected for detected in id_by_object if compute_area(detected.box) and not is_amorphous(detected.name)
        ]
        objects.sort(key=lambda detected: -compute_area(detected.box))
        visible_objects = [detected for detected in objects if is_clearly_visible(detected, objects)]
        people = [detected for detected in visible_objects if get_category(detected.name) == "person"]

        relations = []
        detached_objects = [detected for detected in objects if _is_detached(detected.name)]
        for person in people[:_MAX_PEOPLE]:
            crop = crop_to_boxes(image, [person.box])
            actions = _find_actions(person, detached_objects, crop, self.checker)
            for garment in _find_garment_candidates(person, objects):
                answer = self.checker(image=crop, question=f"Is the {person.name} wearing the {garment.name}?").answer
                if matches_any_answer(answer, ["yes"]):
                    actions.append(("wearing", garment))
            relations += [(id_by_object[person], action, id_by_object[target]) for action, target in actions]

        colors = {}
        uncolored_objects = [
            detected
            for detected in visible_objects
            if detected not in people
            and not find_property_values(" ".join(graph.objects[id_by_object[detected]].attributes), "color")
        ]
        for detected in uncolored_objects[:_MAX_COLOR_QUESTIONS]:
            question = build_property_question(f"the {detected.name}", "color")
            answer = self.checker(image=crop_to_boxes(image, [detected.box]), question=question).answer
            colors[id_by_object[detected]] = find_property_values(answer, "color")
        return dspy.Prediction(colors=colors, relations=relations)


def _is_detached(name: str) -> bool:
    return get_category(name) not in ("person", "clothing") and not is_body_part(name)


def _find_garment_candidates(person: DetectedObject, objects: list[DetectedObject]) -> list[DetectedObject]:
    """Return the garments that lie inside the box of `person`, and of nobody else."""
    people = [detected for detected in objects if get_category(detected.name) == "person"]
    return [
        garment
        for garment in objects
        if get_category(garment.name) == "clothing"
        and [other for other in people if garment.compute_overlap(other) > _MIN_GARMENT_OVERLAP] == [person]
    ]


def _find_actions(
    person: DetectedObject, objects: list[DetectedObject], crop: dspy.Image, checker: dspy.Module
) -> list[tuple[str, DetectedObject]]:
    """Require both an open answer and a confirmation, since a small model gives either one for any action."""
    actions = []
    for action, candidates in find_action_candidates(person, objects).items():
        if not candidates:
            continue
        answer = checker(image=crop, question=f"What is the {person.name} {action}?").answer
        named_objects = _filter_named_objects(answer, candidates)
        if len(named_objects) != 1:
            continue
        confirmation = checker(image=crop, question=f"Is the {person.name} {action} the {named_objects[0].name}?")
        if matches_any_answer(confirmation.answer, ["yes"]):
            actions.append((action, named_objects[0]))
    return actions


def _filter_named_objects(answer: str, objects: list[DetectedObject]) -> list[DetectedObject]:
    return [detected for detected in objects if find_matching_names(answer, [detected.name])]


def _build_graph(objects: list[DetectedObject]) -> SceneGraph:
    scene_objects = {}
    for index, detected in enumerate(objects):
        scene_object = SceneObject.from_normalized_box(detected.name, detected.box, _GRAPH_SIZE, _GRAPH_SIZE)
        scene_object.attributes = detected.colors
        scene_object.relations = [Relation(name, str(objects.index(other))) for name, other in detected.relations]
        scene_objects[str(index)] = scene_object
    return SceneGraph(width=_GRAPH_SIZE, height=_GRAPH_SIZE, objects=scene_objects)
