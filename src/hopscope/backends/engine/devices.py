"""Device placement: copy inputs to a device, choose the device map, size the KV cache, detect out-of-memory errors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from hopscope.backends.checkpoint import Checkpoint

_MAX_SINGLE_GPU_FRACTION = 0.8  # of free memory; larger weights are sharded, which leaves memory for the KV cache
_MIN_HOST_KV_CACHE_BYTES = 2**28
_MAX_HOST_KV_CACHE_BYTES = 2**32


def copy_to_device(values: Any, device: torch.device) -> torch.Tensor:
    """Convert an array or list to a tensor on `device`, without waiting for a GPU's queued kernels."""
    return torch.from_numpy(np.asarray(values)).to(device, non_blocking=device.type == "cuda")


def move_to_model(inputs: Mapping[str, torch.Tensor], model: Any) -> dict[str, torch.Tensor]:
    """Return `inputs` on the device of `model`, with floating-point tensors cast to its dtype."""
    return {
        name: value.to(model.device, model.dtype if value.is_floating_point() else None)
        for name, value in inputs.items()
    }


def is_out_of_memory(error: Exception) -> bool:
    """Return whether `error` is a device's out-of-memory error. MPS raises a plain `RuntimeError`."""
    return isinstance(error, torch.OutOfMemoryError) or (type(error) is RuntimeError and "out of memory" in str(error))


def strip_oom_traceback(error: Exception) -> Exception:
    """Return `error`, without its traceback if it ran out of memory: the frames keep the failed work's tensors."""
    return error.with_traceback(None) if is_out_of_memory(error) else error


def build_placement_options(checkpoint: Checkpoint) -> dict[str, Any]:
    """Build the `from_pretrained` options that load weights directly onto their device.

    Args:
        checkpoint: If its device is `cuda` with no index and one GPU is too small, it is sharded over all GPUs.

    Returns:
        `device_map`, and for a sharded model `max_memory`.
    """
    if checkpoint.device == "cuda" and torch.cuda.device_count() > 1:
        free_bytes = {index: torch.cuda.mem_get_info(index)[0] for index in range(torch.cuda.device_count())}
        if checkpoint.weight_bytes > _MAX_SINGLE_GPU_FRACTION * free_bytes[torch.cuda.current_device()]:
            return {"device_map": "balanced", "max_memory": free_bytes}
    return {"device_map": checkpoint.device}


def compute_default_kv_cache_bytes(model: Any, weight_bytes: int, required_bytes: int) -> int:
    """Choose the size of the KV cache pool for when `engine.memory_mb` is not set.

    Args:
        model: The loaded model.
        weight_bytes: The size of its weights.
        required_bytes: A lower bound for a CPU or MPS. On CUDA, free memory decides.

    Returns:
        The size in bytes.
    """
    gpus = {parameter.device for parameter in model.parameters() if parameter.is_cuda}
    if gpus:
        min_free_bytes = min(torch.cuda.mem_get_info(gpu)[0] for gpu in gpus)
        return min(4 * weight_bytes, len(gpus) * min_free_bytes // 2)
    return max(min(weight_bytes * 3 // 4, _MAX_HOST_KV_CACHE_BYTES), _MIN_HOST_KV_CACHE_BYTES, required_bytes)
