"""Index the incomplete scene graph of a photograph, in which any relation that the boxes allow may be true.

Nothing can be proved on such a graph. A mention is excluded only if the graph or its boxes show that it is wrong or
ambiguous. Any other defect raises its cost, so that the search takes the best chain that the graph has.
"""

import math
from collections.abc import Iterator
from functools import cache

from hopscope.core.box import compute_area, compute_gaps, compute_iou, is_salient
from hopscope.core.chains import NAME
from hopscope.data.scene_graphs import SceneGraph
from hopscope.generation.relations import (
    PLAIN_TEXT_PATTERN,
    DirectedRelation,
    RelationKind,
    is_allowed_by_boxes,
    is_confirmed_by_boxes,
)
from hopscope.generation.scene_index import Mention, NounPhrase, SceneIndex
from hopscope.heuristics.english.categories import SCENERY_CATEGORIES, get_category, is_amorphous, is_body_part
from hopscope.heuristics.english.name_matching import is_kind_of
from hopscope.heuristics.english.properties import (
    PROPERTY_BY_VALUE,
    VAGUE_NAMES,
    get_confusable_values,
    get_kind,
    normalize_attribute,
)
from hopscope.heuristics.english.words import is_plural
from hopscope.tasks.stemming import StemSet, stem_word

ANY_OBJECT = NounPhrase("object")
_MIN_USABLE_AREA = 0.001  # as a fraction of the image
_MIN_PROMINENT_AREA = 0.01
_LARGE_AREA = 0.04
_DUPLICATE_OVERLAP = 0.6  # two boxes that overlap by more than this may annotate the same object
_REFERRING_CATEGORIES = ("person", "animal", "vehicle")  # "the animal that is eating the bone"
_CONSPICUOUS_CATEGORIES = ("animal", "vehicle")  # annotators seldom omit one
_NATURAL_CATEGORIES = ("plant", "food", "fruit", "vegetable")
_INDISTINCT_COLORS = ("gray", "silver", "brown", "tan", "beige", "khaki", "gold", "teal", "maroon")
_NUMEROUS_NAMES = StemSet("window door roof pole post wheel leaf branch rock letter word spot paper")
_PATTERNS = frozenset(("striped", "plaid", "checkered", "dotted", "spotted", "floral", "patterned", "colorful"))
_MIN_CROWD_SIZE = 4  # a graph that lists this many objects of one category usually omits further ones
_MINOR_COST = 1.0
_MEDIUM_COST = 1.5
_MAJOR_COST = 3.0


class PhotographIndex(SceneIndex):
    """Queries on an incomplete scene graph. They match names through synonyms and categories."""

    def __init__(self, graph: SceneGraph) -> None:
        super().__init__(graph)
        self._categories = [get_category(name) for name in self.names]
        self._find_confusable = cache(self._compute_confusable)
        self._node_costs = {node: self._compute_node_cost(node) for node in self.nodes if self._is_usable(node)}

    def iter_direct_mentions(self, query: str) -> Iterator[Mention]:
        for node, cost in self._node_costs.items():
            for phrase in self.list_phrases(node):
                if self.is_unique(node, phrase):
                    # Everyone wears a shirt, so only its color identifies one.
                    is_common = self._is_part(node) and not phrase.attributes
                    yield Mention(node, phrase, None, cost + _MAJOR_COST * is_common + len(phrase.attributes) / 2)

    def iter_linked_mentions(self, anchor: int, query: str, is_head: bool) -> Iterator[Mention]:
        for relation, neighbors in self.links[anchor].items():
            for node in sorted(neighbors & self._node_costs.keys()):
                link_cost = self._compute_link_cost(node, relation, anchor)
                if link_cost is None:
                    continue
                if is_head:
                    phrases = self._iter_head_phrases(node, relation, query)
                else:
                    phrases = self._iter_link_phrases(node, relation)
                for phrase, phrase_cost in phrases:
                    if self._is_identified(node, phrase, relation, anchor, query if is_head else None):
                        yield Mention(node, phrase, relation, self._node_costs[node] + link_cost + phrase_cost)
                        break

    def is_unique(self, node: int, phrase: NounPhrase) -> bool:
        return not self._find_confusable(node, phrase)

    def is_repeated(self, node: int, other: int) -> bool:
        return is_kind_of(self.names[node], self.names[other]) or self._is_same_object(node, other)

    def find_other_answers(self, head: int, distractors: frozenset[int], query: str) -> set[str]:
        answer = self.values[head][query]
        visible_nodes = distractors & self._node_costs.keys()
        other_nodes = frozenset(node for node in visible_nodes if not self._is_same_object(head, node))
        answers = super().find_other_answers(head, other_nodes, query)
        if query == NAME:
            return {name for name in answers if not _is_compatible_name(name, answer)}
        return answers - get_confusable_values(answer)

    def select_step_query(self, mention: Mention, anchor: int) -> tuple[str, NounPhrase] | None:
        assert mention.relation is not None
        for query in (NAME, "color"):
            for phrase, cost in self._iter_head_phrases(mention.node, mention.relation, query):
                if cost < _MAJOR_COST and self._is_identified(mention.node, phrase, mention.relation, anchor, query):
                    return query, phrase
        return None

    def _read_values(self, node: int) -> dict[str, str]:
        """Return the name of `node`, and its color and material if it has only one. A person has neither."""
        values = {NAME: self.names[node]}
        is_patterned = not _PATTERNS.isdisjoint(self.objects[node].attributes)
        for property_name in ("color", "material"):
            property_values = self._get_property_values(node, property_name)
            if len(property_values) == 1 and get_category(self.names[node]) != "person" and not is_patterned:
                (values[property_name],) = property_values
        return values

    def _get_property_values(self, node: int, property_name: str) -> set[str]:
        values = map(normalize_attribute, self.objects[node].attributes)
        return {value for value in values if PROPERTY_BY_VALUE.get(value) == property_name}

    def _list_phrases(self, node: int) -> list[NounPhrase]:
        name = self.names[node]
        color = self.values[node].get("color")
        return [NounPhrase(name), *([NounPhrase(name, (("color", color),))] if color and color not in name else [])]

    def _find_direct_phrase(self, node: int) -> NounPhrase:
        """Find the phrase by which later steps name `node`. If no attribute identifies it, its position does."""
        direct_phrase = super()._find_direct_phrase(node)
        if direct_phrase:
            return direct_phrase
        name = self.names[node]
        ranked_nodes = sorted(
            [node, *self._find_confusable(node, NounPhrase(name))],
            key=lambda other: self.boxes[other][0] + self.boxes[other][2],
        )
        if node in (ranked_nodes[0], ranked_nodes[-1]):
            return NounPhrase(f"{'leftmost' if node == ranked_nodes[0] else 'rightmost'} {name}")
        rank = ranked_nodes.index(node) + 1
        ordinal = {2: "second", 3: "third"}.get(rank, f"{rank}th")
        return NounPhrase(f"{ordinal} {name} from the left")

    def _has_noun(self, node: int, noun: str) -> bool:
        return noun == ANY_OBJECT.noun or is_kind_of(self.names[node], noun)

    def _iter_link_phrases(self, node: int, relation: DirectedRelation) -> Iterator[tuple[NounPhrase, float]]:
        """Yield an intermediate object's phrases, best first. Its category makes the link needed if others share it."""
        category = self._categories[node]
        cost = _MEDIUM_COST * relation.needs_relative_clause
        if relation.needs_relative_clause and relation.predicate.endswith(" of"):  # "that the cup is on the edge of"
            cost += _MAJOR_COST
        if category in _REFERRING_CATEGORIES and relation.is_physical and not is_plural(self.names[node]):
            phrase = NounPhrase(category)
            if not self.is_unique(node, phrase):
                yield phrase, cost
        for phrase in self.list_phrases(node):
            yield phrase, cost + len(phrase.attributes)

    def _iter_head_phrases(
        self, node: int, relation: DirectedRelation, query: str
    ) -> Iterator[tuple[NounPhrase, float]]:
        """Yield the phrases with which a question can ask `query` about `node`, best first, and their costs."""
        name = self.names[node]
        if query not in self.values[node]:
            return
        if query != NAME:
            yield NounPhrase(name), self._compute_attribute_cost(node, query)
            return
        kind = get_kind(name)
        is_role = kind == "person" and not _has_age_or_gender(name)  # "Who is ...?" implies "person"
        if is_role or stem_word(name) in VAGUE_NAMES or relation.predicate in ("of", "with"):
            return
        if relation.predicate == "wearing" and not relation.outward:  # everyone wears several garments
            return
        is_location = is_amorphous(name) or (
            kind is None and relation.predicate.endswith("in") and not relation.outward
        )
        cost = _MAJOR_COST * (is_location or self._is_part(node))  # a location has many names
        if kind and kind not in name and (kind != "clothing" or relation.is_physical):
            is_clear = kind in _CONSPICUOUS_CATEGORIES or (kind != "person" and _is_exclusive(relation))
            yield NounPhrase(kind), cost if is_clear else cost + _MEDIUM_COST
        if kind != "person":
            ambiguity = (not _is_exclusive(relation)) + (not relation.is_physical)
            yield ANY_OBJECT, cost + _MAJOR_COST * ambiguity

    def _is_identified(
        self, node: int, phrase: NounPhrase, relation: DirectedRelation, anchor: int, query: str | None
    ) -> bool:
        """Check that no other match of `phrase` has `relation` to `anchor`, unless it answers `query` alike."""
        others = {other for other in self._find_confusable(node, phrase) if not self._is_same_object(other, anchor)}
        if query and phrase != ANY_OBJECT:
            others = {other for other in others if self.values[other].get(query) != self.values[node][query]}
        for stated_relation, neighbors in self.links[anchor].items():
            if _is_implied_by(relation, stated_relation) and not others.isdisjoint(neighbors):
                return False
        if _is_exclusive(relation):
            return True
        if phrase == ANY_OBJECT and relation.is_physical:
            others = {other for other in others if self._may_rest_on(other, anchor)}
        pairs = ((other, anchor) if relation.outward else (anchor, other) for other in others)
        return not any(is_allowed_by_boxes(relation.predicate, self.boxes[a], self.boxes[b]) for a, b in pairs)

    def _may_rest_on(self, node: int, anchor: int) -> bool:
        """Check that `node` is no larger than `anchor`, and that the graph puts it on or in no third object."""
        supports = {
            other
            for relation, neighbors in self.links[node].items()
            if relation.is_physical and not relation.outward
            for other in neighbors
        }
        is_larger = compute_area(self.boxes[node]) > compute_area(self.boxes[anchor])
        return not is_larger and (not supports or anchor in supports)

    def _compute_confusable(self, node: int, phrase: NounPhrase) -> frozenset[int]:
        """Find the other objects that a reader may take `phrase` to mean: a "person" may be a man, and a cup red."""

        def may_match(other: int) -> bool:
            if phrase != ANY_OBJECT and not _is_compatible_name(self.names[other], phrase.noun):
                return False
            for property_name, value in phrase.attributes:
                values = self._get_property_values(other, property_name)
                if values and values.isdisjoint(get_confusable_values(value)):
                    return False
            return not self._is_small(other) or is_salient(self.boxes[other], self.boxes[node])

        return frozenset(other for other in self.nodes if may_match(other) and not self._is_same_object(node, other))

    def _compute_link_cost(self, node: int, relation: DirectedRelation, anchor: int) -> float | None:
        """Return the cost of identifying `node` by `relation` to `anchor`, or None if no question should."""
        predicate, kind = relation.predicate, relation.kind
        subject, target = (node, anchor) if relation.outward else (anchor, node)
        if kind is None or (predicate in ("of", "with") and not relation.outward):
            return None
        is_subject_larger = compute_area(self.boxes[subject]) > compute_area(self.boxes[target])
        if predicate == "of" and is_subject_larger:  # "a bowl of soup" names no second object
            return None
        if kind is RelationKind.CONTACT and not relation.outward and self._is_part(node):  # "the shirt that he is in"
            return None
        cost = kind.value + _MINOR_COST * relation.needs_relative_clause
        if not is_confirmed_by_boxes(predicate, self.boxes[subject], self.boxes[target]):
            if kind is RelationKind.HORIZONTAL:
                return None
            cost += _MAJOR_COST
        if kind in (RelationKind.HORIZONTAL, RelationKind.PROXIMITY):
            if any(is_body_part(self.names[end]) for end in (node, anchor)):
                return None
            horizontal_gap, vertical_gap = compute_gaps(self.boxes[node], self.boxes[anchor])
            cost += _MINOR_COST * (kind is RelationKind.HORIZONTAL and (horizontal_gap < 0 or vertical_gap > 0))
            cost += _MAJOR_COST * sum(self._is_part(end) or is_amorphous(self.names[end]) for end in (node, anchor))
            cost += _MEDIUM_COST * self._is_part(
                node
            )  # in "the man in the hat beside the car", which one is beside it?
        return cost

    def _compute_attribute_cost(self, node: int, query: str) -> float:
        """Penalize a question on an attribute that is predictable, as for grass, or that people name differently."""
        category = self._categories[node]
        if query != "color" or category in _NATURAL_CATEGORIES or is_amorphous(self.names[node]):
            return _MAJOR_COST
        is_uniform = category in ("clothing", "vehicle")
        is_indistinct = self.values[node][query] in _INDISTINCT_COLORS
        return _MEDIUM_COST * ((not is_uniform) + is_indistinct + self._is_small(node))

    def _compute_node_cost(self, node: int) -> float:
        """Penalize an object that is hard to see or name, or of which an image has more than its graph lists."""
        name = self.names[node]
        category = self._categories[node]
        area = compute_area(self.boxes[node]) or _LARGE_AREA
        cost = _MEDIUM_COST * max(0, math.log10(_LARGE_AREA / area))
        cost += _MINOR_COST * ((category is None) / 2 + is_plural(name) + is_body_part(name))
        is_numerous = category in SCENERY_CATEGORIES or stem_word(name) in _NUMEROUS_NAMES
        is_in_crowd = category is not None and self._categories.count(category) >= _MIN_CROWD_SIZE
        cost += _MEDIUM_COST * (is_numerous or is_amorphous(name) or (is_in_crowd and category != "clothing"))
        return cost + _MAJOR_COST * (stem_word(name) in VAGUE_NAMES and name != "person")

    def _is_usable(self, node: int) -> bool:
        is_tiny = 0 < compute_area(self.boxes[node]) < _MIN_USABLE_AREA
        return not is_tiny and PLAIN_TEXT_PATTERN.fullmatch(self.names[node]) is not None

    def _is_small(self, node: int) -> bool:
        return 0 < compute_area(self.boxes[node]) < _MIN_PROMINENT_AREA

    def _is_part(self, node: int) -> bool:
        return self._categories[node] == "clothing" or is_body_part(self.names[node])

    def _is_same_object(self, node: int, other: int) -> bool:
        """Check whether two nodes may be annotations of one object, such as "man" and "player"."""
        if node == other:
            return True
        has_same_box = compute_iou(self.boxes[node], self.boxes[other]) > _DUPLICATE_OVERLAP
        return has_same_box and _is_compatible_name(self.names[node], self.names[other])


def _is_implied_by(relation: DirectedRelation, stated: DirectedRelation) -> bool:
    """Check whether `stated` implies `relation`, as "sitting on" and "on top of" imply "on"."""
    is_same_predicate = relation.predicate == stated.predicate or relation.predicate in stated.predicate.split()
    return is_same_predicate and relation.outward == stated.outward


def _is_exclusive(relation: DirectedRelation) -> bool:
    """Check whether few objects can have `relation` to an anchor, whatever else overlaps it.

    A kite has one holder and a cup has one support, whereas a table supports many objects.
    """
    if relation.outward:
        return relation.kind is RelationKind.ACTION and " " not in relation.predicate
    return relation.is_physical


def _is_compatible_name(name: str, noun: str) -> bool:
    """Check whether `noun` may describe an object annotated as `name`: a player may be a man, but a woman may not."""
    if is_kind_of(name, noun) or is_kind_of(noun, name):
        return True
    is_person_pair = get_category(name) == get_category(noun) == "person"
    return is_person_pair and not (_has_age_or_gender(name) and _has_age_or_gender(noun))


def _has_age_or_gender(name: str) -> bool:
    return any(is_kind_of(name, noun) for noun in ("man", "woman", "child"))
