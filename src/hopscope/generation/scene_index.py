"""Index a scene graph for the chain search: how a question may refer to each object, and what it may ask about it."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import combinations
from typing import NamedTuple

from hopscope.core.box import clip_box
from hopscope.core.chains import LABEL, NAME
from hopscope.data.scene_graphs import SceneGraph
from hopscope.generation.relations import DirectedRelation, RelationKind

_ADJECTIVE_ORDER = ("size", "color", "material")
_MAX_ATTRIBUTES = 3
_POSITION_COST = 0.75
_ATTRIBUTE_COST = 0.25


class NounPhrase(NamedTuple):
    """A `noun`, which is an object's name or category, with `attributes` as pairs of property and value."""

    noun: str
    attributes: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        adjectives = [value for name, value in self.attributes if name != LABEL]
        labels = [f"labeled {value}" for name, value in self.attributes if name == LABEL]
        return " ".join([*adjectives, self.noun, *labels])

    def mentions(self, value: str) -> bool:
        """Check whether `value` is the noun or one of the attribute values."""
        return value == self.noun or any(value == own_value for _, own_value in self.attributes)


class Mention(NamedTuple):
    """One object of a chain, as the question refers to it.

    Attributes:
        node: The object's index in the graph.
        phrase: Its noun phrase.
        relation: Its link to the next object, or None for the last one, which the phrase alone identifies.
        cost: The search cost, which is higher for a mention that makes a worse question.
    """

    node: int
    phrase: NounPhrase
    relation: DirectedRelation | None
    cost: float


class SceneIndex:
    """Queries on a complete scene graph. Methods identify an object, or *node*, by its index in the graph.

    Args:
        graph: The scene graph.

    Attributes:
        queries: What a question may ask about a head: `NAME` or a property.
        links: For each node, its neighbors by relation. A relation's direction is that seen from the neighbor.
        values: For each node, its answer to each query that applies to it.
    """

    def __init__(self, graph: SceneGraph) -> None:
        self.is_complete = graph.complete
        self.object_ids = list(graph.objects)
        self.objects = list(graph.objects.values())
        self.nodes = range(len(self.objects))
        self.names = [scene_object.name for scene_object in self.objects]
        self.boxes = [clip_box(*graph.get_normalized_box(scene_object)) for scene_object in self.objects]
        self.links = _build_links(graph)
        self.values = [self._read_values(node) for node in self.nodes]
        self.queries = sorted({query for values in self.values for query in values})
        # These caches belong to the instance, so that they are freed with it.
        self.list_phrases = cache(self._list_phrases)
        self.find_matches = cache(self._find_matches)
        self.find_linked = cache(self._find_linked)
        self.find_direct_phrase = cache(self._find_direct_phrase)

    def iter_direct_mentions(self, query: str) -> Iterator[Mention]:
        """Yield each object that can end the chain of a question on `query`, with the phrase that identifies it."""
        for node in self.nodes:
            phrases = self._iter_phrases(node, query, is_head=False)
            phrase = next((phrase for phrase in phrases if self.is_unique(node, phrase)), None)
            if phrase:
                yield Mention(node, phrase, None, 0)

    def iter_linked_mentions(self, anchor: int, query: str, is_head: bool) -> Iterator[Mention]:
        """Yield each object that its link to `anchor` identifies, with the shortest phrase that suffices.

        Args:
            anchor: The next object of the chain.
            query: What the question asks.
            is_head: Whether the question asks about the yielded object. Otherwise a step must be able to name it.
        """
        for relation, neighbors in self.links[anchor].items():
            if not relation.outward:
                continue
            # Positions have more names than other relations, and would otherwise fill most chains.
            link_cost = _POSITION_COST * (relation.kind in (RelationKind.HORIZONTAL, RelationKind.VERTICAL))
            for node in sorted(neighbors):
                if not (query in self.values[node] if is_head else self.find_direct_phrase(node)):
                    continue
                for phrase in self._iter_phrases(node, query, is_head):
                    if len(self.find_matches(phrase) & neighbors) == 1:
                        yield Mention(node, phrase, relation, link_cost + _ATTRIBUTE_COST * len(phrase.attributes))
                        break

    def is_unique(self, node: int, phrase: NounPhrase) -> bool:
        """Check that `phrase`, which is true of `node`, matches no other object."""
        return len(self.find_matches(phrase)) == 1

    def is_repeated(self, node: int, other: int) -> bool:
        """Check whether a chain through both nodes would mention one object twice."""
        return node == other

    def find_other_answers(self, head: int, distractors: frozenset[int], query: str) -> set[str]:
        """Return the answers to `query` that `distractors` give and `head` does not."""
        answers = {self.values[node][query] for node in distractors if query in self.values[node]}
        return answers - {self.values[head][query]}

    def select_step_query(self, mention: Mention, anchor: int) -> tuple[str, NounPhrase] | None:
        """Select a single-hop question on an intermediate object, whose answer the next step then uses.

        Args:
            mention: The object.
            anchor: The next object of the chain.

        Returns:
            The query and the phrase to ask it with, or None if nothing about the object can be asked.
        """
        direct_phrase = self.find_direct_phrase(mention.node)
        for query, value in self.values[mention.node].items():
            if direct_phrase and direct_phrase.mentions(value) and not mention.phrase.mentions(value):
                return query, mention.phrase
        return None

    def _read_values(self, node: int) -> dict[str, str]:
        scene_object = self.objects[node]
        is_name_given = scene_object.name in (scene_object.category, *scene_object.properties.values())
        return scene_object.properties | ({} if is_name_given else {NAME: scene_object.name})

    def _iter_phrases(self, node: int, query: str, is_head: bool) -> Iterator[NounPhrase]:
        """Yield the phrases without a value of `query`, since mentioning one makes the other values likelier answers.

        Only the head's name is hidden, because objects without properties have no other description.
        """
        value = self.values[node].get(query) if is_head or query != NAME else None
        return (phrase for phrase in self.list_phrases(node) if value is None or not phrase.mentions(value))

    def _list_phrases(self, node: int) -> list[NounPhrase]:
        """List the phrases that are true of `node`, shortest first."""
        name = self.names[node]
        attributes = [attribute for attribute in self.values[node].items() if attribute[1] != name]
        attributes.sort(key=lambda attribute: (*_ADJECTIVE_ORDER, attribute[0]).index(attribute[0]))
        return [
            NounPhrase(noun, subset)
            for size in range(_MAX_ATTRIBUTES + 1)
            for noun in dict.fromkeys((self.objects[node].category, name))
            for subset in combinations(attributes, size)
        ]

    def _find_matches(self, phrase: NounPhrase) -> frozenset[int]:
        """Find the nodes of which the graph states that `phrase` is true."""
        if phrase.attributes:
            name, value = phrase.attributes[-1]
            candidates = self.find_matches(NounPhrase(phrase.noun, phrase.attributes[:-1]))
            return frozenset(node for node in candidates if self.values[node].get(name) == value)
        return frozenset(node for node in self.nodes if self._has_noun(node, phrase.noun))

    def _find_linked(self, relation: DirectedRelation, anchors: frozenset[int]) -> frozenset[int]:
        """Find the nodes for which the graph states `relation` to any of `anchors`."""
        return frozenset(node for anchor in anchors for node in self.links[anchor].get(relation, ()))

    def _has_noun(self, node: int, noun: str) -> bool:
        return noun in (self.names[node], self.objects[node].category)

    def _find_direct_phrase(self, node: int) -> NounPhrase | None:
        """Find the shortest phrase that identifies `node` without a link."""
        return next((phrase for phrase in self.list_phrases(node) if self.is_unique(node, phrase)), None)


def _build_links(graph: SceneGraph) -> list[dict[DirectedRelation, set[int]]]:
    node_by_id = {object_id: node for node, object_id in enumerate(graph.objects)}
    links: list[dict[DirectedRelation, set[int]]] = [defaultdict(set) for _ in graph.objects]
    for subject_node, scene_object in enumerate(graph.objects.values()):
        for relation in scene_object.relations:
            object_node = node_by_id[relation.object]
            links[object_node][DirectedRelation(relation.name, outward=True)].add(subject_node)
            links[subject_node][DirectedRelation(relation.name, outward=False)].add(object_node)
    return links
