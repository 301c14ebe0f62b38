"""Select a fixed set of demos in which the labels are equally frequent."""

import random
from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest
from typing import TypeVar

from hopscope.errors import InputError
from hopscope.predict.demo_pool import Demo
from hopscope.predict.reranker import normalize_candidate

DemoType = TypeVar("DemoType", bound=Demo)


def select_balanced_demos(
    demos: Sequence[DemoType], count: int, label: str = "answer", seed: int = 0
) -> list[DemoType]:
    """Take the first demos of each label in turn, since a model favors the labels that its demos show most often.

    Args:
        demos: The labeled examples. One without a value in `label` is never selected.
        count: The maximum number of demos. If there are more labels than that, the most frequent ones are shown.
        label: The output field that holds the label. Case and a final period are ignored.
        seed: Determines the order of the selected demos.

    Returns:
        The demos, shuffled so that the model can't continue a cycle of labels.

    Raises:
        InputError: `count` is negative, or no demo has the field `label`.
    """
    if count < 0:
        raise InputError(f"`count` must be at least 0, got {count}")
    indices_by_label = defaultdict(list)
    for index, demo in enumerate(demos):
        if demo.get(label) is not None:
            indices_by_label[normalize_candidate(str(demo[label]))].append(index)
    if demos and not indices_by_label:
        raise InputError(f"`label` is {label!r}, but none of the {len(demos)} demos has that field")
    rounds = zip_longest(*sorted(indices_by_label.values(), key=len, reverse=True))
    indices = [index for round_indices in rounds for index in round_indices if index is not None]
    selected = [demos[index] for index in sorted(indices[:count])]
    random.Random(seed).shuffle(selected)
    return selected
