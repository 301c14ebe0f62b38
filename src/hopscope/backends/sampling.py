"""Seed sampled calls, so that they are independent of each other and a run's seed still reproduces them."""

import threading
from collections import Counter
from contextlib import AbstractContextManager
from dataclasses import replace

import dspy

from hopscope.backends.disk_cache import compute_fingerprint
from hopscope.backends.generation import GenerationRequest

_SEED_HEX_DIGITS = 12


class _SamplingScope:
    """The sampled calls of one program on one example."""

    def __init__(self, seed: int, repeat_index: int, sample_id: str) -> None:
        self._key = (seed, repeat_index, sample_id)
        self._is_first_draw = seed == 0 and repeat_index == 0
        self._repeat_index = repeat_index
        self._request_counts: Counter[str] = Counter()
        self._lock = threading.Lock()

    def derive_seed(self, request: GenerationRequest) -> int | None:
        if not request.temperature:
            # The seed only enters the cache key, so that each repeat measures a server's own nondeterminism.
            return self._repeat_index or None
        if request.seed is not None:
            return request.seed if self._is_first_draw else self._hash_to_seed(request.seed)
        # Counting equal requests, not all calls, keeps the seeds independent of the order of a program's threads.
        fingerprint = compute_fingerprint(request.get_identity())
        with self._lock:
            self._request_counts[fingerprint] += 1
            occurrence = self._request_counts[fingerprint]
        return self._hash_to_seed(fingerprint, occurrence)

    def _hash_to_seed(self, *values: object) -> int:
        return int(compute_fingerprint(self._key, *values)[:_SEED_HEX_DIGITS], 16)


def open_sampling_scope(seed: int = 0, repeat_index: int = 0, sample_id: str = "") -> AbstractContextManager[None]:
    """Give each sampled call in a `with` block its own reproducible seed.

    Args:
        seed: The run's seed.
        repeat_index: The repeat, from 0.
        sample_id: The example. Two examples with the same prompt get different samples.

    Returns:
        A context manager. Blocks with equal arguments give equal calls equal seeds.
    """
    context: AbstractContextManager[None] = dspy.context(sampling_scope=_SamplingScope(seed, repeat_index, sample_id))
    return context


def assign_seed(request: GenerationRequest) -> GenerationRequest:
    """Return `request` with the seed that the open sampling scope derives for it.

    Outside a scope, a sampled request keeps its own seed. Without one it is random, and is not cached.
    """
    scope = dspy.settings.get("sampling_scope")
    if scope is not None:
        return replace(request, seed=scope.derive_seed(request))
    return request if request.temperature else replace(request, seed=None)
