"""Fused float32 CPU replacements for the attention, MLP and RMS norm of a Llama-style language model.

Each makes fewer kernel calls and fewer passes over the activations than the module of transformers. A module is
replaced only if both give the same output on a test input.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import nn

from hopscope.backends.engine.prepacked_linear import PrepackedLinear, is_equal_output

_TEST_TOKEN_COUNT = 3


class FusedAttention(nn.Module):
    """Projects queries, keys and values in one matrix product. It runs only with the engine's `ForwardContext`.

    The channels of queries and keys are permuted alike, which leaves their dot products unchanged. Each pair that RoPE
    rotates is then adjacent, so the rotation is one complex multiplication in place.
    """

    def __init__(self, attention: Any) -> None:
        super().__init__()
        q_proj = _interleave_head_halves(attention.q_proj, attention.head_dim)
        k_proj = _interleave_head_halves(attention.k_proj, attention.head_dim)
        self.qkv_proj = PrepackedLinear(q_proj, k_proj, attention.v_proj)
        self.o_proj = PrepackedLinear(attention.o_proj)
        self._head_size = attention.head_dim
        self._scaling = attention.scaling
        self._kv_head_count = attention.k_proj.out_features // attention.head_dim

    def forward(
        self,
        hidden_states: torch.Tensor,
        position_embeddings: tuple[torch.Tensor, torch.Tensor],
        forward_context: Any,
        **_: Any,
    ) -> tuple[torch.Tensor, None]:
        heads = self.qkv_proj(hidden_states).unflatten(2, (-1, self._head_size))
        _apply_rope(heads[:, :, : -self._kv_head_count], *position_embeddings)
        query, key, value = heads.transpose(1, 2).tensor_split([-2 * self._kv_head_count, -self._kv_head_count], 1)
        return self.o_proj(forward_context.attend(query, key, value, self._scaling).flatten(2)), None


class FusedMLP(nn.Module):
    """A SwiGLU MLP whose activation and gating are applied inside the matrix product kernels."""

    def __init__(self, mlp: Any) -> None:
        super().__init__()
        self.gate_proj = PrepackedLinear(mlp.gate_proj)
        self.gate_proj.activation = ("swish", "")
        self.up_proj = PrepackedLinear(mlp.up_proj)
        self.down_proj = PrepackedLinear(mlp.down_proj)

    def forward(self, hidden_states: torch.Tensor) -> torch.Tensor:
        return self.down_proj(self.up_proj.multiply_output(hidden_states, self.gate_proj(hidden_states)))


class FusedRMSNorm(nn.Module):
    """An RMS norm that allocates one tensor of the input's size, where torch's allocates three."""

    def __init__(self, norm: nn.RMSNorm) -> None:
        super().__init__()
        self.weight = norm.weight
        self._epsilon = torch.tensor(norm.eps)

    def forward(self, hidden_states: torch.Tensor) -> torch.Tensor:
        norm = torch.linalg.vector_norm(hidden_states, dim=-1, keepdim=True)
        scale = torch.addcmul(self._epsilon, norm, norm, value=1 / hidden_states.shape[-1]).rsqrt_()
        return (hidden_states * scale).mul_(self.weight)


# A variant can differ only on inputs that no short test reaches, such as at late positions, so classes are listed.
_FUSED_CLASSES: dict[str, Callable[[Any], nn.Module]] = {
    **{f"{family}Attention": FusedAttention for family in ("Llama", "Mistral", "Qwen2")},
    **{f"{family}MLP": FusedMLP for family in ("Llama", "Mistral", "Qwen2", "Qwen3", "Qwen3VLText")},
    "RMSNorm": FusedRMSNorm,
}


class _TestContext:
    """A `ForwardContext` without a KV cache."""

    def attend(self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scaling: float) -> torch.Tensor:
        output = nn.functional.scaled_dot_product_attention(query, key, value, scale=scaling, enable_gqa=True)
        return output.transpose(1, 2)


def fuse_decoder_layers(language_model: Any) -> None:
    """Replace the modules of each layer in place. The attention implementation must be the engine's."""
    for layer in getattr(language_model, "layers", ()):
        for name, module in list(layer.named_children()):
            create_fused = _FUSED_CLASSES.get(type(module).__name__)
            if create_fused is None:
                continue
            with suppress(AttributeError, RuntimeError, TypeError, ValueError):  # transformers or torch has changed
                fused = create_fused(module)
                if is_equal_output(_run_test_input(language_model, module), _run_test_input(language_model, fused)):
                    layer.set_submodule(name, fused)


def _run_test_input(language_model: Any, module: nn.Module) -> torch.Tensor:
    shape = (1, _TEST_TOKEN_COUNT, language_model.config.hidden_size)
    hidden_states = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    if not hasattr(module, "o_proj"):
        return module(hidden_states)
    position_embeddings = language_model.rotary_emb(hidden_states, torch.arange(_TEST_TOKEN_COUNT)[None])
    return module(hidden_states, position_embeddings, attention_mask=None, forward_context=_TestContext())[0]


def _interleave_head_halves(linear: nn.Linear, head_size: int) -> nn.Linear:
    """Return a copy of `linear` in whose output the two halves of each head alternate."""
    order = torch.arange(linear.out_features).view(-1, 2, head_size // 2).mT.flatten()
    interleaved = nn.Linear(linear.in_features, linear.out_features, linear.bias is not None, device="meta")
    interleaved.load_state_dict({name: value[order] for name, value in linear.state_dict().items()}, assign=True)
    return interleaved.requires_grad_(False)


def _apply_rope(heads: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> None:
    """Rotate adjacent channels of `heads`, of shape (1, tokens, heads, head size), in place."""
    half = heads.shape[-1] // 2
    rotations = torch.complex(cos[:, :, None, :half], sin[:, :, None, :half])
    torch.view_as_complex(heads.unflatten(3, (half, 2))).mul_(rotations)
