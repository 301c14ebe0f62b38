"""Convert a chain that the search selected to a `QuestionSpec`, with its steps, its ladder and its GQA program."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hopscope.core.box import compute_area, compute_enclosing_box
from hopscope.core.chains import NAME, NAME_WITHOUT_CATEGORY, PRESENCE, Chain, Link
from hopscope.generation.chain_search import Candidate
from hopscope.generation.photograph_index import ANY_OBJECT
from hopscope.generation.relations import RelationKind
from hopscope.generation.scene_index import Mention, NounPhrase, SceneIndex
from hopscope.heuristics.english.properties import get_kind
from hopscope.heuristics.guides.chain_question import build_template_question


@dataclass(frozen=True)
class QuestionSpec:
    """All that is known about a question before it is put into words.

    Attributes:
        chain: The chain as the generator receives it, in the question's phrases. A head that is the answer is named.
        query: What is asked about the head, as the generator receives it.
        answer: The answer.
        hidden_names: The object names that the question must not contain, because its links identify them.
        is_exact: Whether its graph is complete.
        horizontal_link_count: The number of left and right links.
        record_fields: The keys of its record that do not depend on its wording.
    """

    chain: Chain
    query: str
    answer: str
    hidden_names: tuple[str, ...]
    is_exact: bool
    horizontal_link_count: int
    record_fields: dict[str, Any]


def build_question_spec(index: SceneIndex, candidate: Candidate) -> QuestionSpec:
    """Build the spec of a question.

    Args:
        index: The graph.
        candidate: A question that the search found in it.

    Returns:
        The spec, which no longer refers to the graph.
    """
    mentions = candidate.mentions
    nodes = [mention.node for mention in mentions]
    chain, query = _build_prompt(index, mentions, candidate.query)
    program = _build_program(index, mentions, candidate.query)
    steps = _build_steps(index, candidate)
    record_fields = {
        "semantic": program,
        "semanticStr": "->".join(map(_format_operation, program)),
        "chain": [list(triplet) for triplet in _build_chain([index.names[n] for n in nodes], mentions).to_triplets()],
        "chainObjects": [
            {"id": index.object_ids[node], "name": index.names[node], "box": list(index.boxes[node])} for node in nodes
        ],
        "steps": steps,
        "ladder": [{"question": step["remaining_question"], "answer": candidate.answer} for step in steps[-2::-1]],
        "shortcutFree": bool(candidate.other_answers),
        "answersWithoutLastHop": sorted(candidate.other_answers),
    }
    relations = [mention.relation for mention in mentions if mention.relation]
    return QuestionSpec(
        chain=chain,
        query=query,
        answer=candidate.answer,
        hidden_names=tuple(index.names[node] for node, phrase, *_ in mentions if phrase.noun != index.names[node]),
        is_exact=index.is_complete,
        horizontal_link_count=sum(relation.kind is RelationKind.HORIZONTAL for relation in relations),
        record_fields=record_fields,
    )


def _build_chain(labels: Sequence[str], mentions: Sequence[Mention]) -> Chain:
    links = [
        Link(mention.relation.predicate, label, mention.relation.outward)
        for mention, label in zip(mentions, labels[1:], strict=False)
        if mention.relation
    ]
    return Chain(labels[0], tuple(links))


def _build_prompt(index: SceneIndex, mentions: Sequence[Mention], query: str) -> tuple[Chain, str]:
    """Return the chain and the query that a generator or a template needs for the question on `mentions`."""
    labels = [str(mention.phrase) for mention in mentions]
    head = mentions[0]
    if query == NAME and index.is_complete:
        query = "kind of thing"  # the head's phrase may have attributes, which a question for a name would omit
    elif query == NAME:
        labels[0] = index.names[head.node]
        if head.phrase == ANY_OBJECT and get_kind(labels[0]):
            query = NAME_WITHOUT_CATEGORY
    return _build_chain(labels, mentions), query


def _build_question(index: SceneIndex, mentions: Sequence[Mention], query: str) -> str:
    return build_template_question(*_build_prompt(index, mentions, query))


def _build_steps(index: SceneIndex, candidate: Candidate) -> list[dict[str, Any]]:
    """Build one single-hop question for each link, starting at the end of the chain."""
    mentions = candidate.mentions
    anchor = mentions[-1]
    steps = []
    for position in reversed(range(len(mentions) - 1)):
        mention = mentions[position]
        assert mention.relation is not None
        if position == 0:
            query, phrase = candidate.query, mention.phrase
        else:
            name_phrase = NounPhrase(index.names[mention.node])
            query, phrase = index.select_step_query(mention, anchor.node) or (PRESENCE, name_phrase)
        step: dict[str, Any] = {
            "question": _build_question(index, [mention._replace(phrase=phrase), anchor], query),
            "answer": "yes" if query == PRESENCE else index.values[mention.node][query],
            "relation": mention.relation.predicate,
            "type": "visual",
        }
        box = compute_enclosing_box([index.boxes[mention.node], index.boxes[anchor.node]])
        if compute_area(box):
            step["box"] = list(box)
        if position:
            direct_phrase = index.find_direct_phrase(mention.node)
            assert direct_phrase is not None
            anchor = Mention(mention.node, direct_phrase, None, 0)
            step["remaining_question"] = _build_question(index, [*mentions[:position], anchor], candidate.query)
        steps.append(step)
    return steps


def _build_program(index: SceneIndex, mentions: Sequence[Mention], query: str) -> list[dict[str, Any]]:
    """Build the value of a GQA record's `semantic` key, which runs from the end of the chain to its head."""
    operations = []
    for node, phrase, relation, _ in reversed(mentions):
        object_id = index.object_ids[node]
        id_suffix = f" ({object_id})" if object_id.isdecimal() else ""  # GQA's syntax allows only numeric ids
        if relation:
            noun = "_" if phrase == ANY_OBJECT else phrase.noun
            operations.append(("relate", f"{noun},{relation.predicate},{'s' if relation.outward else 'o'}{id_suffix}"))
        else:
            operations.append(("select", phrase.noun + id_suffix))
        operations += [(f"filter {property_name}", value) for property_name, value in phrase.attributes]
    operations.append(("query", query))
    return [
        {"operation": operation, "argument": argument, "dependencies": [position - 1] if position else []}
        for position, (operation, argument) in enumerate(operations)
    ]


def _format_operation(step: dict[str, Any]) -> str:
    return f"{step['operation']}: {step['argument']} {step['dependencies'] or ''}".rstrip()
