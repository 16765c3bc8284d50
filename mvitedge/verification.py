"""Runs saved artifacts through the parity gate: for `verify`, and before any bundle is written."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mvitedge.artifacts import ARTIFACTS
from mvitedge.bundle import Bundle, open_bundle
from mvitedge.errors import CheckError
from mvitedge.formats.coreml_tools import why_unavailable
from mvitedge.heads import Head
from mvitedge.manifest import Description, Measure, Parity
from mvitedge.parity import compare, compare_head, misses
from mvitedge.progress import log, track
from mvitedge.runtimes import open_runner
from mvitedge.runtimes.base import Runner
from mvitedge.vectors import Reference


@dataclass(frozen=True)
class ArtifactCheck:
    artifact: str
    parity: Parity | None = None
    problem: str | None = None
    not_run: str | None = None  # why only the checksum could be checked here


@dataclass(frozen=True)
class Verification:
    checks: list[ArtifactCheck]

    @property
    def problems(self) -> list[str]:
        return [check.problem for check in self.checks if check.problem]

    @property
    def passed(self) -> bool:
        return not self.problems


def verify(bundle: str | Path | Bundle) -> Verification:
    """Check every artifact's checksum, and run it on the bundle's test vectors. No checkpoint is needed."""
    opened = open_bundle(bundle)
    heads, vectors = opened.heads(), opened.vectors()
    checks = []
    for name in track(opened.manifest.artifacts, "Verifying", len(opened.manifest.artifacts)):
        try:
            path = opened.checked_artifact(name)
            if ARTIFACTS[name].format == "coreml" and (reason := why_unavailable()):
                log.warning("Only the checksum of %s was checked: %s.", name, reason)
                checks.append(ArtifactCheck(name, not_run=reason))
                continue
            head = heads[ARTIFACTS[name].enrolled_through]
            parity = run_gate(open_runner(path), ARTIFACTS[name].precision, opened.manifest, head, vectors)
            checks.append(ArtifactCheck(name, parity, None if parity.passed else failure(name, parity)))
        except CheckError as error:
            checks.append(ArtifactCheck(name, problem=str(error)))
    return Verification(checks)


def run_gate(
    runner: Runner, precision: str, description: Description, head: Head, reference: Reference, photos: int = 0
) -> Parity:
    """`photos` says how many of the reference's inputs are the user's."""
    outputs = runner.run(reference.images)
    with np.errstate(all="ignore"):
        measures = [*compare(outputs, reference, head, precision), *compare_head(outputs, head)]
    mismatches = description.mismatches(runner.metadata)
    output = f"metadata ({', '.join(mismatches)})" if mismatches else "metadata"
    measures.append(Measure(output=output, name="mismatches", value=len(mismatches), limit=0))
    return Parity(
        passed=all(measure.passed for measure in measures),
        execution=runner.execution,
        generated_inputs=len(reference.images) - photos,
        photos=photos,
        measures=tuple(measures),
    )


def failure(name: str, parity: Parity) -> str:
    inputs = "your photos" if parity.photos else "the test vectors"
    return f"{name} ({parity.execution}) does not match PyTorch on {inputs}: {misses(parity.measures)}."
