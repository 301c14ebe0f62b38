"""GLIP's network: a Swin backbone with a feature pyramid, a BERT text encoder, and the head that fuses them.

Module attribute names are checkpoint keys (after the renames in `weights.py`), and must not be changed.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torchvision.ops import FeaturePyramidNetwork, box_convert
from torchvision.ops.feature_pyramid_network import LastLevelP6P7
from transformers import BertConfig, BertModel, SwinBackbone, SwinConfig
from transformers.models.bert.modeling_bert import BertLayer

from hopscope.grounding.glip.fusion import (
    IMAGE_CHANNELS,
    TEXT_CHANNELS,
    DynamicConv,
    VisionLanguageFusion,
    count_level_positions,
    flatten_levels,
)

_LEVEL_STRIDES = (8, 16, 32, 64, 128)
_ANCHOR_SIZE_IN_STRIDES = 8
_CENTER_DELTA_WEIGHT = 10
_SIZE_DELTA_WEIGHT = 5
_MAX_LOG_SCALE = math.log(1000 / 16)
_SWIN_HEAD_CHANNELS = 32
_LAYERS_PER_HEAD_BLOCK = 3


@dataclass(frozen=True)
class GlipConfig:
    """The hyperparameters in which GLIP-T and GLIP-L differ. All but `head_block_count` are the Swin backbone's."""

    embed_dim: int
    depths: tuple[int, ...]
    window_size: int
    head_block_count: int


GLIP_TINY = GlipConfig(embed_dim=96, depths=(2, 2, 6, 2), window_size=7, head_block_count=6)
GLIP_LARGE = GlipConfig(embed_dim=192, depths=(2, 2, 18, 2), window_size=12, head_block_count=8)


@dataclass(frozen=True)
class GlipOutput:
    """The network's predictions, with one row for each anchor.

    Attributes:
        logits: The alignment of each anchor with each token.
        boxes: The corners in pixels. As in GLIP, the right and bottom coordinates are inclusive.
        centerness: The logit of each anchor's centerness.
        anchor_counts: The number of rows from each pyramid level.
    """

    logits: Tensor
    boxes: Tensor
    centerness: Tensor
    anchor_counts: list[int]


class GlipModel(nn.Module):
    """GLIP for one image and one caption at a time, so it needs no padding or attention masks.

    Args:
        config: `GLIP_TINY` or `GLIP_LARGE`.
    """

    def __init__(self, config: GlipConfig) -> None:
        super().__init__()
        swin_config = SwinConfig(
            embed_dim=config.embed_dim,
            depths=list(config.depths),
            num_heads=[config.embed_dim // _SWIN_HEAD_CHANNELS * 2**stage for stage in range(4)],
            window_size=config.window_size,
            out_features=["stage2", "stage3", "stage4"],
            attn_implementation="sdpa",
        )
        self.body = SwinBackbone(swin_config)
        self.body.swin.layernorm = nn.Identity()  # its output is unused, and GLIP has no weights for it
        extra_levels = LastLevelP6P7(IMAGE_CHANNELS, IMAGE_CHANNELS)
        self.fpn = FeaturePyramidNetwork(self.body.channels, IMAGE_CHANNELS, extra_levels)
        self.bert = BertModel(BertConfig(attn_implementation="sdpa"), add_pooling_layer=False)
        self.dyhead_tower = nn.ModuleList()
        for _ in range(config.head_block_count):
            self.dyhead_tower.extend([VisionLanguageFusion(), BertLayer(self.bert.config), DynamicConv()])
        self.bbox_pred = nn.Conv2d(IMAGE_CHANNELS, 4, kernel_size=1)
        self.centerness = nn.Conv2d(IMAGE_CHANNELS, 1, kernel_size=1)
        self.dot_product_projection_text = nn.Linear(TEXT_CHANNELS, IMAGE_CHANNELS)
        self.scales = nn.ParameterList(torch.ones(1) for _ in _LEVEL_STRIDES)
        self.log_scale = nn.Parameter(torch.zeros(1))
        self.bias0 = nn.Parameter(torch.zeros(1))
        self.bias_lang = nn.Parameter(torch.zeros(TEXT_CHANNELS))

    def compute_pyramid(self, pixels: Tensor) -> list[Tensor]:
        """Run the part of the network that depends only on the image.

        Args:
            pixels: The output of `preprocess_image`.

        Returns:
            The five feature maps, from fine to coarse.
        """
        feature_maps = {str(index): features for index, features in enumerate(self.body(pixels).feature_maps)}
        return list(self.fpn(feature_maps).values())

    def forward(self, levels: list[Tensor], token_ids: Tensor) -> GlipOutput:
        """Run the text encoder and the head.

        Args:
            levels: The output of `compute_pyramid`.
            token_ids: One caption, without a batch dimension.

        Returns:
            The predictions for every anchor.
        """
        tokens = self.bert(token_ids[None]).last_hidden_state[0]
        layers = list(self.dyhead_tower)
        for start in range(0, len(layers), _LAYERS_PER_HEAD_BLOCK):
            fusion_layer, text_layer, image_layer = layers[start : start + _LAYERS_PER_HEAD_BLOCK]
            levels, tokens = fusion_layer(levels, tokens)
            levels = image_layer(levels)
            tokens = text_layer(tokens[None])[0]

        tokens = nn.functional.normalize(tokens, dim=-1)
        logits = flatten_levels(levels) @ self.dot_product_projection_text(tokens / 2).T / self.log_scale.exp()
        boxes = [
            _decode_boxes(self.bbox_pred(level) * scale, stride)
            for level, scale, stride in zip(levels, self.scales, _LEVEL_STRIDES, strict=True)
        ]
        return GlipOutput(
            logits=logits + tokens @ self.bias_lang + self.bias0,
            boxes=torch.cat(boxes),
            centerness=flatten_levels([self.centerness(level) for level in levels])[:, 0],
            anchor_counts=count_level_positions(levels),
        )


def _decode_boxes(deltas: Tensor, stride: int) -> Tensor:
    """Apply one level's regression deltas to its anchors, which are one square for each position."""
    rows = torch.arange(deltas.shape[2], device=deltas.device)
    columns = torch.arange(deltas.shape[3], device=deltas.device)
    anchor_centers = torch.cartesian_prod(rows, columns).view(-1, 2).flip(1) * stride + (stride - 1) / 2
    anchor_size = _ANCHOR_SIZE_IN_STRIDES * stride
    center_deltas, size_deltas = flatten_levels([deltas]).float().split(2, dim=1)
    centers = anchor_centers + center_deltas / _CENTER_DELTA_WEIGHT * anchor_size
    # Subtract 1 because a GLIP box includes its last pixel.
    sizes = (size_deltas / _SIZE_DELTA_WEIGHT).clamp(max=_MAX_LOG_SCALE).exp() * anchor_size - 1
    return box_convert(torch.cat([centers, sizes], dim=1), "cxcywh", "xyxy")
