"""Decoding pictures into upright 8-bit RGB."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from art_od.core.errors import UsageError, one_line

# Once Ultralytics is imported, Pillow answers a file that it does not know by importing a reader of HEIF.
UNREADABLE = (OSError, ValueError, SyntaxError, ImportError, Image.DecompressionBombError)
MAX_PIXELS = 80_000_000
# Pillow needs a plugin for HEIC. It is listed so that such photographs are reported instead of overlooked.
SUFFIXES = {f".{end}" for end in "avif bmp gif heic jfif jpeg jpg pgm png ppm tif tiff webp".split()}  # noqa: SIM905
_PROPER_ENDS = (b"\xff\xd9", b"IEND\xaeB`\x82")  # JPEG and PNG
_QUARTER_TURNS = {5, 6, 7, 8}


def checked_bytes(path: Path) -> bytes:
    """The file's content. One that does not end as its format should is decoded, to see whether it is cut short."""
    content = path.read_bytes()
    if not content.endswith(_PROPER_ENDS):
        with _opened(path) as picture:
            picture.load()
    return content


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
    except UNREADABLE as error:
        cause = error.__context__ if isinstance(error, ImportError) else None
        raise UsageError(f"{path}: cannot read this image: {one_line(cause or error)}") from error


def _orientation(path: Path, picture: Image.Image, recorded: tuple[int, int] | None) -> tuple[tuple[int, int], bool]:
    """The size to use, and whether it comes from applying the EXIF orientation."""
    stored = (picture.height, picture.width)
    # The base class reads the header only, where the PNG plugin would decode the whole file.
    orientation = Image.Image.getexif(picture).get(ExifTags.Base.Orientation)
    if picture.format == "TIFF":  # Pillow turns these itself.
        orientation = None
    upright = (picture.width, picture.height) if orientation in _QUARTER_TURNS else stored
    if recorded is None or recorded == upright:
        return upright, orientation is not None
    if recorded == stored:
        return stored, False
    raise UsageError(f"{path}: the image is {upright[1]}x{upright[0]}, but its record says {recorded[1]}x{recorded[0]}")
