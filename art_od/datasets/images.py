"""Decoding pictures into upright 8-bit RGB."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from art_od.core.errors import UsageError, one_line

MAX_PIXELS = 80_000_000
SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_QUARTER_TURNS = {5, 6, 7, 8}


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


def picture_size(path: Path, recorded: tuple[int, int] | None = None) -> tuple[int, int]:
    """(height, width) as `read_picture` will give it, from the file's header alone."""
    with _opened(path) as picture:
        return _orientation(path, picture, recorded)[0]


def read_picture(path: Path, recorded: tuple[int, int] | None = None) -> Tensor:
    """(3, H, W) uint8. EXIF rotation applies, unless the `recorded` (height, width) shows that the boxes ignore it."""
    with _opened(path) as picture:
        return to_tensor(ImageOps.exif_transpose(picture) if _orientation(path, picture, recorded)[1] else picture)


def to_tensor(picture: Image.Image) -> Tensor:
    if picture.mode.startswith("I;16"):  # Pillow's own conversion clips at 255 instead of scaling.
        picture = Image.fromarray(np.round(np.asarray(picture) / 257).astype(np.uint8))
    elif picture.mode in ("I", "F"):
        raise ValueError("32-bit pixels have no known range; save it with 8 or 16 bits")
    return torch.from_numpy(np.array(picture.convert("RGB"))).permute(2, 0, 1)


def to_picture(image: Tensor) -> Image.Image:
    return Image.fromarray(image.permute(1, 2, 0).contiguous().numpy())


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as picture:
            if picture.width * picture.height > MAX_PIXELS:
                raise UsageError(f"{path}: {picture.width}x{picture.height} is over the limit of {MAX_PIXELS:,} pixels")
            yield picture
    except UsageError:
        raise
    except FileNotFoundError as error:
        raise UsageError(f"{path}: this image is missing") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UsageError(f"{path}: cannot read this image: {one_line(error)}") from error


def _orientation(path: Path, picture: Image.Image, recorded: tuple[int, int] | None) -> tuple[tuple[int, int], bool]:
    """The size to use, and whether it comes from applying the EXIF orientation."""
    stored = (picture.height, picture.width)
    # The base class reads the header only, where the PNG plugin would decode the whole file.
    turned = Image.Image.getexif(picture).get(ExifTags.Base.Orientation) in _QUARTER_TURNS
    upright = (picture.width, picture.height) if turned else stored
    if recorded is None or recorded == upright:
        return upright, True
    if recorded == stored:
        return stored, False
    raise UsageError(f"{path}: the image is {upright[1]}x{upright[0]}, but its record says {recorded[1]}x{recorded[0]}")
