"""How a photo becomes a network's input: the description that travels with the weights."""

import re
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, ValidationError, model_validator

from mvitedge.errors import InputError
from mvitedge.limits import INPUT_SIDE_STEP, MAX_INPUT_SIDE, MAX_RESIZE_SIDE
from mvitedge.records import Record, describe_invalid

Positive = Annotated[float, Field(gt=0)]


class Preprocessing(Record):
    """Scale the photo until it covers `resize_height` x `resize_width`, then cut `height` x `width` from the centre.

    With `stretch`, scale each side to exactly that size instead. `mean` and `std` apply to RGB in 0..1, and the
    channels are reordered last. Those three are inside every exported graph, so a client never applies them.
    """

    height: int
    width: int
    resize_height: int
    resize_width: int
    stretch: bool = False
    filter: Literal["bilinear", "bicubic", "lanczos"] = "bilinear"
    crop_rounding: Literal["even", "down"] = "even"  # of a half-pixel offset: torchvision's way, or transformers'
    mean: tuple[float, float, float] = (0.0, 0.0, 0.0)
    std: tuple[Positive, Positive, Positive] = (1.0, 1.0, 1.0)
    channel_order: Literal["rgb", "bgr"] = "rgb"

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        for side, resize in ((self.height, self.resize_height), (self.width, self.resize_width)):
            if side % INPUT_SIDE_STEP or not INPUT_SIDE_STEP <= side <= MAX_INPUT_SIDE:
                raise ValueError(
                    f"size {self.height}x{self.width} is impossible: each side must be a multiple of "
                    f"{INPUT_SIDE_STEP} up to {MAX_INPUT_SIDE}, such as --size 224 or --size 192x256"
                )
            if not side <= resize <= MAX_RESIZE_SIDE:
                raise ValueError(f"the resize ({resize}) must lie between the crop ({side}) and {MAX_RESIZE_SIDE}")
        if max(*self.mean, *self.std) > 10:
            raise ValueError("mean and std are for pixels in 0..1, so divide yours by 255")
        return self

    def network_input(self, pixels: np.ndarray) -> np.ndarray:
        """uint8 (N, H, W, 3) -> what the reference module takes."""
        mean, std = (np.array(values, np.float32).reshape(3, 1, 1) for values in (self.mean, self.std))
        normal = (graph_input(pixels) - mean) / std
        return np.ascontiguousarray(normal[:, ::-1]) if self.channel_order == "bgr" else normal


def graph_input(pixels: np.ndarray) -> np.ndarray:
    """uint8 (N, H, W, 3) -> what every ONNX file takes: float32 (N, 3, H, W), RGB in 0..1."""
    return pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C") / np.float32(255)


PRESETS = {
    "unit": Preprocessing(height=256, width=256, resize_height=288, resize_width=288),
    "imagenet": Preprocessing(
        height=224,
        width=224,
        resize_height=256,
        resize_width=256,
        mean=(0.485, 0.456, 0.406),
        std=(0.229, 0.224, 0.225),
    ),
    "cvnets": Preprocessing(height=256, width=256, resize_height=288, resize_width=288, channel_order="bgr"),
}


@dataclass(frozen=True)
class Overrides:
    """Finer options, laid over a preset or over what the source states. `resize` is for the input's short side."""

    resize: int | None = None
    stretch: bool | None = None
    filter: str | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    channel_order: str | None = None

    def given(self) -> dict[str, Any]:
        return {field.name: value for field in fields(self) if (value := getattr(self, field.name)) is not None}


Size = int | tuple[int, int] | str


def resolve(
    stated: Preprocessing | None, preset: str | Preprocessing | None, size: Size | None, overrides: Overrides | None
) -> Preprocessing:
    """What the source states, replaced by `preset`, then adjusted by `size` and `overrides`."""
    if isinstance(preset, str) and preset not in PRESETS:
        raise InputError(f"There is no preprocessing named {preset!r}. Use --preprocess {'|'.join(PRESETS)}.")
    base = PRESETS[preset] if isinstance(preset, str) else preset or stated
    if base is None:
        raise InputError(
            "These weights do not state their preprocessing, and a wrong guess gives a silently wrong model. "
            f"Add --preprocess {'|'.join(PRESETS)}, whichever they were trained with."
        )
    changes = (overrides or Overrides()).given()
    height, width = (base.height, base.width) if size is None else _parse_size(size)
    height_ratio, width_ratio = base.resize_height / base.height, base.resize_width / base.width
    if "resize" in changes:
        height_ratio = width_ratio = changes.pop("resize") / max(min(height, width), 1)
    elif changes.get("stretch"):
        height_ratio = width_ratio = 1
    sizes = {"resize_height": round(height * height_ratio), "resize_width": round(width * width_ratio)}
    return validated(base.model_dump() | sizes | {"height": height, "width": width} | changes)


def validated(values: dict[str, Any]) -> Preprocessing:
    try:
        return Preprocessing(**values)
    except ValidationError as error:
        raise InputError(f"Bad preprocessing: {describe_invalid(error)}.") from error


def _parse_size(size: Size) -> tuple[int, int]:
    if not isinstance(size, str):
        return (size, size) if isinstance(size, int) else size
    match = re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX\u00d7]\s*(\d{1,9})\s*)?", size)
    if not match:
        raise InputError(f"{size!r} is not a size. Write --size 256 or --size 192x256 (height, then width).")
    return int(match[1]), int(match[2] or match[1])
