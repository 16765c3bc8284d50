"""Architectures by name."""

from collections.abc import Sequence

from mvitedge.errors import InputError
from mvitedge.models import mobilevit, resnet
from mvitedge.models.base import Backbone
from mvitedge.models.icarl import ICaRLNet

Network = Backbone | ICaRLNet
ARCHITECTURES = (*mobilevit.VARIANTS, *resnet.VARIANTS)


def build_backbone(name: str, num_classes: int, heads: int | Sequence[int] | None = None) -> Backbone:
    if name in mobilevit.VARIANTS:
        return mobilevit.MobileViT(name, num_classes, heads)
    if heads is not None:
        raise InputError(f"{name} has no attention heads. Leave out --heads.")
    return resnet.ResNet(name, num_classes)


def backbone_of(network: Network) -> Backbone:
    return network.feature_extractor if isinstance(network, ICaRLNet) else network
