"""The layers of GLIP's detection head: vision-language fusion, and dynamic convolution across pyramid levels.

Module attribute names are checkpoint keys, and must not be renamed.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import hardsigmoid, interpolate
from torchvision.ops import deform_conv2d

IMAGE_CHANNELS = 256
TEXT_CHANNELS = 768
_ATTENTION_CHANNELS = 2048
_HEAD_COUNT = 8
_NORM_GROUP_COUNT = 16
_MASK_CHANNELS = 9  # one for each position of a 3x3 kernel
_OFFSET_CHANNELS = 2 * _MASK_CHANNELS
_MAX_ATTENTION_LOGIT = 50_000


class BidirectionalAttention(nn.Module):
    """Cross-attention from pixels to tokens and from tokens to pixels, with one shared score matrix.

    There are about 20,000 pixels and only a few tokens, so each projection of the pixels to 2,048 channels is folded
    into the token side. This gives the same result with a fraction of the computation.
    """

    def __init__(self) -> None:
        super().__init__()
        self.v_proj = nn.Linear(IMAGE_CHANNELS, _ATTENTION_CHANNELS)
        self.values_v_proj = nn.Linear(IMAGE_CHANNELS, _ATTENTION_CHANNELS)
        self.l_proj = nn.Linear(TEXT_CHANNELS, _ATTENTION_CHANNELS)
        self.values_l_proj = nn.Linear(TEXT_CHANNELS, _ATTENTION_CHANNELS)
        self.out_v_proj = nn.Linear(_ATTENTION_CHANNELS, IMAGE_CHANNELS)
        self.out_l_proj = nn.Linear(_ATTENTION_CHANNELS, TEXT_CHANNELS)

    def forward(self, pixels: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the residual updates for `pixels` and `tokens`, which both have one row per position."""
        # einsum subscripts: t = token, h = head, d = head channel, c = image channel
        keys = _split_heads(self.l_proj(tokens), dimension=1)
        keys = keys * keys.shape[-1] ** -0.5
        folded_keys = torch.einsum("thd,hdc->htc", keys, _split_heads(self.v_proj.weight, dimension=0))
        folded_bias = torch.einsum("thd,hd->ht", keys, _split_heads(self.v_proj.bias, dimension=0))
        logits = folded_keys @ pixels.T + folded_bias[..., None]  # (heads, tokens, pixels)
        logits = logits.clamp(-_MAX_ATTENTION_LOGIT, _MAX_ATTENTION_LOGIT)

        values = _split_heads(self.values_l_proj(tokens), dimension=1)
        folded_values = torch.einsum("thd,chd->htc", values, _split_heads(self.out_v_proj.weight, dimension=1))
        pixel_update = logits.softmax(1).flatten(0, 1).T @ folded_values.flatten(0, 1) + self.out_v_proj.bias

        pooled_pixels = logits.softmax(2) @ pixels
        context = torch.einsum("htc,hdc->thd", pooled_pixels, _split_heads(self.values_v_proj.weight, dimension=0))
        token_update = self.out_l_proj(context.flatten(1) + self.values_v_proj.bias)
        return pixel_update, token_update


def _split_heads(tensor: Tensor, dimension: int) -> Tensor:
    return tensor.unflatten(dimension, (_HEAD_COUNT, -1))


class VisionLanguageFusion(nn.Module):
    """A residual block around `BidirectionalAttention`, applied to all pyramid levels at once."""

    def __init__(self) -> None:
        super().__init__()
        self.layer_norm_v = nn.LayerNorm(IMAGE_CHANNELS)
        self.layer_norm_l = nn.LayerNorm(TEXT_CHANNELS)
        self.attn = BidirectionalAttention()
        self.gamma_v = nn.Parameter(torch.ones(IMAGE_CHANNELS))
        self.gamma_l = nn.Parameter(torch.ones(TEXT_CHANNELS))

    def forward(self, levels: list[Tensor], tokens: Tensor) -> tuple[list[Tensor], Tensor]:
        """Return the updated `levels` and `tokens`, with their shapes unchanged."""
        pixels = self.layer_norm_v(flatten_levels(levels))
        tokens = self.layer_norm_l(tokens)
        pixel_update, token_update = self.attn(pixels, tokens)
        pixels_by_level = (pixels + self.gamma_v * pixel_update).split(count_level_positions(levels))
        fused_levels = [rows.T.reshape(level.shape) for rows, level in zip(pixels_by_level, levels, strict=True)]
        return fused_levels, tokens + self.gamma_l * token_update


def flatten_levels(levels: list[Tensor]) -> Tensor:
    """Concatenate feature maps of the shape (1, channels, height, width) into a (positions, channels) matrix."""
    return torch.cat([level[0].flatten(1).T for level in levels])


def count_level_positions(levels: list[Tensor]) -> list[int]:
    """Count the rows that each feature map contributes to `flatten_levels`."""
    return [level.shape[2] * level.shape[3] for level in levels]


class DeformableConv(nn.Module):
    """A modulated deformable 3x3 convolution, followed by group normalization."""

    def __init__(self, stride: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(IMAGE_CHANNELS, IMAGE_CHANNELS, kernel_size=3, stride=stride, padding=1)
        self.bn = nn.GroupNorm(_NORM_GROUP_COUNT, IMAGE_CHANNELS)

    def forward(self, level: Tensor, offsets: Tensor, mask: Tensor) -> Tensor:
        """Convolve `level`, sampling at `offsets` and weighting each sample by `mask`."""
        stride = self.conv.stride[0]
        height, width = ((edge - 1) // stride + 1 for edge in level.shape[2:])
        # GLIP also passes offsets that were computed for a larger level. Its CUDA kernel then reads the start of their
        # flat buffer, and the weights were trained with that behavior.
        offsets = offsets.flatten()[: _OFFSET_CHANNELS * height * width].view(1, _OFFSET_CHANNELS, height, width)
        mask = mask.flatten()[: _MASK_CHANNELS * height * width].view(1, _MASK_CHANNELS, height, width)
        convolved = deform_conv2d(
            level, offsets, self.conv.weight, self.conv.bias, stride=(stride, stride), padding=(1, 1), mask=mask
        )
        return self.bn(convolved)


class DynamicRelu(nn.Module):
    """The maximum of two linear functions, whose coefficients are predicted from the level's spatial mean."""

    def __init__(self) -> None:
        super().__init__()
        hidden_channels = IMAGE_CHANNELS // 4
        self.fc = nn.Sequential(
            nn.Linear(IMAGE_CHANNELS, hidden_channels), nn.ReLU(), nn.Linear(hidden_channels, 4 * IMAGE_CHANNELS)
        )

    def forward(self, level: Tensor) -> Tensor:
        """Apply the activation to each channel of `level`."""
        coefficients = hardsigmoid(self.fc(level.mean((2, 3)))) - 0.5
        first_slope, first_intercept, second_slope, second_intercept = coefficients.view(4, -1, 1, 1)
        first_branch = level * (2 * first_slope + 1) + first_intercept
        second_branch = level * (2 * second_slope) + second_intercept
        return torch.maximum(first_branch, second_branch)


class DynamicConv(nn.Module):
    """Replaces each pyramid level with an attention-weighted mean of itself and its two adjacent levels."""

    def __init__(self) -> None:
        super().__init__()
        self.DyConv = nn.ModuleList(DeformableConv(stride) for stride in (1, 1, 2))
        self.AttnConv = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Conv2d(IMAGE_CHANNELS, 1, kernel_size=1), nn.ReLU(), nn.Hardsigmoid()
        )
        self.relu = DynamicRelu()
        self.offset = nn.Conv2d(IMAGE_CHANNELS, _OFFSET_CHANNELS + _MASK_CHANNELS, kernel_size=3, padding=1)

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        """Return the updated `levels`, which are ordered from fine to coarse."""
        coarser_conv, same_conv, finer_conv = self.DyConv
        updated_levels = []
        for index, level in enumerate(levels):
            offsets, mask_logits = self.offset(level).split([_OFFSET_CHANNELS, _MASK_CHANNELS], dim=1)
            mask = mask_logits.sigmoid()
            features = [same_conv(level, offsets, mask)]
            if index > 0:
                features.append(finer_conv(levels[index - 1], offsets, mask))
            if index + 1 < len(levels):
                coarser = coarser_conv(levels[index + 1], offsets, mask)
                features.append(interpolate(coarser, level.shape[2:], mode="bilinear", align_corners=True))
            weighted_sum = sum(feature * self.AttnConv(feature) for feature in features)
            updated_levels.append(self.relu(weighted_sum / len(features)))
        return updated_levels
