"""Solve a question about a complete scene graph from its text alone, as a check on the generator.

It imports nothing from hopscope, and reads only a question's words and the graph's JSON.
"""

import itertools
import re
from typing import NamedTuple

OPENINGS = {
    "What color is the ": "color",
    "What size is the ": "size",
    "What material is the ": "material",
    "What is the label of the ": "label",
    "What shape is the ": "shape",
    "What kind of shape is the ": "shape",
}


class ParsedQuestion(NamedTuple):
    """`relations[i]` holds from the object of `phrases[i]` to that of `phrases[i + 1]`. The head is first."""

    asked_property: str
    phrases: list[str]
    relations: list[str]


def parse_question(text):
    (opening,) = (opening for opening in OPENINGS if text.startswith(opening))
    head, *clauses = text.removeprefix(opening).removesuffix("?").split(" that is ")
    links = [clause.rsplit(" the ", 1) for clause in clauses]
    return ParsedQuestion(OPENINGS[opening], [head, *(link[1] for link in links)], [link[0] for link in links])


def match_phrase(graph, phrase):
    """Return the ids of the objects that every word of `phrase` describes. "one" stands for "shape"."""
    words = {"shape" if word == "one" else word for word in re.sub(r"\blabeled ", "", phrase).split()}
    return {
        object_id
        for object_id, entry in graph["objects"].items()
        if words <= {entry["name"], entry["category"], *entry["properties"].values()}
    }


def trace_referents(graph, phrases, relations):
    """Return the ids that match each phrase with all clauses after it, from the last phrase to the head."""
    referents = [match_phrase(graph, phrases[-1])]
    for phrase, name in zip(reversed(phrases[:-1]), reversed(relations), strict=True):
        anchor_ids = referents[-1]
        referents.append(
            {
                object_id
                for object_id in match_phrase(graph, phrase)
                for relation in graph["objects"][object_id]["relations"]
                if relation["name"] == name and relation["object"] in anchor_ids
            }
        )
    return referents


def get_values(graph, object_ids, property_name):
    return {graph["objects"][object_id]["properties"][property_name] for object_id in object_ids}


def solve_question(graph, text):
    """Return every answer that `text` has in `graph`."""
    asked_property, phrases, relations = parse_question(text)
    return get_values(graph, trace_referents(graph, phrases, relations)[-1], asked_property)


def find_shortcuts(graph, text):
    """Describe each way to answer `text` with fewer hops.

    A shortcut is a truncated question that has one answer, or a question without some of its hops that still
    identifies the head.
    """
    asked_property, phrases, relations = parse_question(text)
    head_ids = trace_referents(graph, phrases, relations)[-1]
    shortcuts = []
    for kept_count in range(len(relations)):
        truncated_ids = trace_referents(graph, phrases[: kept_count + 1], relations[:kept_count])[-1]
        if len(get_values(graph, truncated_ids, asked_property)) < 2:
            shortcuts.append(f"truncated to {kept_count} hops")
        for kept in itertools.combinations(range(len(relations)), kept_count):
            kept_phrases = [*(phrases[index] for index in kept), phrases[-1]]
            if trace_referents(graph, kept_phrases, [relations[index] for index in kept])[-1] == head_ids:
                shortcuts.append(f"only the hops at {kept}")
    return shortcuts
