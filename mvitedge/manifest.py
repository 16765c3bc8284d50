"""The schema of a bundle's manifest.json. docs/formats.md describes each field."""

import json
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from mvitedge.artifacts import ARTIFACTS, MAIN
from mvitedge.limits import MAX_CLASSES
from mvitedge.preprocessing import Preprocessing
from mvitedge.records import Record

Checksum = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Metric = Literal["cosine", "whitened", "linear"]


class Architecture(Record):
    name: str
    heads: tuple[int, ...]
    icarl: bool
    embedding_width: int
    parameters: int


class Origin(Record):
    name: str
    layout: str
    weights_key: str | None = None


class Measure(Record):
    """One comparison. A cosine must reach its limit, and an error must stay within it."""

    output: str
    name: Literal["relative error", "error over range", "cosine", "mean cosine", "mismatches"]
    value: float | None  # None where the output was not a finite number, or had the wrong shape
    limit: float

    @property
    def is_cosine(self) -> bool:
        return self.name.endswith("cosine")

    @property
    def passed(self) -> bool:
        return self.value is not None and (self.value >= self.limit if self.is_cosine else self.value <= self.limit)

    @property
    def figure(self) -> str:
        return "not a number" if self.value is None else f"{self.value:.5f}" if self.is_cosine else f"{self.value:.2g}"

    def __str__(self) -> str:
        bound = "at least" if self.is_cosine else "at most"
        return f"{self.output} {self.name} {self.figure} (limit: {bound} {self.limit:g})"


class Parity(Record):
    passed: bool
    execution: Literal["native", "interpreted"]
    generated_inputs: int
    photos: int
    measures: tuple[Measure, ...] = Field(min_length=1)  # the first is the embedding's

    @property
    def headline(self) -> str:
        return f"{self.measures[0].name} {self.measures[0].figure}"


class Artifact(Record):
    sha256: Checksum
    size_bytes: int
    parity: Parity  # on the test vectors, with the present classes
    photo_parity: Parity | None = None  # at export, with the user's photos
    partitions: dict[str, int] = Field(default_factory=dict)  # estimated, by mobile provider
    compression: dict[str, float] = Field(default_factory=dict)


class Description(Record):
    """What the model is: the part of a manifest that does not depend on the saved files."""

    format: Literal["mvitedge bundle"] = "mvitedge bundle"
    format_version: Literal[1] = 1
    labels: list[str] = Field(min_length=1, max_length=MAX_CLASSES)
    preprocessing: Preprocessing
    architecture: Architecture
    source: Origin
    backbone_hash: Checksum
    metric: Metric
    dynamic_batch: bool
    tools: dict[str, str]

    def artifact_metadata(self) -> dict[str, str]:
        """What each artifact says about itself, so that it is usable without its bundle."""
        return {
            "labels": json.dumps(self.labels, ensure_ascii=False),
            "preprocessing": self.preprocessing.model_dump_json(),
            "metric": self.metric,
            "backbone_hash": self.backbone_hash,
        }

    def mismatches(self, metadata: Mapping[str, str]) -> list[str]:
        """The entries of an artifact's metadata that say something else."""
        expected = self.artifact_metadata()
        return [key for key in expected if _meaning(metadata.get(key, "")) != _meaning(expected[key])]


def _meaning(text: str) -> object:
    """JSON is compared by value, so that another release's spacing or number format is no mismatch."""
    try:
        return json.loads(text)
    except ValueError:
        return text


class Manifest(Description):
    artifacts: dict[str, Artifact]
    head_sha256: Checksum
    vectors_sha256: Checksum

    @model_validator(mode="after")
    def _check_artifact_names(self) -> Self:
        """Only the fixed names are allowed, so a manifest cannot point outside its folder."""
        if unknown := self.artifacts.keys() - ARTIFACTS.keys():
            raise ValueError(f"{min(unknown)!r} is not the name of an artifact inside a bundle")
        if MAIN not in self.artifacts:
            raise ValueError(f"{MAIN} is not listed")
        return self
