"""Types of a reasoning chain, the input of question generation.

A chain starts at the object that the question asks about (its head) and follows relations to an object that the
question names.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from pydantic_core import core_schema

from hopscope.core.paths import Triplet

MAX_HOPS = 6

# Query types: what a question asks about the head. An attribute name, such as "color", is a query type too.
NAME = "name"
NAME_WITHOUT_CATEGORY = "name, without its class"  # "What is the man riding?", not "What animal is he riding?"
LABEL = "label"
PRESENCE = "whether there is one"


def format_chain_answer(answer: str, query_type: str) -> str:
    """Format an answer and its query type for the question generator's prompt: "kite", "red (color)"."""
    return answer if query_type == NAME else f"{answer} ({query_type})"


def parse_chain_answer(text: str) -> tuple[str, str]:
    """Split the output of `format_chain_answer` into the answer and the query type."""
    answer, _, query_type = text.partition(" (")
    return answer, query_type.removesuffix(")") or NAME


class Link(NamedTuple):
    """One hop of a chain.

    Attributes:
        relation: The relation between the previous object and this one.
        name: The name of this object.
        outward: True if the previous object is the subject of `relation`, False if it is the object.
    """

    relation: str
    name: str
    outward: bool


class Chain(NamedTuple):
    """The name of the object that a question asks about (`head`), and the `links` that identify it."""

    head: str
    links: tuple[Link, ...]

    @classmethod
    def from_lists(cls, head: str, links: Iterable[Sequence[Any]]) -> "Chain":
        """Build a chain from its JSON form, in which each link is a list of relation, name and direction."""
        return cls(head, tuple(Link(*link) for link in links))

    def take_hops(self, hops: int) -> "Chain":
        """Return the chain truncated to its first `hops` links."""
        return Chain(self.head, self.links[:hops])

    def get_names(self) -> list[str]:
        """Return the names of all objects, head first."""
        return [self.head, *(link.name for link in self.links)]

    def to_triplets(self) -> list[Triplet]:
        """Return one triplet for each link, with subject and object in the relation's own direction."""
        triplets = []
        for previous_name, link in zip(self.get_names()[:-1], self.links, strict=True):
            if link.outward:
                triplets.append(Triplet(previous_name, link.relation, link.name))
            else:
                triplets.append(Triplet(link.name, link.relation, previous_name))
        return triplets

    def __str__(self) -> str:
        return " ".join(map(str, self.to_triplets()))

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        """Serialize to JSON with `str`, so that DSPy's own adapters also show a chain as its triplets."""
        return handler(source) | {"serialization": core_schema.to_string_ser_schema(when_used="json")}
