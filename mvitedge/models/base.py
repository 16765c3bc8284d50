"""What MobileViT and ResNet have in common."""

from torch import Tensor, nn


class Backbone(nn.Module):
    """Pooled features, then an optional linear layer `fc`."""

    name: str
    feature_width: int
    heads: tuple[int, ...] = ()
    fc: nn.Linear | None

    def features(self, images: Tensor) -> Tensor:
        """(batch, 3, height, width) -> (batch, feature_width)"""
        raise NotImplementedError

    def set_classifier(self, num_classes: int) -> None:
        """A fresh `fc` with that many outputs; none for 0."""
        self.fc = nn.Linear(self.feature_width, num_classes) if num_classes else None

    @property
    def output_width(self) -> int:
        return self.feature_width if self.fc is None else self.fc.out_features

    def forward(self, images: Tensor) -> Tensor:
        features = self.features(images)
        return features if self.fc is None else self.fc(features)
