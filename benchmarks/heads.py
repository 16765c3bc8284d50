"""Accuracy and calibration of the prototype heads on the grocery photos, with a frozen backbone."""

import tempfile
from pathlib import Path

from common import backbones, data_folder, save

import mvitedge

TRAIN, TEST = (data_folder() / "grocery" / split for split in ("train", "test"))


def measure(model: str, preprocess: str | None, metric: str, scratch: Path) -> dict[str, object]:
    for index, folder in enumerate(sorted(TRAIN.iterdir())):
        part = scratch / ("first" if index < 2 else "rest")
        part.mkdir(exist_ok=True)
        (part / folder.name).symlink_to(folder.resolve())
    options = {"preprocess": preprocess, "metric": metric, "formats": "onnx"}
    bundles = {
        "all at once": mvitedge.export(model, scratch / "whole", classes=TRAIN, **options),
        "grown from two classes": mvitedge.add(
            mvitedge.export(model, scratch / "grown", classes=scratch / "first", **options), scratch / "rest"
        ),
    }
    return {
        name: mvitedge.evaluate(bundle, TEST).model_dump(include={"top1", "top5", "calibration_error"})
        for name, bundle in bundles.items()
    }


if __name__ == "__main__":
    results = {}
    for name in ("xxs_backbone", "resnet18"):
        for metric in ("cosine", "whitened"):
            with tempfile.TemporaryDirectory() as scratch:
                results[f"{name}, {metric}"] = measure(*backbones()[name], metric, Path(scratch))
    save("heads", results)
