"""Reference modules: written to be read, and the truth that every exported file is checked against."""

from mvitedge.models.base import Backbone
from mvitedge.models.icarl import ICaRLNet
from mvitedge.models.mobilevit import MobileViT, mobilevit_s, mobilevit_xs, mobilevit_xxs
from mvitedge.models.resnet import ResNet, resnet18, resnet32

__all__ = [
    "Backbone",
    "ICaRLNet",
    "MobileViT",
    "ResNet",
    "mobilevit_s",
    "mobilevit_xs",
    "mobilevit_xxs",
    "resnet18",
    "resnet32",
]
