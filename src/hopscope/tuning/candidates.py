"""Define the candidates of a search, and the cross-fitting that lets every labeled question score them.

The questions are divided into folds by image. A candidate that learns from questions, such as one with demos, is built
once for each fold, from the other folds. The saved program is built from all of them.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import dspy

from hopscope.predict.reranked_program import compute_image_key
from hopscope.runtime.program_spec import get_predictors
from hopscope.tuning.outcomes import Outcome

FOLD_COUNT = 5
_INTERLEAVE_CHUNK_SIZE = 4

# Takes a copy of the parent's program, and the fold that it must not learn from, or None. Returns the changed program.
Change = Callable[[dspy.Module, int | None], dspy.Module]


@dataclass(eq=False)
class TuningExample:
    """A labeled example that is hashable by identity.

    Attributes:
        example: The inputs and labels.
        cluster: A key that is equal for examples on the same images.
        fold: The same for all examples of a cluster.
    """

    example: dspy.Example
    cluster: str
    fold: int


class PredictorCall(NamedTuple):
    """One predictor call in the run of an example."""

    example: TuningExample
    predictor_name: str | None
    inputs: dict[str, Any]
    outputs: dspy.Prediction


@dataclass(eq=False)
class Candidate:
    """A program that differs from its parent by one change, with its results so far.

    Attributes:
        description: The change, as a noun phrase.
        change: Applies it.
        parent: None for the starting program, whose `change` receives an empty module.
        stage: The stage that proposed it.
        key: Distinguishes changes that have the same description.
        is_fitted: Whether `change` learns from examples, and so depends on the fold.
        is_reranker: Whether `change` adds a reranker, whose outcomes follow from the parent's without a model call.
        must_save_tokens: Whether it is dropped unless it is cheaper than its parent.
        seen_folds: The folds that `change` learned from without cross-fitting. They never score it or its descendants.
        outcomes: The result on each example that it has run on.
    """

    description: str
    change: Change
    parent: "Candidate | None" = None
    stage: str = ""
    key: str = ""
    is_fitted: bool = False
    is_reranker: bool = False
    must_save_tokens: bool = False
    seen_folds: frozenset[int] = frozenset()
    outcomes: dict[TuningExample, Outcome] = field(default_factory=dict)
    _programs: dict[int | None, dspy.Module] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_program(cls, description: str, program: dspy.Module, parent: "Candidate | None" = None) -> "Candidate":
        """Return a candidate that is a copy of `program`, whatever its parent's program is."""
        return cls(description, lambda *_: program.deepcopy(), parent)

    @property
    def lineage(self) -> list["Candidate"]:
        """The starting program, each further ancestor, and this candidate."""
        return [*self.parent.lineage, self] if self.parent else [self]

    def get_program(self, held_out_fold: int | None = None) -> dspy.Module:
        """Return the program that is built without `held_out_fold`, or with None, from all examples."""
        fold = held_out_fold if any(candidate.is_fitted for candidate in self.lineage) else None
        if fold not in self._programs:
            parent_program = self.parent.get_program(fold).deepcopy() if self.parent else dspy.Module()
            self._programs[fold] = self.change(parent_program, fold)
        return self._programs[fold]

    def filter_unseen(self, examples: Iterable[TuningExample]) -> list[TuningExample]:
        """Return the examples that may score this candidate."""
        seen_folds = frozenset().union(*(candidate.seen_folds for candidate in self.lineage))
        return [example for example in examples if example.fold not in seen_folds]

    def iter_calls(self, examples: Iterable[TuningExample]) -> Iterator[PredictorCall]:
        """Yield the predictor calls of its runs on `examples`, in order."""
        names_by_fold: dict[int, dict[int, str]] = {}
        for example in filter(self.outcomes.__contains__, examples):
            if example.fold not in names_by_fold:
                predictors = get_predictors(self.get_program(example.fold))
                names_by_fold[example.fold] = {id(predictor): name for name, predictor in predictors.items()}
            for predictor, inputs, outputs in self.outcomes[example].trace:
                yield PredictorCall(example, names_by_fold[example.fold].get(id(predictor)), inputs, outputs)

    def format_changes(self) -> str:
        """Describe all changes from the starting program."""
        return "; ".join(candidate.description for candidate in self.lineage[1:]) or self.description


def assign_folds(examples: Iterable[dspy.Example], seed: int) -> list[TuningExample]:
    """Shuffle examples, and assign their images to the folds in turn.

    Args:
        examples: The labeled examples.
        seed: Seeds the order.

    Returns:
        The examples, in the order of `interleave_clusters`.
    """
    examples_by_cluster = defaultdict(list)
    for example in examples:
        examples_by_cluster[compute_image_key(dict(example.inputs()))].append(example)
    rng = random.Random(seed)
    tuning_examples = []
    for index, cluster in enumerate(rng.sample(list(examples_by_cluster), len(examples_by_cluster))):
        group = examples_by_cluster[cluster]
        tuning_examples += [TuningExample(item, cluster, index % FOLD_COUNT) for item in rng.sample(group, len(group))]
    return interleave_clusters(tuning_examples)


def interleave_clusters(
    examples: Sequence[TuningExample], chunk_size: int = _INTERLEAVE_CHUNK_SIZE
) -> list[TuningExample]:
    """Order examples round-robin by image, so that a short prefix of the result covers many images.

    Args:
        examples: The examples.
        chunk_size: The number of adjacent examples on one image, which share a cached prompt prefix.

    Returns:
        The first chunk of each image, then the second, and so on.
    """
    cluster_indices = {cluster: index for index, cluster in enumerate(dict.fromkeys(item.cluster for item in examples))}
    counts: dict[str, int] = defaultdict(int)
    sort_keys = {}
    for example in examples:
        sort_keys[example] = counts[example.cluster] // chunk_size, cluster_indices[example.cluster]
        counts[example.cluster] += 1
    return sorted(examples, key=sort_keys.__getitem__)
