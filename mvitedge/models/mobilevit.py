"""MobileViT (Mehta and Rastegari, ICLR 2022). Attribute names are the keys of the reference layout."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from mvitedge.errors import InputError
from mvitedge.models.base import Backbone

PATCH = 2


@dataclass(frozen=True)
class Variant:
    channels: tuple[int, int, int, int, int, int, int]  # stem, mv2_0, mv2_1, stages 3 to 5, last 1x1
    widths: tuple[int, int, int]  # of the three transformers
    expansion: int
    heads: tuple[int, int, int]  # in the reference layout; published weights use 4 everywhere
    depths: tuple[int, int, int] = (2, 4, 3)


VARIANTS = {
    "mobilevit_xxs": Variant((16, 16, 24, 48, 64, 80, 320), (64, 80, 96), expansion=2, heads=(1, 1, 1)),
    "mobilevit_xs": Variant((16, 32, 48, 64, 80, 96, 384), (96, 120, 144), expansion=4, heads=(1, 2, 3)),
    "mobilevit_s": Variant((16, 32, 64, 96, 128, 160, 640), (144, 192, 240), expansion=4, heads=(1, 2, 3)),
}


class ConvNormAct(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
        self.bn = nn.BatchNorm2d(outputs)

    def forward(self, maps: Tensor) -> Tensor:
        return functional.silu(self.bn(self.conv(maps)))


class InvertedResidual(nn.Module):
    """MobileNetV2's block: widen, filter each channel alone, narrow again."""

    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int) -> None:
        super().__init__()
        hidden = inputs * expansion
        self.has_shortcut = stride == 1 and inputs == outputs
        self.body = nn.Sequential(
            ConvNormAct(inputs, hidden, 1),
            ConvNormAct(hidden, hidden, 3, stride, groups=hidden),
            nn.Conv2d(hidden, outputs, 1, bias=False),
            nn.BatchNorm2d(outputs),
        )

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.body(maps) if self.has_shortcut else self.body(maps)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.dropout = nn.Dropout(dropout)
        self.proj = nn.Linear(width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        sequences, length, width = tokens.shape
        head_width = width // self.heads
        qkv = self.qkv(tokens).reshape(sequences, length, 3, self.heads, head_width)
        query, key, value = qkv.permute(2, 0, 3, 1, 4)  # each (sequences, heads, length, head_width)
        weights = (query @ key.transpose(-2, -1) * head_width**-0.5).softmax(dim=-1)
        mixed = self.dropout(weights) @ value
        return self.proj(mixed.transpose(1, 2).reshape(sequences, length, width))


class TransformerLayer(nn.Module):
    def __init__(self, width: int, heads: int, attention_dropout: float) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width)
        self.attn = Attention(width, heads, attention_dropout)
        self.norm2 = nn.LayerNorm(width)
        self.ffn = nn.Sequential(nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, width))

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.attn(self.norm1(tokens))
        return tokens + self.ffn(self.norm2(tokens))


def unfold(maps: Tensor) -> Tensor:
    """(batch, channels, height, width) -> (batch * 4, patches, channels): one sequence per position in a patch."""
    batch, channels, height, width = maps.shape
    grid = maps.reshape(batch, channels, height // PATCH, PATCH, width // PATCH, PATCH)
    grid = grid.permute(0, 3, 5, 2, 4, 1)  # (batch, 2, 2, patch rows, patch columns, channels)
    return grid.reshape(batch * PATCH * PATCH, -1, channels)


def fold(tokens: Tensor, height: int, width: int) -> Tensor:
    """The inverse of `unfold`."""
    channels = tokens.shape[-1]
    grid = tokens.reshape(-1, PATCH, PATCH, height // PATCH, width // PATCH, channels)
    grid = grid.permute(0, 5, 3, 1, 4, 2)  # (batch, channels, patch rows, 2, patch columns, 2)
    return grid.reshape(-1, channels, height, width)


def whole_patches(height: int, width: int) -> tuple[int, int]:
    """The size that a map is resized to before unfolding, as published models do: 7x7 becomes 8x8."""
    return height + height % PATCH, width + width % PATCH


def resized(maps: Tensor, height: int, width: int) -> Tensor:
    if maps.shape[-2:] == (height, width):
        return maps
    return functional.interpolate(maps, size=(height, width), mode="bilinear", align_corners=False)


class MobileViTBlock(nn.Module):
    """Local features by convolution, global ones by attention across patches, then both fused."""

    def __init__(self, channels: int, width: int, depth: int, heads: int, attention_dropout: float) -> None:
        super().__init__()
        self.local_rep = nn.Sequential(ConvNormAct(channels, channels, 3), nn.Conv2d(channels, width, 1, bias=False))
        self.global_rep = nn.Sequential(*(TransformerLayer(width, heads, attention_dropout) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)
        self.proj = ConvNormAct(width, channels, 1)
        self.fuse = ConvNormAct(2 * channels, channels, 3)

    def forward(self, maps: Tensor) -> Tensor:
        height, width = maps.shape[-2:]
        even_size = whole_patches(height, width)
        tokens = unfold(resized(self.local_rep(maps), *even_size))
        tokens = self.norm(self.global_rep(tokens))
        attended = self.proj(resized(fold(tokens, *even_size), height, width))
        return self.fuse(torch.cat([maps, attended], dim=1))


class MobileViT(Backbone):
    """`heads` is one count for all three transformers, or three counts. `num_classes=0` leaves out `fc`."""

    def __init__(
        self,
        name: str,
        num_classes: int = 1000,
        heads: int | Sequence[int] | None = None,
        attention_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        variant = VARIANTS[name]
        self.name = name
        self.heads = _head_counts(variant, heads)
        stem, first, second, *stage_channels, self.feature_width = variant.channels

        def stage(index: int) -> nn.Sequential:
            inputs, channels = [second, *stage_channels][index : index + 2]
            width, depth = variant.widths[index], variant.depths[index]
            return nn.Sequential(
                InvertedResidual(inputs, channels, 2, variant.expansion),
                MobileViTBlock(channels, width, depth, self.heads[index], attention_dropout),
            )

        self.stem = ConvNormAct(3, stem, 3, stride=2)
        self.mv2_0 = InvertedResidual(stem, first, 1, variant.expansion)
        self.mv2_1 = nn.Sequential(
            InvertedResidual(first, second, 2, variant.expansion),
            InvertedResidual(second, second, 1, variant.expansion),
            InvertedResidual(second, second, 1, variant.expansion),
        )
        self.block3, self.block4, self.block5 = stage(0), stage(1), stage(2)
        self.head = nn.Sequential(ConvNormAct(stage_channels[-1], self.feature_width, 1))
        self.set_classifier(num_classes)

    def features(self, images: Tensor) -> Tensor:
        maps = self.mv2_1(self.mv2_0(self.stem(images)))
        maps = self.block5(self.block4(self.block3(maps)))
        return self.head(maps).mean(dim=(2, 3))


def _head_counts(variant: Variant, heads: int | Sequence[int] | None) -> tuple[int, ...]:
    if heads is None:
        return variant.heads
    counts = (heads,) * 3 if isinstance(heads, int) else tuple(heads)
    if len(counts) != 3 or any(count < 1 or width % count for width, count in zip(variant.widths, counts, strict=True)):
        raise InputError(
            f"--heads {heads} does not divide the transformer widths {variant.widths}. "
            "Give one count or three; published weights use 4."
        )
    return counts


def mobilevit_xxs(
    num_classes: int = 1000, heads: int | Sequence[int] | None = None, attention_dropout: float = 0.0
) -> MobileViT:
    return MobileViT("mobilevit_xxs", num_classes, heads, attention_dropout)


def mobilevit_xs(
    num_classes: int = 1000, heads: int | Sequence[int] | None = None, attention_dropout: float = 0.0
) -> MobileViT:
    return MobileViT("mobilevit_xs", num_classes, heads, attention_dropout)


def mobilevit_s(
    num_classes: int = 1000, heads: int | Sequence[int] | None = None, attention_dropout: float = 0.0
) -> MobileViT:
    return MobileViT("mobilevit_s", num_classes, heads, attention_dropout)
