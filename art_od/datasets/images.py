"""Decoding pictures into upright 8-bit RGB."""

import io
import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, ImageFile, ImageOps
from torch import Tensor

from art_od.core.batching import Size
from art_od.core.errors import UsageError, one_line
from art_od.core.identity import digest

# Once Ultralytics is imported, Pillow answers a file that it does not know by importing a reader of HEIF.
UNREADABLE = (OSError, ValueError, SyntaxError, ImportError, Image.DecompressionBombError)
MAX_PIXELS = 80_000_000
PLUGIN_SUFFIXES = {".heic", ".heif", ".hif", ".jxl"}
"""Pillow needs a plugin for these. They count as images, so that they are reported instead of overlooked."""
_ENDINGS = "avif bmp dib gif j2k jfif jp2 jpe jpeg jpg jpx mpo pbm pgm png pnm ppm tga tif tiff webp"
SUFFIXES = {f".{end}" for end in _ENDINGS.split()} | PLUGIN_SUFFIXES
_JPEG_END = b"\xff\xd9"
_PROPER_ENDS = (_JPEG_END, b"IEND\xaeB`\x82")
_QUARTER_TURNS = {5, 6, 7, 8}
_ZEROS = 1024


class Source(typing.Protocol):
    """Where an image's pixels come from. `recorded` is the height and width that its annotations assume."""

    def size(self, recorded: Size | None = None) -> Size:
        """As `read` will give it."""

    def read(self, recorded: Size | None = None) -> Tensor:
        """(3, H, W) uint8."""

    def content(self) -> str:
        """A digest. It raises for damage that is cheap to find."""

    def doubt(self) -> str | None:
        """What may be wrong with images like this one, though they can be read."""


@dataclass(frozen=True)
class Picture:
    """An image file, or one that is `embedded` in another, in which case `path` only names it."""

    path: Path
    embedded: Callable[[], bytes] | None = None

    def size(self, recorded: Size | None = None) -> Size:
        with self._opened() as picture:
            return self._orientation(picture, recorded)[0]

    def read(self, recorded: Size | None = None) -> Tensor:
        """EXIF rotation applies, unless the `recorded` size shows that the boxes ignore it."""
        with self._opened() as picture:
            if self._orientation(picture, recorded)[1]:
                ImageOps.exif_transpose(picture, in_place=True)
            return to_tensor(picture)

    def content(self) -> str:
        """A file that does not end as its format should is decoded, to see whether it is cut short."""
        if not (content := self._bytes()).endswith(_PROPER_ENDS):
            with self._opened() as picture:
                picture.load()
        return digest(content)

    def doubt(self) -> str | None:
        with self._opened() as picture:
            if picture.format in ("JPEG", "MPO") and _has_zeroed_data(picture, self._bytes()):
                return "may be damaged, since a long stretch of their JPEG data is zero"
            is_deep = _is_deep_grey(picture) or any(";16" in str(tile[3]) for tile in picture.tile)
            if is_deep and to_tensor(picture).max() <= 64:
                return (
                    "have 16 bits and use 14 or fewer, so they are read as nearly black; "
                    "scale them to the full range, or save them with 8 bits"
                )
        return None

    def _bytes(self) -> bytes:
        return self.embedded() if self.embedded else self.path.read_bytes()

    @contextmanager
    def _opened(self) -> Iterator[ImageFile.ImageFile]:
        try:
            with Image.open(io.BytesIO(self.embedded()) if self.embedded else self.path) as picture:
                check_pixels((picture.height, picture.width), self.path)
                yield picture
        except UsageError:
            raise
        except FileNotFoundError as error:
            raise UsageError(f"{self.path}: this image is missing") from error
        except UNREADABLE as error:
            cause = one_line((error.__context__ if isinstance(error, ImportError) else None) or error)
            if needs_plugin(self.path):
                cause = f"Pillow has no reader for {self.path.suffix} files; convert it to JPEG or PNG"
            raise UsageError(f"{self.path}: cannot read this image: {cause}") from error

    def _orientation(self, picture: Image.Image, recorded: Size | None) -> tuple[Size, bool]:
        """The size to use, and whether it comes from applying the EXIF orientation."""
        stored = (picture.height, picture.width)
        # The base class reads the header only, where the PNG plugin would decode the whole file.
        orientation = Image.Image.getexif(picture).get(ExifTags.Base.Orientation)
        if picture.format == "TIFF":  # Pillow turns these itself.
            orientation = None
        upright = (picture.width, picture.height) if orientation in _QUARTER_TURNS else stored
        if recorded == stored != upright:
            return stored, False
        check_recorded(upright, recorded, self.path)
        return upright, orientation is not None


def read_picture(path: Path) -> Tensor:
    return Picture(path).read()


def needs_plugin(path: Path) -> bool:
    return (suffix := path.suffix.lower()) in PLUGIN_SUFFIXES and suffix not in Image.registered_extensions()


def check_pixels(size: Size, source: object) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise UsageError(f"{source}: {size[1]}x{size[0]} is over the limit of {MAX_PIXELS:,} pixels")


def check_recorded(size: Size, recorded: Size | None, source: object) -> None:
    if recorded is not None and recorded != size:
        raise UsageError(f"{source}: the image is {size[1]}x{size[0]}, but its record says {recorded[1]}x{recorded[0]}")


def to_tensor(picture: Image.Image) -> Tensor:
    if _is_deep_grey(picture):  # Pillow's own conversion clips at 255 instead of scaling.
        picture = Image.fromarray(np.round(np.asarray(picture) / np.float32(257)).astype(np.uint8))
    elif picture.mode in ("I", "F"):
        raise ValueError("32-bit pixels have no known range; save it with 8 or 16 bits")
    return torch.from_numpy(np.array(picture if picture.mode == "RGB" else picture.convert("RGB"))).permute(2, 0, 1)


def to_picture(image: Tensor) -> Image.Image:
    if len(image) == 3 and image.is_contiguous():  # Pillow joins planes several times faster than torch.
        return Image.merge("RGB", [Image.fromarray(plane) for plane in image.numpy()])
    return Image.fromarray(image.permute(1, 2, 0).contiguous().numpy())


def _is_deep_grey(picture: Image.Image) -> bool:
    """Pillow gives a 16-bit PGM the mode of 32 bits."""
    return picture.mode.startswith("I;16") or (picture.mode == "I" and picture.format == "PPM")


def _has_zeroed_data(picture: Image.Image, content: bytes) -> bool:
    """A decoder passes over a lost block of a disk in silence. Large areas of one colour can be coded as zeros too."""
    start = picture.fp.tell()  # type: ignore[attr-defined]
    if not 0 <= content.find(bytes(_ZEROS), start) < content.find(_JPEG_END, start):
        return False
    picture.draft(None, (1, 1))
    blocks = np.asarray(picture.convert("RGB"))
    is_flat = ((blocks[1:, 1:] == blocks[:-1, 1:]) & (blocks[1:, 1:] == blocks[1:, :-1])).all(2)
    return bool(is_flat.sum() < max(_ZEROS / 2, is_flat.size / 20))
