"""The iCaRL network (Rebuffi et al., CVPR 2017). It trains through `fc` and classifies by nearest mean."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mvitedge.models.base import Backbone


class ICaRLNet(nn.Module):
    def __init__(self, feature_extractor: Backbone, num_classes: int) -> None:
        super().__init__()
        self.feature_extractor = feature_extractor
        self.feature_width = feature_extractor.output_width
        self.bn = nn.BatchNorm1d(self.feature_width)
        self.fc = nn.Linear(self.feature_width, num_classes, bias=False)

    def features(self, images: Tensor) -> Tensor:
        """The extractor's output, before `bn`. At unit length it is the embedding."""
        return self.feature_extractor(images)

    def forward(self, images: Tensor) -> Tensor:
        return self.fc(functional.relu(self.bn(self.features(images))))

    def classify(self, images: Tensor, prototypes: Tensor) -> Tensor:
        """Nearest mean of exemplars: for each image, the row of `prototypes` that lies closest to its embedding."""
        return torch.cdist(functional.normalize(self.features(images)), prototypes).argmin(dim=1)

    @torch.no_grad()
    def add_outputs(self, count: int) -> None:
        """Grow `fc` by `count` classes; the old classes keep their weights."""
        old = self.fc
        self.fc = nn.Linear(self.feature_width, old.out_features + count, bias=False).to(old.weight.device)
        self.fc.weight[: old.out_features] = old.weight
