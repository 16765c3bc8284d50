"""ResNet (He et al., CVPR 2016) with basic blocks. Attribute names are torchvision's keys."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional

from mvitedge.models.base import Backbone


@dataclass(frozen=True)
class Variant:
    channels: tuple[int, ...]  # of each stage
    blocks: int  # in each stage
    small_stem: bool  # the CIFAR form: a 3x3 stem with no stride and no pooling


VARIANTS = {
    "resnet18": Variant((64, 128, 256, 512), blocks=2, small_stem=False),
    "resnet18_cifar": Variant((64, 128, 256, 512), blocks=2, small_stem=True),
    "resnet32": Variant((16, 32, 64), blocks=5, small_stem=True),
}


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample: nn.Sequential | None = None
        if stride != 1 or inputs != outputs:
            self.downsample = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, maps: Tensor) -> Tensor:
        shortcut = maps if self.downsample is None else self.downsample(maps)
        hidden = functional.relu(self.bn1(self.conv1(maps)))
        return functional.relu(self.bn2(self.conv2(hidden)) + shortcut)


class ResNet(Backbone):
    def __init__(self, name: str, num_classes: int = 1000) -> None:
        super().__init__()
        variant = VARIANTS[name]
        self.name = name
        self.feature_width = variant.channels[-1]
        inputs = variant.channels[0]
        kernel, stride = (3, 1) if variant.small_stem else (7, 2)
        self.conv1 = nn.Conv2d(3, inputs, kernel, stride, kernel // 2, bias=False)
        self.bn1 = nn.BatchNorm2d(inputs)
        self.maxpool = nn.Identity() if variant.small_stem else nn.MaxPool2d(3, 2, 1)
        for number, outputs in enumerate(variant.channels, start=1):
            first = BasicBlock(inputs, outputs, stride=1 if number == 1 else 2)
            rest = [BasicBlock(outputs, outputs, stride=1) for _ in range(variant.blocks - 1)]
            self.add_module(f"layer{number}", nn.Sequential(first, *rest))
            inputs = outputs
        self.set_classifier(num_classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")

    def blocks(self) -> list[BasicBlock]:
        return [module for module in self.modules() if isinstance(module, BasicBlock)]

    def features(self, images: Tensor) -> Tensor:
        maps = self.maxpool(functional.relu(self.bn1(self.conv1(images))))
        for block in self.blocks():
            maps = block(maps)
        return maps.mean(dim=(2, 3))


def resnet18(num_classes: int = 1000, small_stem: bool = False) -> ResNet:
    return ResNet("resnet18_cifar" if small_stem else "resnet18", num_classes)


def resnet32(num_classes: int = 100) -> ResNet:
    """The 32-layer CIFAR network of the iCaRL paper."""
    return ResNet("resnet32", num_classes)
