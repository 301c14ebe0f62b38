"""Draw a seeded sample of a data set's questions, optionally stratified by hop count."""

from dataclasses import replace
from hashlib import sha256

from hopscope.errors import InputError
from hopscope.eval.statistics import group_by
from hopscope.tasks.dataset import Dataset


def draw_sample(dataset: Dataset, size: int, seed: int, is_stratified: bool = False) -> Dataset:
    """Draw questions at random, among those that the task's scorer counts.

    Questions are ranked by a hash of `seed` and their id. So a larger sample contains a smaller one, whose responses
    the cache replays, and adding a question to the file replaces at most one of the sample.

    Args:
        dataset: The data set.
        size: The maximum number of questions, or with `is_stratified` that of each hop count.
        seed: The seed of the ranking.
        is_stratified: Whether to sample each hop count separately. Questions without one are left out.

    Returns:
        The data set with only those questions, in their original order.

    Raises:
        InputError: If `is_stratified` is set and no question has a hop count.
    """
    candidates = [sample for sample in dataset.examples if sample.counted]
    candidates.sort(key=lambda sample: sha256(f"{seed}:{sample.id}".encode()).digest())
    strata = [candidates]
    if is_stratified:
        labeled = [sample for sample in candidates if sample.hops is not None]
        if not labeled:
            raise InputError(f"{dataset.file}: has no hop counts; give it an `analysis`, or use `sample`")
        strata = list(group_by(labeled, lambda sample: sample.hops).values())
    selected_ids = {sample.id for stratum in strata for sample in stratum[:size]}
    return replace(dataset, examples=[sample for sample in dataset.examples if sample.id in selected_ids])
