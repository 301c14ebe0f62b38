"""Make a vision tower encode each distinct tile once, and only a few tiles at a time.

A page's blank tiles are identical. On a CPU, small batches are no slower, and their activations take little memory.
"""

import hashlib
from collections.abc import Sequence
from typing import Any

import torch

_TILES_PER_BATCH = 2  # the smallest batch whose output shows whether the tower keeps one row per tile


class TileEncoder:
    """Replaces the `forward` of a vision tower. A call that is not a stack of tiles is passed on unchanged.

    Args:
        vision_tower: A transformers vision model on a CPU.

    Attributes:
        encoded_tile_count: The total number of tiles that were encoded in small batches.
    """

    def __init__(self, vision_tower: Any) -> None:
        self.encoded_tile_count = 0
        self._forward = vision_tower.forward
        self._has_row_per_tile = True

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        tensors = [value for value in (*arguments, *options.values()) if isinstance(value, torch.Tensor)]
        if not (self._has_row_per_tile and _is_tile_stack(tensors)):
            return self._forward(*arguments, **options)
        first_indices: dict[bytes, int] = {}
        digests = [_hash_tile(tensors, index) for index in range(len(tensors[0]))]
        for index, digest in enumerate(digests):
            first_indices.setdefault(digest, index)
        # If all tiles are equal, one is repeated, so that the first batch is full.
        distinct_indices = [*first_indices.values()] if len(first_indices) > 1 else [0] * _TILES_PER_BATCH
        outputs = []
        for indices in torch.tensor(distinct_indices).split(_TILES_PER_BATCH):
            batch_options = {name: _select_rows(value, indices) for name, value in options.items()}
            output = self._forward(*(_select_rows(value, indices) for value in arguments), **batch_options)
            if not _has_row_count(output, len(indices)):  # Pixtral joins all tiles into one sequence
                self._has_row_per_tile = False
                return self._forward(*arguments, **options)
            outputs.append(output)
            self.encoded_tile_count += len(indices)
        output_rows = {digest: row for row, digest in enumerate(first_indices)}
        return _gather_rows(outputs, [output_rows[digest] for digest in digests])


def install_tile_encoder(model: Any) -> None:
    """Route the calls of the vision tower of `model`, if it has one, through a `TileEncoder`."""
    vision_tower = model.get_encoder(modality="image")
    if vision_tower is not model:
        vision_tower.forward = TileEncoder(vision_tower)


def _is_tile_stack(tensors: Sequence[torch.Tensor]) -> bool:
    """Return whether `tensors` are pixels of shape (tiles, channels, height, width), and other inputs for each tile."""
    if not any(tensor.ndim == 4 for tensor in tensors):
        return False
    leading_shapes = {tensor.shape[:1] for tensor in tensors}
    return len(leading_shapes) == 1 and len(tensors[0]) > _TILES_PER_BATCH


def _hash_tile(tensors: Sequence[torch.Tensor], index: int) -> bytes:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor[index].flatten().contiguous().view(torch.uint8).numpy().data)
    return digest.digest()


def _select_rows(value: Any, indices: torch.Tensor) -> Any:
    return value[indices] if isinstance(value, torch.Tensor) else value


def _has_row_count(output: Any, row_count: int) -> bool:
    """Return whether `output` consists only of tensors with `row_count` rows."""
    if isinstance(output, dict | tuple):
        values = output.values() if isinstance(output, dict) else output
        return all(_has_row_count(value, row_count) for value in values)
    return isinstance(output, torch.Tensor) and output.shape[:1] == (row_count,)


def _gather_rows(outputs: Sequence[Any], rows: list[int]) -> Any:
    """Join the outputs of consecutive batches, and select `rows` from each tensor in them."""
    first = outputs[0]
    if isinstance(first, dict):
        return type(first)(**{name: _gather_rows([output[name] for output in outputs], rows) for name in first})
    if isinstance(first, tuple):
        return tuple(_gather_rows(parts, rows) for parts in zip(*outputs, strict=True))
    tiles = [tile for output in outputs for tile in output]
    return torch.stack([tiles[row] for row in rows])
