"""The outline of a question: the objects and relations that its steps are written from."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from hopscope.core.box import Box
from hopscope.core.paths import StepType


class KnownObject(NamedTuple):
    """An annotated object of the image."""

    name: str
    attributes: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Entity:
    """An object that a question refers to.

    Attributes:
        noun: The question's noun for it, which may be a category such as "vehicle". None if it has none.
        name: Its specific name, or None if that is unknown.
        modifiers: What the question says about it, each as a phrase that can follow "is": "red", "on the left".
        is_present: False if the annotations say that the image has no such object.
        box: Its box in the scene graph.
        attributes: Its attributes in the scene graph.
        distractors: The other annotated objects of the image.
    """

    noun: str | None
    name: str | None = None
    modifiers: tuple[str, ...] = ()
    is_present: bool = True
    box: Box | None = None
    attributes: tuple[str, ...] = ()
    distractors: tuple[KnownObject, ...] = ()


@dataclass(frozen=True, slots=True)
class Hop:
    """A relation that leads from a known object to `target`.

    Attributes:
        relation: The predicate, such as "on" or "holding".
        target: The object that the hop finds.
        is_subject: Whether `target` is the subject of `relation`, rather than its object.
        other_names: The names of other objects to which the same relation leads.
        type: Whether the image alone shows the relation.
    """

    relation: str
    target: Entity
    is_subject: bool
    other_names: tuple[str, ...] = ()
    type: StepType = "visual"


@dataclass(frozen=True, slots=True)
class RelationQuery:
    """A last step that follows a relation.

    Attributes:
        hop: The relation and its target.
        form: Whether it asks for the target's `name`, whether such a target `exists`, or whether the relation `holds`
            for one particular target.
        options: The names or relations among which the question chooses.
    """

    hop: Hop
    form: Literal["name", "exists", "holds"]
    options: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class AttributeQuery:
    """A last step that asks about the object that the hops found.

    Attributes:
        attribute: What it asks about, such as "color".
        template: The question, with the fields `{entity}` and `{be}` for the object and its copula.
        allows_crop: False if a crop could change the answer, as for a position in the image.
        type: Whether the image alone shows the answer.
    """

    attribute: str
    template: str
    allows_crop: bool = True
    type: StepType = "visual"


@dataclass(frozen=True, slots=True)
class Outline:
    """A question as a walk from the objects that it names to what it asks.

    Attributes:
        anchors: The objects that the question names directly. The hops start from the first.
        hops: The hops before the last step.
        query: The last step.
        has_scene_graph: Whether names and boxes come from a scene graph.
    """

    anchors: tuple[Entity, ...]
    hops: tuple[Hop, ...]
    query: RelationQuery | AttributeQuery
    has_scene_graph: bool = False
