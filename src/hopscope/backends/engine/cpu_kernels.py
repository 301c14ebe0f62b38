"""Replace a model's RMS norm and linear layers with numerically equivalent ones that run faster on a CPU."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import nn
from transformers import GradientCheckpointingLayer

from hopscope.backends.engine.fused_layers import fuse_decoder_layers
from hopscope.backends.engine.prepacked_linear import PrepackedLinear, can_prepack, is_equal_output
from hopscope.backends.environment import use_environment_default

_MMAP_THRESHOLD_BYTES = 31 * 2**20  # glibc's limit is 32 MiB
_SYNCHRONOUS_LOAD_VARIABLE = "HF_DEACTIVATE_ASYNC_LOAD"


@contextmanager
def allocate_weights_on_heap() -> Iterator[None]:
    """Have `from_pretrained` allocate in this thread's heap, where prepacking reuses each weight that it has replaced.

    Otherwise prepacking takes a page fault for every page of the weights, which is a third of the loading time.
    """
    torch.empty(_MMAP_THRESHOLD_BYTES, dtype=torch.uint8)  # freeing a block raises glibc's mmap threshold to its size
    with use_environment_default(_SYNCHRONOUS_LOAD_VARIABLE, "1"):
        yield


def optimize_for_cpu(model: Any) -> None:
    """Replace the layers of `model` in place. A layer stays as it is if this CPU or torch has no faster kernel."""
    _fuse_rms_norms(model)
    vision_tower = model.get_encoder(modality="image")
    if vision_tower is not model:
        _make_residuals_contiguous(vision_tower)
    if not can_prepack(model.dtype):
        return
    is_float32 = model.dtype == torch.float32  # in bfloat16, fusing would skip a rounding
    if is_float32:
        fuse_decoder_layers(model.get_decoder())
    _prepack_linear_layers(model)
    if is_float32:
        _fuse_gelus(model)


def _fuse_rms_norms(model: nn.Module) -> None:
    """Replace transformers' six-operation RMS norm. Variants of the formula fail the comparison, and stay."""
    for name, module in list(model.named_modules()):
        weight = getattr(module, "weight", None)
        epsilon = getattr(module, "variance_epsilon", None)
        if type(module).__name__.endswith("RMSNorm") and isinstance(weight, nn.Parameter) and epsilon is not None:
            fused = nn.RMSNorm(list(weight.shape), epsilon)
            fused.weight = weight
            inputs = torch.linspace(-1, 2, weight.numel(), dtype=weight.dtype).view(1, 1, *weight.shape)
            if torch.allclose(fused(inputs), module(inputs), rtol=4 * torch.finfo(weight.dtype).eps):
                model.set_submodule(name, fused)


def _make_residuals_contiguous(vision_tower: nn.Module) -> None:
    """Copy the transposed patch embeddings once. Otherwise every layer's residual keeps their strides."""

    def make_contiguous(_: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(value.contiguous() if isinstance(value, torch.Tensor) else value for value in arguments)

    first_layer = next(
        (layer for layer in vision_tower.modules() if isinstance(layer, GradientCheckpointingLayer)), None
    )
    if first_layer is not None:
        first_layer.register_forward_pre_hook(make_contiguous)


def _fuse_gelus(model: nn.Module) -> None:
    """Apply the GELU of a vision tower's MLP in its first linear layer. An MLP whose output would change stays."""
    for mlp in list(model.modules()):
        children = dict(mlp.named_children())
        linear = children.get("fc1")
        if children.keys() != {"fc1", "activation_fn", "fc2"} or not isinstance(linear, PrepackedLinear):
            continue
        approximation = _detect_gelu_approximation(children["activation_fn"])
        if not approximation:
            continue
        inputs = torch.linspace(-4, 4, linear.in_features).view(1, 1, -1)
        with suppress(RuntimeError, TypeError):  # the MLP takes other arguments, or torch lacks the fused kernel
            expected = mlp(inputs)
            mlp.activation_fn = nn.Identity()
            linear.activation = ("gelu", approximation)
            if is_equal_output(expected, mlp(inputs)):
                continue
        mlp.activation_fn = children["activation_fn"]
        linear.activation = ("none", "")


def _detect_gelu_approximation(activation: nn.Module) -> str:
    """Return the `approximate` argument for which torch's GELU equals `activation`, or "" if there is none."""
    values = torch.linspace(-4, 4, 64)
    for approximation in ("none", "tanh"):
        if torch.allclose(activation(values), nn.functional.gelu(values, approximate=approximation), atol=1e-6):
            return approximation
    return ""


def _prepack_linear_layers(model: Any) -> None:
    lm_head = model.get_output_embeddings()
    for name in [name for name, module in model.named_modules() if type(module) is nn.Linear]:
        linear = model.get_submodule(name)
        model.set_submodule(name, PrepackedLinear(linear, keep_original=linear is lm_head))
    # The remaining weights are views of the memory-mapped checkpoint, and would keep all of it resident.
    for parameter in model.parameters():
        parameter.data = parameter.data.clone()
