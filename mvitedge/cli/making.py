"""The commands that write something."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import mvitedge
from mvitedge.cli import options
from mvitedge.cli.options import flag, option
from mvitedge.cli.terminal import print_json, print_table, say, suggest

if TYPE_CHECKING:
    from mvitedge.bundle import Bundle


def demo(
    output: Annotated[Path, option("DIR", "Where to write (default: mvitedge-demo).", "--output", "-o")] = Path(
        "mvitedge-demo"
    ),
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Train, export, grow, verify and time a small classifier, offline."""
    from mvitedge.cli import summaries

    result = mvitedge.demo(output, force=force)
    if as_json:
        print_json({"bundle": result.bundle.path, **dict(result.evaluation), "latencies": result.latencies})
        return
    say()
    summaries.print_bundle(result.bundle)
    say()
    summaries.print_evaluation(result.evaluation)
    say()
    summaries.print_latencies(result.latencies)
    say()
    say(f"The report is {result.bundle.path / 'report.html'}")
    photo = min((output / "photos" / "test").glob("*/*.png"))
    suggest(
        ("predict", result.bundle.path, photo),
        ("package", result.bundle.path, "--platform", "web", "-o", output / "web"),
    )


def export(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A weights file, model folder, Hugging Face id or learner.")
    ],
    output: Annotated[Path, option("BUNDLE", "The folder to write.", "--output", "-o")],
    classes: Annotated[Path | None, option("PHOTOS", "Make the head from these class folders.", "--classes")] = None,
    labels: Annotated[Path | None, option("FILE", "Names for the checkpoint's own classes.", "--labels")] = None,
    metric: Annotated[
        str | None, option("cosine|whitened", "Default: whitened; cosine for a learner.", "--metric")
    ] = None,
    formats: Annotated[str | None, option("onnx,coreml", "Default: both.", "--formats")] = None,
    compress: Annotated[str, option("fp16,w8,int8", "Also write these smaller files.", "--compress")] = "",
    calibration: Annotated[
        Path | None, option("PHOTOS", "Photos to calibrate on (default: --classes).", "--calibration")
    ] = None,
    dynamic_batch: Annotated[bool, flag("--dynamic-batch", "Let the ONNX files take any batch size.")] = False,
    preprocess: options.Preprocess = None,
    size: options.Size = None,
    resize: options.Resize = None,
    stretch: options.Stretch = False,
    resize_filter: options.Filter = None,
    mean: options.Mean = None,
    std: options.Std = None,
    channel_order: options.ChannelOrder = None,
    heads: options.Heads = None,
    weights_key: options.WeightsKey = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Write ONNX and Core ML files, and prove that they match PyTorch."""
    bundle = mvitedge.export(
        model,
        output,
        classes=classes,
        labels=labels,
        preprocess=preprocess,
        size=size,
        overrides=options.overrides(resize, stretch, resize_filter, mean, std, channel_order),
        heads=options.head_counts(heads),
        weights_key=weights_key,
        metric=metric,
        formats=formats,
        compress=compress,
        calibration=calibration,
        dynamic_batch=dynamic_batch,
        force=force,
    )
    _print_written(bundle, as_json)


def add(bundle: options.BundlePath, photos: options.Photos, as_json: options.Json = False) -> None:
    """Add classes, or more photos of known ones, with no training."""
    _print_written(mvitedge.add(bundle, photos), as_json)


def remove(
    bundle: options.BundlePath,
    labels: Annotated[list[str], typer.Argument(metavar="LABEL...", help="The classes to take out.")],
    as_json: options.Json = False,
) -> None:
    """Take classes out of a bundle."""
    _print_written(mvitedge.remove(bundle, labels), as_json)


def learn(
    learner: Annotated[Path, typer.Argument(metavar="LEARNER", help="The learner folder; the first step makes it.")],
    photos: options.Photos,
    backbone: Annotated[
        str | None,
        option(
            "MODEL",
            "First step: a checkpoint, or mobilevit_xxs, _xs, _s, resnet18 or resnet32 from scratch.",
            "--backbone",
        ),
    ] = None,
    memory: Annotated[int | None, option("N", "Exemplars kept over all classes (default: 2000).", "--memory")] = None,
    epochs: Annotated[int | None, option("N", "Passes over the photos (default: by backbone).", "--epochs")] = None,
    lr: Annotated[float | None, option("X", "The learning rate (default: by backbone).", "--lr")] = None,
    batch_size: Annotated[int | None, option("N", "Photos in a batch (default: by backbone).", "--batch-size")] = None,
    flip: Annotated[
        bool | None, flag("--flip/--no-flip", "Mirror photos in training (default: as in the last step, or yes).")
    ] = None,
    seed: Annotated[int | None, option("N", "Default: 0.", "--seed")] = None,
    device: Annotated[str | None, option("cpu|cuda|mps", "Default: the fastest present.", "--device")] = None,
    preprocess: options.Preprocess = None,
    size: options.Size = None,
    resize: options.Resize = None,
    stretch: options.Stretch = False,
    resize_filter: options.Filter = None,
    mean: options.Mean = None,
    std: options.Std = None,
    channel_order: options.ChannelOrder = None,
    heads: options.Heads = None,
    weights_key: options.WeightsKey = None,
    as_json: options.Json = False,
) -> None:
    """Train one iCaRL step on new classes, without forgetting the old."""
    from mvitedge.wording import counted

    state = mvitedge.learn(
        learner,
        photos,
        backbone=backbone,
        preprocess=preprocess,
        size=size,
        overrides=options.overrides(resize, stretch, resize_filter, mean, std, channel_order),
        heads=options.head_counts(heads),
        weights_key=weights_key,
        memory=memory,
        epochs=epochs,
        lr=lr,
        batch_size=batch_size,
        flip=flip,
        seed=seed,
        device=device,
    )
    exemplars = sum(map(len, state.exemplars))
    if as_json:
        print_json({"learner": learner, "labels": state.labels, "exemplars": exemplars, "steps": state.steps})
        return
    say(f"{learner}: {counted(len(state.labels), 'class')}, {counted(exemplars, 'exemplar')} of {state.memory:,}")
    say()
    rows = [
        (
            number,
            step.new_classes,
            step.photos,
            step.recipe.epochs,
            f"{step.recipe.optimizer} {step.recipe.lr:g}",
            step.device,
            f"{step.loss:.3g}",
        )
        for number, step in enumerate(state.steps, start=1)
    ]
    print_table(("step", "new classes", "photos", "epochs", "rate", "device", "last loss"), rows)
    suggest(("export", learner, "-o", "BUNDLE"))


def package(
    bundle: options.BundlePath,
    platform: Annotated[str, option("android|ios|web|python", "Whose developer it is for.", "--platform")],
    output: Annotated[Path, option("DIR", "The folder to write.", "--output", "-o")],
    artifact: Annotated[
        str | None, option("FILE", "Which of the bundle's models to ship (default: the uncompressed).", "--artifact")
    ] = None,
    web_runtime: Annotated[
        Path | None, option("DIR", "web: an installed onnxruntime-web (default: npm fetches it).", "--web-runtime")
    ] = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Write the model, labels and client that an app needs."""
    from mvitedge.wording import file_size

    result = mvitedge.package(bundle, platform, output, artifact=artifact, web_runtime=web_runtime, force=force)
    if as_json:
        print_json({"package": output, **dict(result)})
        return
    rows = [
        (name, file_size(size), f"passed, {result.parity[name].headline}" if name in result.parity else "")
        for name, size in result.files.items()
    ]
    print_table(("file", "size", "parity"), rows)
    say()
    say(f"Next: read {output / 'README.md'}")


def _print_written(bundle: "Bundle", as_json: bool) -> None:
    if as_json:
        print_json({"bundle": bundle.path, **dict(bundle.manifest)})
        return
    from mvitedge.cli.summaries import print_bundle

    print_bundle(bundle)
    suggest(("eval", bundle.path, "TEST_PHOTOS", "--save"), ("bench", bundle.path))
