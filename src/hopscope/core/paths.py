"""Types of a reasoning path: the steps that lead from a question to its answer. Each step is one hop."""

from typing import Literal, NamedTuple


class Triplet(NamedTuple):
    """A knowledge triplet, such as (man, holding, kite)."""

    subject: str
    relation: str
    object: str

    def __str__(self) -> str:
        return f"({self.subject}, {self.relation}, {self.object})"


ReasoningStep = str | Triplet  # a sentence of a rationale, or a triplet
StepType = Literal["visual", "beyond-visual"]
