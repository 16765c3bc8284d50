"""From a picture file to the pixels that a model takes.

This file needs only NumPy and Pillow, because the packaged Python client holds a copy of it.
"""

import io
import math
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, ImageCms, ImageOps

MAX_PIXELS = 256_000_000
BACKGROUND = (255, 255, 255)  # what transparency is laid on
# Not EPS and the like: Pillow hands those to other programs.
PICTURE_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000")
REDUCED_DECODE_FROM_PIXELS = 2_000_000  # smaller photos decode quickly, and then match timm and transformers exactly
REDUCED_DECODE_MARGIN = 1.25  # a reduced decode stays this much larger than the resize, which still filters last
LONGEST_WHOLE_RESIZE = 8  # times the crop's area

# Pillow's own guard, which is global, stops short of a 200-megapixel phone photo.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

Picture = str | Path | IO[bytes] | Image.Image


def open_picture(file: str | Path | IO[bytes]) -> Image.Image:
    """Read the header only."""
    try:
        Image.preinit()
        return Image.open(file, formats=("JPEG", "PNG"))
    except Image.UnidentifiedImageError:
        Image.init()  # the other decoders take a while to import
        return Image.open(file, formats=[name for name in PICTURE_FORMATS if name in Image.OPEN])


def picture_pixels(picture: Picture, geometry: Mapping[str, Any], margin: tuple[int, int] = (0, 0)) -> np.ndarray:
    """uint8 (height, width, 3), upright and in sRGB. `margin` keeps that many more rows and columns on each side."""
    if isinstance(picture, Image.Image):
        return _pixels(picture.copy(), geometry, margin)
    with open_picture(picture) as image:
        return _pixels(image, geometry, margin)


def _pixels(image: Image.Image, geometry: Mapping[str, Any], margin: tuple[int, int]) -> np.ndarray:
    pixel_count = image.width * image.height
    if pixel_count > MAX_PIXELS:
        raise ValueError(f"{pixel_count / 1e6:.0f} megapixels is past the limit of {MAX_PIXELS // 10**6}")
    stored_size = image.size
    if pixel_count > REDUCED_DECODE_FROM_PIXELS:
        side = math.ceil(REDUCED_DECODE_MARGIN * max(geometry["resize_height"], geometry["resize_width"]))
        image.draft(None, (side, side))
    reduction = max(stored_size) / max(image.size)
    profile = image.info.get("icc_profile")
    ImageOps.exif_transpose(image, in_place=True)
    # A reduced decode rounds its size up, so the shape of the resize comes from the stored size.
    upright = sorted(stored_size, reverse=image.width > image.height) if reduction > 1 else image.size
    cropped = _resize_and_crop(_opaque(image), upright[0], upright[1], geometry, margin)
    return np.asarray(_in_srgb(cropped, profile))


def _opaque(image: Image.Image) -> Image.Image:
    """An 8-bit L, RGB or CMYK picture."""
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.asarray(image)
        white = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        grey = np.rint(np.clip(values * np.float32(255 / white), 0, 255)).astype(np.uint8)
        if "transparency" in image.info:
            grey[values == image.info["transparency"]] = BACKGROUND[0]
        return Image.fromarray(grey)
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        flat = Image.new("RGB", image.size, BACKGROUND)
        flat.paste(layer, mask=layer)
        return flat
    return image if image.mode in ("L", "RGB", "CMYK") else image.convert("RGB")


def _resize_and_crop(
    image: Image.Image, width: int, height: int, geometry: Mapping[str, Any], margin: tuple[int, int]
) -> Image.Image:
    new_width, new_height = geometry["resize_width"], geometry["resize_height"]
    if not geometry["stretch"]:
        if new_width * height >= new_height * width:
            new_height = new_width * height // width
        else:
            new_width = new_height * width // height
    offset = round if geometry["crop_rounding"] == "even" else math.floor
    left = offset((new_width - geometry["width"]) / 2) - margin[1]
    top = offset((new_height - geometry["height"]) / 2) - margin[0]
    crop_width, crop_height = geometry["width"] + 2 * margin[1], geometry["height"] + 2 * margin[0]
    resample = Image.Resampling[geometry["filter"].upper()]
    if new_width * new_height <= LONGEST_WHOLE_RESIZE * crop_width * crop_height:
        return image.resize((new_width, new_height), resample).crop((left, top, left + crop_width, top + crop_height))
    # Resizing all of a very long picture could take gigabytes.
    across, down = image.width / new_width, image.height / new_height
    right, bottom = min((left + crop_width) * across, image.width), min((top + crop_height) * down, image.height)
    return image.resize((crop_width, crop_height), resample, box=(left * across, top * down, right, bottom))


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    transform = _transform_to_srgb(profile, image.mode) if profile else None
    return image.convert("RGB") if transform is None else transform.apply(image)


@lru_cache(maxsize=8)
def _transform_to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if (source.profile.profile_description or "").startswith("sRGB"):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None  # viewers ignore a broken profile too
