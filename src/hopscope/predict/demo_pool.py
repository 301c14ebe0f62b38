"""A pool of demos from which a predictor retrieves, for each call, those most similar to the call's inputs."""

import dataclasses
import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

from hopscope.backends.field_values import get_image_identity
from hopscope.errors import InputError, format_unknown_name
from hopscope.predict.image_similarity import (
    SAME_IMAGE_SIMILARITY,
    ImageGroup,
    build_image_group,
    embed_image_groups,
    find_images,
    get_embedding_provider,
)
from hopscope.predict.tfidf import Feature, TfidfIndex

Demo = Mapping[str, Any]
DemoOrder = Literal["nearest_last", "nearest_first"]
RetrievalKind = Literal["text", "image", "both"]

_MAX_COMPARED_CHARACTERS = 2000
_POOL_EMBEDDING_LOCK = threading.Lock()  # otherwise each thread of a run would look up the whole pool


@dataclass(frozen=True)
class DemoPool(ABC):
    """Retrieval by image embeddings and TF-IDF. A subclass, such as `hopscope.Nearest`, defines the text features.

    Attributes:
        demos: The pool.
        count: The number of demos to retrieve for each call.
        by: The input fields that are compared. Those in which the demos have images are compared by image.
        order: The position of the most similar demo. A model attends most to the last one.
        is_built_in: Whether the demos ship with hopscope, so that no warning about them is the user's concern.
    """

    demos: Sequence[Demo]
    count: int
    by: Sequence[str]
    order: DemoOrder = "nearest_last"
    is_built_in: bool = field(default=False, kw_only=True, compare=False)

    def __post_init__(self) -> None:
        if self.count < 0:
            raise InputError(f"`count` must be at least 0, got {self.count}")
        if isinstance(self.by, str):
            raise InputError(f"`by` must be a list of input names, such as [{self.by!r}], got {self.by!r}")
        if self.order not in get_args(DemoOrder):
            raise InputError(format_unknown_name("order", self.order, get_args(DemoOrder)))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # optimizers copy programs often, and the copies can share the index

    def __getstate__(self) -> dict[str, Any]:
        """Omit the cached indexes and embeddings, which a Ray worker computes itself."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @staticmethod
    @abstractmethod
    def extract_features(text: str) -> Iterator[Feature]:
        """Yield the TF-IDF features of a demo's or a call's text."""

    @property
    def kind(self) -> RetrievalKind:
        """Whether the fields `by` hold text, images or both."""
        if not self._image_fields:
            return "text"
        return "both" if self._text_fields else "image"

    def with_demos(self, demos: Sequence[Demo], replace: bool = False) -> Self:
        """Return a copy with more demos.

        Args:
            demos: The new demos. Each supersedes any existing demo with its images and its text in the `by` fields.
            replace: Whether to drop all existing demos.

        Returns:
            The new pool, with the new demos first.
        """
        new_keys = set(map(self._get_demo_key, demos))
        kept = [] if replace else [demo for demo in self.demos if self._get_demo_key(demo) not in new_keys]
        return dataclasses.replace(self, demos=[*demos, *kept], is_built_in=False)

    def retrieve_demos(self, inputs: Demo) -> list[Demo]:
        """Return the first `count` demos of `rank_demos(inputs)`, arranged as `order` specifies."""
        indices = self.rank_demos(inputs)[: self.count] if self.count else []
        demos = [self.demos[index] for index in indices]
        return demos[::-1] if self.order == "nearest_last" else demos

    def rank_demos(self, inputs: Demo) -> list[int]:
        """Rank the pool for one call.

        Args:
            inputs: The call's input values.

        Returns:
            Indices into `demos`, most similar first. A demo that has one of the call's images is left out.
        """
        if not self.demos:
            return []
        is_eligible = np.ones(len(self.demos), bool)
        for image in find_images(inputs.values()):
            is_eligible[self._indices_by_image.get(get_image_identity(image), [])] = False
        scores = np.zeros(len(self.demos))
        if self._text_fields:
            scores += _standardize(self._index.compute_similarities(self._join_text_fields(inputs)))
        images = self._get_compared_images(inputs)
        if images:
            similarities = self._get_embeddings() @ embed_image_groups([images])[0]
            is_eligible &= similarities < SAME_IMAGE_SIMILARITY
            scores += _standardize(similarities)
        ranking = np.argsort(-scores, kind="stable")
        return ranking[is_eligible[ranking]].tolist()

    def _get_embeddings(self) -> NDArray[np.float32]:
        revision = get_embedding_provider().get_revision()
        with _POOL_EMBEDDING_LOCK:
            if revision not in self._embeddings_by_revision:
                groups = [self._get_compared_images(demo) for demo in self.demos]
                self._embeddings_by_revision[revision] = embed_image_groups(groups)
        return self._embeddings_by_revision[revision]

    @cached_property
    def _embeddings_by_revision(self) -> dict[str, NDArray[np.float32]]:
        return {}

    @cached_property
    def _image_fields(self) -> list[str]:
        return [name for name in self.by if any(find_images([demo.get(name)]) for demo in self.demos)]

    @cached_property
    def _text_fields(self) -> list[str]:
        return [name for name in self.by if name not in self._image_fields]

    @cached_property
    def _indices_by_image(self) -> dict[str, list[int]]:
        indices = defaultdict(list)
        for index, demo in enumerate(self.demos):
            for image in find_images(demo.values()):
                indices[get_image_identity(image)].append(index)
        return indices

    @cached_property
    def _index(self) -> TfidfIndex:
        return _build_index(tuple(map(self._join_text_fields, self.demos)), self.extract_features)

    def _get_compared_images(self, values: Demo) -> ImageGroup:
        return build_image_group(values.get(name) for name in self._image_fields)

    def _get_demo_key(self, demo: Demo) -> tuple[str, ...]:
        return self._join_text_fields(demo).lower(), *map(get_image_identity, find_images(demo.values()))

    def _join_text_fields(self, values: Demo) -> str:
        return " ".join(str(values.get(name) or "") for name in self._text_fields)[:_MAX_COMPARED_CHARACTERS]


def _standardize(similarities: NDArray[Any]) -> NDArray[np.float64]:
    """Convert similarities to z-scores, so that text and images weigh the same. Equal values all become 0."""
    values = similarities.astype(np.float64)
    return (values - values.mean()) / values.std() if np.ptp(values) else np.zeros(len(values))


@lru_cache(maxsize=8)
def _build_index(texts: tuple[str, ...], extract_features: Callable[[str], Iterator[Feature]]) -> TfidfIndex:
    """Share an index among equal pools, since each instance of a built-in program has its own copy of the bank."""
    return TfidfIndex(texts, extract_features)
