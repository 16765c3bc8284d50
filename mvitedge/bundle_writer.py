"""Finishes a bundle in its staging folder: heads, parity gate, checksums, manifest and report."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mvitedge.artifacts import ARTIFACTS
from mvitedge.bundle import HEAD, MANIFEST, VECTORS
from mvitedge.checksums import checksum, size_of, write_checksummed
from mvitedge.errors import CheckError
from mvitedge.formats import coreml_head, onnx_head
from mvitedge.heads import Head, heads_to_bytes
from mvitedge.manifest import Artifact, Description, Manifest, Parity
from mvitedge.measurements import Measurements
from mvitedge.parity import MEAN_COSINE
from mvitedge.progress import stage
from mvitedge.report.page import write_report
from mvitedge.runtimes import open_runner
from mvitedge.vectors import Reference
from mvitedge.verification import failure, run_gate

REPLACE_HEAD = {"onnx": onnx_head.replace_head, "coreml": coreml_head.replace_head}


@dataclass(frozen=True)
class Backbone:
    """What is known of an artifact whatever its classes are."""

    partitions: dict[str, int] = field(default_factory=dict)
    compression: dict[str, float] = field(default_factory=dict)
    photo_parity: Parity | None = None
    advice: str = ""  # said after a miss


def seal(
    folder: Path,
    description: Description,
    backbones: Mapping[str, Backbone],
    heads: Mapping[str, Head],
    vectors: Reference,
    photos: Reference | None = None,
    measurements: Measurements | None = None,
) -> Manifest:
    """Give each backbone in `folder` its head, and gate the saved file. Raises CheckError on a miss."""
    artifacts = {}
    for name, backbone in backbones.items():
        kind, path = ARTIFACTS[name], folder / name
        head = heads[kind.enrolled_through]
        with stage(f"Checking {name}"):
            REPLACE_HEAD[kind.format](path, head, description.labels, description.artifact_metadata())
            runner = open_runner(path)
            results = [run_gate(runner, kind.precision, description, head, vectors)]
            if photos is not None:
                # A mean is taken over the photos alone. A range of scores needs varied inputs, which photos may not be.
                inputs = photos if kind.precision in MEAN_COSINE else vectors + photos
                results.append(run_gate(runner, kind.precision, description, head, inputs, len(photos.images)))
        for parity in reversed(results):
            if not parity.passed:
                raise CheckError(f"{failure(name, parity)} {backbone.advice}Nothing was written.")
        artifacts[name] = Artifact(
            sha256=checksum(path),
            size_bytes=size_of(path),
            parity=results[0],
            photo_parity=backbone.photo_parity if photos is None else results[1],
            partitions=backbone.partitions,
            compression=backbone.compression,
        )
    manifest = Manifest(
        **{name: getattr(description, name) for name in Description.model_fields},
        artifacts=artifacts,
        head_sha256=write_checksummed(folder / HEAD, heads_to_bytes(heads)),
        vectors_sha256=write_checksummed(folder / VECTORS, vectors.to_bytes()),
    )
    manifest.write(folder / MANIFEST)
    write_report(folder, manifest, measurements or Measurements())
    return manifest
