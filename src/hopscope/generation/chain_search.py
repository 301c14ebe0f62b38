"""Search a scene graph for chains in which each phrase identifies one object. The search runs from the last object."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from hopscope.generation.relations import RelationKind
from hopscope.generation.scene_index import Mention, NounPhrase, SceneIndex
from hopscope.heuristics.english.words import contains_phrase

# On a complete graph all chains are valid, so the search only samples them. Otherwise it looks for the best one.
_SAMPLING_BEAM_WIDTH = 12
_SAMPLING_NOISE = 2.0
_RANKING_BEAM_WIDTH = 96
_RANKING_NOISE = 0.3
_BEAM_SHARE_PER_OBJECT = 1 / 6
_SHORTCUT_FREE_BONUS = 4.0
_NESTED_CLAUSE_COST = 1.5  # for each link inside a clause that ends in its verb or preposition
_REPEATED_RELATION_KIND_COST = 1.0


class _Path(NamedTuple):
    """The end of a chain. `matches` are the objects that its first mention would match without its last link."""

    cost: float
    mentions: tuple[Mention, ...]
    matches: frozenset[int]

    @property
    def rank(self) -> float:
        return self.cost - _SHORTCUT_FREE_BONUS * (len(self.matches) > 1)


class Candidate(NamedTuple):
    """A question that a graph allows.

    Attributes:
        cost: The search cost. Better questions cost less.
        mentions: The objects of its chain, head first.
        query: What it asks about the head: `NAME` or a property.
        answer: Its answer.
        other_answers: The further answers that it would have without its last hop. If any, it is shortcut-free.
    """

    cost: float
    mentions: tuple[Mention, ...]
    query: str
    answer: str
    other_answers: set[str]


class ChainSearch:
    """A beam search for the questions on one query in one graph.

    Args:
        index: The graph.
        query: What the questions ask about their head.
        shortcut_free: Whether every hop must be required. Otherwise such chains are only preferred.
        rng: The source of the noise in the costs.
    """

    def __init__(self, index: SceneIndex, query: str, shortcut_free: bool, rng: random.Random) -> None:
        self._index = index
        self._query = query
        self._shortcut_free = shortcut_free
        self._rng = rng
        self._beam_width = _SAMPLING_BEAM_WIDTH if index.is_complete else _RANKING_BEAM_WIDTH
        self._noise = _SAMPLING_NOISE if index.is_complete else _RANKING_NOISE
        self._list_partial_results = cache(self._compute_partial_results)

    def find_candidates(self, hop_count: int) -> list[Candidate]:
        """Find questions of `hop_count` hops. The search is bounded, so the graph may allow others."""
        index = self._index

        @cache
        def list_mentions(anchor: int, is_head: bool) -> list[Mention]:
            return self._add_noise(index.iter_linked_mentions(anchor, self._query, is_head))

        direct_mentions = self._add_noise(index.iter_direct_mentions(self._query))
        paths = [_Path(mention.cost, (mention,), frozenset()) for mention in direct_mentions]
        for hop in range(1, hop_count + 1):
            extensions = (
                self._extend_path(path, mention)
                for path in self._prune_paths(paths)
                for mention in list_mentions(path.mentions[0].node, hop == hop_count)
            )
            paths = [path for path in extensions if path]
        return list(self._iter_candidates(filter(self._is_allowed, paths)))

    def _add_noise(self, mentions: Iterable[Mention]) -> list[Mention]:
        return [mention._replace(cost=mention.cost + self._noise * self._rng.random()) for mention in mentions]

    def _prune_paths(self, paths: list[_Path]) -> list[_Path]:
        """Keep the best paths, with a limit for each first object, since that object may lead nowhere."""
        counts: Counter[int] = Counter()
        kept = []
        for path in sorted(paths, key=lambda path: path.rank):
            node = path.mentions[0].node
            if counts[node] < self._beam_width * _BEAM_SHARE_PER_OBJECT and self._is_allowed(path):
                counts[node] += 1
                kept.append(path)
                if len(kept) == self._beam_width:
                    break
        return kept

    def _is_allowed(self, path: _Path) -> bool:
        return not (self._shortcut_free and self._has_skippable_hops(path.mentions))

    def _has_skippable_hops(self, mentions: tuple[Mention, ...]) -> bool:
        """Check whether a subset of the links leads to the same first object, as when left and right cancel out."""
        first = mentions[0]
        if first.relation is None:
            return False
        full_result = frozenset([mentions[1].node])
        matches = self._index.find_matches(first.phrase)
        for linked, described in self._list_partial_results(mentions[1:]):
            results = [described, linked & matches]
            if described != full_result:
                results.append(self._index.find_linked(first.relation, described) & matches)
            if {first.node} in results:
                return True
        return False

    def _compute_partial_results(self, mentions: tuple[Mention, ...]) -> set[tuple[frozenset[int], frozenset[int]]]:
        """Follow each subset of the links. Return the objects that it reaches, and those that also fit its phrase."""
        first = mentions[0]
        if first.relation is None:
            return {(frozenset([first.node]), frozenset([first.node]))}
        results = self._list_partial_results(mentions[1:])
        matches = self._index.find_matches(first.phrase)
        linked_sets = {self._index.find_linked(first.relation, described) for _, described in results}
        return results | {(linked, linked & matches) for linked in linked_sets}

    def _extend_path(self, path: _Path, mention: Mention) -> _Path | None:
        """Put `mention` in front of `path`, or return None if the chain would be invalid."""
        index = self._index
        relation = mention.relation
        assert relation is not None
        if any(index.is_repeated(mention.node, later.node) for later in path.mentions):
            return None
        matches = index.find_matches(mention.phrase)
        if len(path.mentions) > 1:
            matches &= index.find_linked(relation, path.matches)
        if len(matches) == 1 and self._shortcut_free:
            return None

        cost = path.cost + mention.cost
        if not index.is_complete:
            later_relations = [later.relation for later in path.mentions if later.relation]
            if relation.kind is RelationKind.ACTION and later_relations[:1] == [relation.reverse()]:
                return None  # two people who wear one shirt are one person, annotated twice
            if relation.needs_relative_clause:
                if any(later.needs_relative_clause for later in later_relations):
                    return None
                cost += _NESTED_CLAUSE_COST * len(later_relations)
            cost += _REPEATED_RELATION_KIND_COST * sum(later.kind is relation.kind for later in later_relations)
        return _Path(cost, (mention, *path.mentions), matches)

    def _iter_candidates(self, paths: Iterable[_Path]) -> Iterator[Candidate]:
        for path in paths:
            head = path.mentions[0].node
            answer = self._index.values[head][self._query]
            other_answers = self._index.find_other_answers(head, path.matches, self._query)
            is_answer_mentioned = any(_reveals_answer(mention.phrase, answer) for mention in path.mentions)
            if not is_answer_mentioned and (other_answers or not self._shortcut_free):
                cost = path.cost - _SHORTCUT_FREE_BONUS * bool(other_answers)
                yield Candidate(cost, path.mentions, self._query, answer, other_answers)


@lru_cache(maxsize=65536)
def _reveals_answer(phrase: NounPhrase, answer: str) -> bool:
    return contains_phrase(str(phrase), answer)
