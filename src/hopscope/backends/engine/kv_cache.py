"""The KV cache pool: the tensors that hold every cached token's keys and values, one slot per token."""

import math
from collections.abc import Sequence

import numpy as np
import torch


class KVCachePool:
    """One tensor per layer, allocated at the layer's first write, which gives its shape, dtype and device.

    Args:
        capacity: The number of slots.
        sliding_windows: For each layer, the number of most recent tokens that it attends to, or None for all.
    """

    def __init__(self, capacity: int, sliding_windows: Sequence[int | None]) -> None:
        self.capacity = capacity
        self.sliding_windows = sliding_windows
        self.layers: dict[int, torch.Tensor] = {}

    @property
    def is_allocated(self) -> bool:
        """Whether every layer's tensor exists."""
        return len(self.layers) == len(self.sliding_windows)

    def write(self, layer_index: int, slots: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        """Store the keys and values of new tokens.

        Args:
            layer_index: The layer that computed them.
            slots: The slot of each token.
            key: Shape (1, KV heads, tokens, head size).
            value: The same shape.

        Returns:
            The layer's whole cache, of shape (2, capacity, KV heads, head size).
        """
        if layer_index not in self.layers:
            self.layers[layer_index] = _allocate_like(key, (2, self.capacity, key.shape[1], key.shape[3]))
        for half, states in zip(self.layers[layer_index], (key, value), strict=True):
            half.index_copy_(0, slots, states[0].transpose(0, 1))
        return self.layers[layer_index]

    def resize(self, capacity: int) -> None:
        """Discard all contents, and allocate `capacity` slots at the next writes."""
        self.layers.clear()
        self.capacity = capacity


def _allocate_like(tensor: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    if not tensor.is_cpu:
        return tensor.new_empty(shape)
    # Unlike torch, NumPy asks Linux for huge pages. Otherwise each new token takes a page fault in every layer.
    buffer = np.empty(math.prod(shape) * tensor.element_size(), np.uint8)
    return torch.from_numpy(buffer).view(tensor.dtype).view(shape)
