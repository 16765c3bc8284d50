"""The static head: one matrix, one bias and a temperature, with what is needed to change its classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import safetensors.numpy

from mvitedge.manifest import Metric


def unit_length(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


@dataclass(frozen=True)
class ClassSums:
    """All that a bundle keeps of the photos."""

    sums: np.ndarray  # float64 (classes, width): of unit embeddings
    counts: np.ndarray  # int64 (classes,)
    precision: np.ndarray | None  # (width, width): the whitened metric, fixed at export. None for cosine

    @staticmethod
    def of(groups: Sequence[np.ndarray], precision: np.ndarray | None) -> "ClassSums":
        sums = np.stack([group.sum(axis=0, dtype=np.float64) for group in groups])
        return ClassSums(sums, np.array([len(group) for group in groups], np.int64), precision)

    def rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The weight and bias whose largest score marks the nearest class mean."""
        if self.precision is None:
            return unit_length(self.sums).astype(np.float32), np.zeros(len(self.sums), np.float32)
        means = self.sums / self.counts[:, None]
        weight = means @ self.precision
        return weight.astype(np.float32), (-0.5 * (weight * means).sum(axis=1)).astype(np.float32)

    def of_classes(self, indices: Sequence[int]) -> "ClassSums":
        return replace(self, sums=self.sums[list(indices)], counts=self.counts[list(indices)])


@dataclass(frozen=True)
class Head:
    weight: np.ndarray  # float32 (classes, width)
    bias: np.ndarray  # float32 (classes,)
    temperature: float = 1.0
    classes: ClassSums | None = None  # None for a checkpoint's own linear classifier

    @property
    def metric(self) -> Metric:
        return "linear" if self.classes is None else "cosine" if self.classes.precision is None else "whitened"

    def scores(self, features: np.ndarray) -> np.ndarray:
        """A linear classifier reads the features as they are; prototypes read them at unit length."""
        features = features.astype(np.float64)
        return (features if self.classes is None else unit_length(features)) @ self.weight.T + self.bias

    def with_photos(self, groups: Mapping[int, np.ndarray]) -> "Head":
        """Add embeddings to the classes with these indices; new classes follow the last.

        Other rows keep their bytes.
        """
        assert self.classes is not None
        new_rows = max(0, max(groups) + 1 - len(self.weight))
        weight, bias, sums, counts = (
            np.concatenate([array, np.zeros((new_rows, *array.shape[1:]), array.dtype)])
            for array in (self.weight, self.bias, self.classes.sums, self.classes.counts)
        )
        changed, added = list(groups), ClassSums.of(list(groups.values()), None)
        sums[changed] += added.sums
        counts[changed] += added.counts
        classes = replace(self.classes, sums=sums, counts=counts)
        weight[changed], bias[changed] = classes.of_classes(changed).rows()
        return Head(weight, bias, self.temperature, classes)

    def of_classes(self, indices: Sequence[int]) -> "Head":
        assert self.classes is not None
        kept = list(indices)
        return Head(self.weight[kept], self.bias[kept], self.temperature, self.classes.of_classes(kept))


def heads_to_bytes(heads: Mapping[str, Head]) -> bytes:
    """The head file: each head's tensors, under the name of the artifact that enrols for it."""
    tensors: dict[str, np.ndarray] = {}
    for artifact, head in heads.items():
        parts = {"weight": head.weight, "bias": head.bias, "temperature": np.array([head.temperature])}
        parts |= vars(head.classes) if head.classes else {}
        tensors |= {
            f"{artifact}/{name}": np.ascontiguousarray(part) for name, part in parts.items() if part is not None
        }
    return safetensors.numpy.save(tensors, metadata={"metric": next(iter(heads.values())).metric})


def heads_from_bytes(data: bytes) -> dict[str, Head]:
    sets: dict[str, dict[str, np.ndarray]] = {}
    for key, tensor in sorted(safetensors.numpy.load(data).items()):
        artifact, name = key.split("/")
        sets.setdefault(artifact, {})[name] = tensor
    return {
        artifact: Head(
            parts["weight"],
            parts["bias"],
            float(parts["temperature"][0]),
            ClassSums(parts["sums"], parts["counts"], parts.get("precision")) if "sums" in parts else None,
        )
        for artifact, parts in sets.items()
    }
