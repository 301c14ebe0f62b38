"""Load one of Microsoft's GLIP checkpoints into `GlipModel`, converting its keys and executing no pickled code."""

import re
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from hopscope.grounding.glip.network import GLIP_LARGE, GLIP_TINY, GlipModel

# Regex substitutions from the checkpoint's keys to those of transformers' and torchvision's modules, applied in order.
_KEY_SUBSTITUTIONS: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"^backbone\.body\.patch_embed\.proj": "body.swin.embeddings.patch_embeddings.projection",
    r"^backbone\.body\.patch_embed": "body.swin.embeddings",
    r"^backbone\.body\.norm(\d)": lambda match: f"body.hidden_states_norms.stage{int(match[1]) + 1}",
    r"^backbone\.body\.layers": "body.swin.encoder.layers",
    r"(blocks\.\d+)\.norm1": r"\1.layernorm_before",
    r"(blocks\.\d+)\.norm2": r"\1.layernorm_after",
    r"(blocks\.\d+)\.attn\.proj": r"\1.attention.o_proj",
    r"(blocks\.\d+)\.attn\.(relative_position_bias)": r"\1.attention.\2.\2",
    r"^backbone\.fpn\.fpn_(inner|layer)(\d)": lambda match: f"fpn.{match[1]}_blocks.{int(match[2]) - 2}.0",
    r"^backbone\.fpn\.top_blocks": "fpn.extra_blocks",
    r"^language_backbone\.body\.model": "bert",
    r"^rpn\.head\.|b_attn\.|\.scale$": "",
}


def load_glip(file: Path) -> GlipModel:
    """Load GLIP-T or GLIP-L, whichever the weights' shapes indicate. Weights that the model lacks are ignored.

    Args:
        file: A `.pth` checkpoint.

    Returns:
        The model on the CPU, in evaluation mode and without gradients.

    Raises:
        ValueError: If a required weight is missing or has the wrong shape.
    """
    checkpoint = torch.load(file, map_location="cpu", weights_only=True)
    weights = {key.removeprefix("module."): value for key, value in checkpoint.get("model", checkpoint).items()}
    embed_dim = len(weights.get("backbone.body.patch_embed.norm.weight", ()))
    model = GlipModel(GLIP_LARGE if embed_dim == GLIP_LARGE.embed_dim else GLIP_TINY)

    state: dict[str, Tensor] = {}
    for key, value in weights.items():
        state.update(_convert_weight(key, value))
    expected_state = model.state_dict()
    _validate_state(state, expected_state)
    model.load_state_dict({key: state[key] for key in expected_state})
    return model.eval().requires_grad_(False)


def _convert_weight(key: str, value: Tensor) -> dict[str, Tensor]:
    """Rename one weight, and split a fused query-key-value projection into three."""
    for pattern, replacement in _KEY_SUBSTITUTIONS.items():
        key = re.sub(pattern, replacement, key)
    if ".attn.qkv." not in key:
        return {key: value}
    projections = zip(("q_proj", "k_proj", "v_proj"), value.chunk(3), strict=True)
    return {key.replace("attn.qkv", f"attention.{name}"): chunk for name, chunk in projections}


def _validate_state(state: dict[str, Tensor], expected_state: dict[str, Tensor]) -> None:
    missing_keys = expected_state.keys() - state.keys()
    shared_keys = expected_state.keys() & state.keys()
    mismatched_keys = {key for key in shared_keys if state[key].shape != expected_state[key].shape}
    problems = []
    if missing_keys:
        problems.append(f"missing weights ({len(missing_keys)}, such as {min(missing_keys)})")
    if mismatched_keys:
        problems.append(f"weights of the wrong shape ({len(mismatched_keys)}, such as {min(mismatched_keys)})")
    if problems:
        raise ValueError(f"expected GLIP-T with deep fusion or GLIP-L, but it has {' and '.join(problems)}")
