"""A linear layer on oneDNN's prepacked weights, which torch offers only through private operators."""

import logging
import os

import torch
from torch import nn

logger = logging.getLogger(__name__)
_BATCH_SIZE_HINT = 256
_MAX_FUSION_RELATIVE_ERROR = 1e-5

# oneDNN and torch each cache 1,024 kernels, one per shape. Forward passes vary in shape, so that would reach 1 GB.
for _variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_variable, "128")


class PrepackedLinear(nn.Module):
    """A linear layer whose weight is reordered once into oneDNN's layout, which torch otherwise does on every call.

    Args:
        linears: The layer to replace, or several layers with the same input, whose outputs are concatenated.
        keep_original: Whether to keep the layer as `original`. The LM head needs that, because single rows can't be
            read from the reordered weight.

    Attributes:
        activation: oneDNN's name for the activation that the kernel applies, and its approximation.
    """

    def __init__(self, *linears: nn.Linear, keep_original: bool = False) -> None:
        super().__init__()
        first = linears[0]
        weight: torch.Tensor = first.weight
        bias: torch.Tensor | None = first.bias
        if len(linears) > 1:
            weight = torch.cat([linear.weight for linear in linears])
            bias = None if bias is None else torch.cat([linear.bias for linear in linears])
        self.original = first if keep_original else None
        self.out_features, self.in_features = weight.shape
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), _BATCH_SIZE_HINT)
        self.bias = bias
        self.activation = ("none", "")

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        name, approximation = self.activation
        return torch.ops.mkldnn._linear_pointwise.default(inputs, self.weight, self.bias, name, [], approximation)

    def multiply_output(self, inputs: torch.Tensor, factors: torch.Tensor) -> torch.Tensor:
        """Return the elementwise product of `factors` and the layer's output without `activation`, from one kernel."""
        return torch.ops.mkldnn._linear_pointwise.binary(inputs, factors, self.weight, self.bias, "mul")


def can_prepack(dtype: torch.dtype) -> bool:
    """Try `PrepackedLinear` on a small layer, since it calls private operators that torch may rename or change."""
    if not (torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")):
        return False
    try:
        if dtype != torch.float32 and not (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
            return False
        linear = nn.utils.skip_init(nn.Linear, 8, 4, dtype=dtype).requires_grad_(False)
        linear.weight.copy_(torch.arange(32).view(4, 8) % 5)
        linear.bias.fill_(1)
        inputs = torch.arange(16, dtype=dtype).view(1, 2, 8) % 3
        torch.testing.assert_close(PrepackedLinear(linear)(inputs), linear(inputs))
    except (AttributeError, RuntimeError, TypeError, AssertionError) as error:
        logger.warning("using torch's standard linear layers, because oneDNN's prepacked ones failed: %s", error)
        return False
    return True


def is_equal_output(expected: torch.Tensor, actual: torch.Tensor) -> bool:
    """Return whether a fused float32 kernel's `actual` output differs from `expected` only by rounding."""
    return bool((actual - expected).norm() <= _MAX_FUSION_RELATIVE_ERROR * expected.norm())
