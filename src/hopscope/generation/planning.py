"""Select the questions of each graph, so that the set is diverse and its answers are balanced. A seed fixes it."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from hopscope.core.chains import NAME
from hopscope.data.scene_graphs import SceneGraph
from hopscope.generation.chain_search import Candidate, ChainSearch
from hopscope.generation.photograph_index import PhotographIndex
from hopscope.generation.question_spec import QuestionSpec, build_question_spec
from hopscope.generation.scene_index import SceneIndex

_MAX_ANSWER_EXCESS = 2  # how many more times than the mean an answer may occur in a set from complete graphs
_ANSWER_REPETITION_WEIGHT = 0.5
_MAX_COST_PER_HOP = 9.0
_MAX_FURTHER_COST_PER_HOP = 3.5  # for an image that already has a question


@dataclass
class QuestionPlanner:
    """A greedy selector that processes graphs in sequence, and avoids the answers and queries that it has used most.

    Attributes:
        hop_counts: The allowed numbers of links in a chain. They are used equally often, as far as the graphs allow.
        per_image: The maximum number of questions for one graph.
        shortcut_free: Whether every hop must be required for the answer. On a complete graph it always is.
        seed: The random seed.
        names_only: Whether the generator can only ask for a name.
        similarity_by_name: The similarity of each object name to a requested answer. If given, the answer of each
            graph's questions is its most similar name.
    """

    hop_counts: Sequence[int]
    per_image: int
    shortcut_free: bool
    seed: int
    names_only: bool = False
    similarity_by_name: Mapping[str, float] | None = None
    _hop_usage: Counter[int] = field(default_factory=Counter, init=False)
    _query_usage: Counter[tuple[int, str]] = field(default_factory=Counter, init=False)  # by hop count and query
    _answer_usage: Counter[tuple[str, ...]] = field(default_factory=Counter, init=False)  # by context and answer
    _known_answers: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set), init=False)  # by query

    def plan_questions(self, image_id: str, graph: SceneGraph) -> list[QuestionSpec]:
        """Select the questions for one graph, and count them toward the balance of the set.

        Args:
            image_id: Seeds this graph's search, together with `seed`.
            graph: The scene graph, with at least one object.

        Returns:
            Up to `per_image` specs.
        """
        index = SceneIndex(graph) if graph.complete else PhotographIndex(graph)
        if graph.complete:
            for values in index.values:
                for query, answer in values.items():
                    self._known_answers[query].add(answer)
        rng = random.Random(f"{self.seed} {image_id}")
        hop_counts = list(self.hop_counts)
        selected: list[Candidate] = []
        while hop_counts and len(selected) < self.per_image:
            hop_count = min(hop_counts, key=lambda count: (self._hop_usage[count], -count))
            candidate = self._select_candidate(index, hop_count, selected, rng)
            if candidate is None:
                hop_counts.remove(hop_count)
                continue
            selected.append(candidate)
            self._hop_usage[hop_count] += 1
            self._query_usage[hop_count, candidate.query] += 1
            for context in _list_contexts(candidate):
                self._answer_usage.update([context, (*context, candidate.answer)])
        return [build_question_spec(index, candidate) for candidate in selected]

    def _select_candidate(
        self, index: SceneIndex, hop_count: int, selected: list[Candidate], rng: random.Random
    ) -> Candidate | None:
        required_answer = None
        if self.similarity_by_name:
            required_answer = max(sorted(index.names), key=self.similarity_by_name.__getitem__)
        candidates: list[Candidate] = []
        for query in sorted(index.queries, key=lambda query: (self._query_usage[hop_count, query], rng.random())):
            if self.names_only and query != NAME:
                continue
            search = ChainSearch(index, query, self.shortcut_free or index.is_complete, rng)
            candidates += [
                candidate
                for candidate in search.find_candidates(hop_count)
                if required_answer in (None, candidate.answer) and not _is_similar_to_any(candidate, selected)
            ]
            if index.is_complete and candidates:
                best = min(candidates, key=lambda candidate: (self._compute_excess(candidate), candidate.cost))
                if required_answer or self._compute_excess(best) <= _MAX_ANSWER_EXCESS:
                    return best
                candidates = []
        max_cost = hop_count * (_MAX_FURTHER_COST_PER_HOP if selected else _MAX_COST_PER_HOP)
        candidates = [candidate for candidate in candidates if candidate.cost <= max_cost]
        return min(candidates, key=self._compute_cost, default=None)

    def _compute_excess(self, candidate: Candidate) -> float:
        """Compute how many more times the answer has been used than the mean answer, summed over its contexts."""
        answer_count = len(self._known_answers[candidate.query])
        return sum(
            max(0, self._answer_usage[(*context, candidate.answer)] - self._answer_usage[context] / answer_count)
            for context in _list_contexts(candidate)
        )

    def _compute_cost(self, candidate: Candidate) -> float:
        usage = self._answer_usage[(candidate.query, candidate.answer)]
        return candidate.cost + _ANSWER_REPETITION_WEIGHT * math.log1p(usage)


def _list_contexts(candidate: Candidate) -> list[tuple[str, ...]]:
    """List the parts of a question's text from which its answer could be guessed."""
    head = candidate.mentions[0]
    return [(candidate.query,), (candidate.query, f"{head.phrase.noun} {head.relation}")]


def _is_similar_to_any(candidate: Candidate, selected: list[Candidate]) -> bool:
    """Check whether one of `selected` has the same head or answer, or more than half of the same links."""
    links = _get_links(candidate)
    return any(
        candidate.mentions[0].node == other.mentions[0].node
        or candidate.answer == other.answer
        or 2 * len(links & _get_links(other)) > len(links)
        for other in selected
    )


def _get_links(candidate: Candidate) -> set[frozenset[int]]:
    return {frozenset((mention.node, anchor.node)) for mention, anchor in pairwise(candidate.mentions)}
