"""Options that several commands share, and the parsing of their lists."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from mvitedge.errors import InputError

if TYPE_CHECKING:
    from mvitedge.preprocessing import Overrides

Number = TypeVar("Number", int, float)


def option(metavar: str, help_text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help_text, show_default=False)


def flag(name: str, help_text: str) -> Any:
    return typer.Option(name, help=help_text, show_default=False)


BundlePath = Annotated[Path, typer.Argument(metavar="BUNDLE", help="A folder that `export` wrote.")]
Photos = Annotated[Path, typer.Argument(metavar="PHOTOS", help="A folder with one subfolder for each class.")]
Json = Annotated[bool, flag("--json", "Print only JSON on stdout.")]
Force = Annotated[bool, flag("--force", "Replace the output, if mvitedge wrote it.")]
Save = Annotated[bool, flag("--save", "Keep the result in the bundle, and show it in report.html.")]
Artifact = Annotated[
    str | None, option("FILE", "Which of the bundle's models to use (default: model.onnx).", "--artifact")
]
Provider = Annotated[str, option("cpu|cuda", "Where ONNX Runtime runs it (default: cpu).", "--provider")]
Preprocess = Annotated[
    str | None, option("unit|imagenet|cvnets", "Needed where the source states none.", "--preprocess")
]
Size = Annotated[str | None, option("N|HxW", "The input size, in multiples of 32.", "--size")]
Resize = Annotated[int | None, option("N", "The short side before the centre crop.", "--resize")]
Stretch = Annotated[bool, flag("--stretch", "Stretch photos to the size instead of cropping them.")]
Filter = Annotated[str | None, option("bilinear|bicubic|lanczos", "The resize filter.", "--filter")]
Mean = Annotated[str | None, option("R,G,B", "Subtracted from pixels in 0..1.", "--mean")]
Std = Annotated[str | None, option("R,G,B", "Divides the pixels, after the mean.", "--std")]
ChannelOrder = Annotated[str | None, option("rgb|bgr", "The order that the network was trained on.", "--channel-order")]
Heads = Annotated[str | None, option("N|N,N,N", "Attention heads (default: from the layout).", "--heads")]
WeightsKey = Annotated[str | None, option("KEY", "Which entry of a training checkpoint to take.", "--weights-key")]


def numbers(text: str, kind: Callable[[str], Number], name: str) -> tuple[Number, ...]:
    try:
        return tuple(kind(part) for part in text.strip("()[] ").split(","))
    except ValueError as error:
        raise InputError(f"{name} takes numbers with commas between them, not {text!r}.") from error


def head_counts(text: str | None) -> int | tuple[int, ...] | None:
    if text is None:
        return None
    counts = numbers(text, int, "--heads")
    return counts[0] if len(counts) == 1 else counts


def overrides(
    resize: int | None,
    stretch: bool,
    resize_filter: str | None,
    mean: str | None,
    std: str | None,
    channel_order: str | None,
) -> "Overrides":
    from mvitedge.preprocessing import Overrides

    def per_channel(text: str | None, name: str) -> tuple[float, ...] | None:
        values = None if text is None else numbers(text, float, name)
        if values and len(values) not in (1, 3):
            raise InputError(f"{name} takes one number, or three for R,G,B.")
        return values * 3 if values and len(values) == 1 else values

    return Overrides(
        resize, stretch or None, resize_filter, per_channel(mean, "--mean"), per_channel(std, "--std"), channel_order
    )
