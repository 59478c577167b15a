"""A patch, and its file: a PNG that is transparent outside the shape, with its metadata in a text chunk."""

import io
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict, get_args

import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from pydantic import BaseModel, ValidationError
from torch import Tensor
from typing_extensions import Unpack

from art_od.core.artefacts import FilePath
from art_od.core.draws import Draws
from art_od.core.errors import UsageError, one_line, unknown_name
from art_od.core.files import write_atomically
from art_od.datasets.images import read_picture, to_picture
from art_od.patches.settings import Shape

FORMAT = 1
_CHUNK = "art-od"
_OUTLINES = {
    "square": lambda x, y: torch.maximum(x.abs(), y.abs()) <= 1,
    "circle": lambda x, y: x**2 + y**2 <= 1,
    "triangle": lambda x, y: (2 * x.abs() <= 1 + y) & (y <= 1),
    "hexagon": lambda x, y: (y.abs() <= 0.866) & (x.abs() + y.abs() * 0.577 <= 1),
}
SHAPES: tuple[Shape, ...] = get_args(Shape)


def inside(shape: str, x: Tensor, y: Tensor) -> Tensor:
    """Which points lie in `shape`, where the patch's square reaches from -1 to 1."""
    return _OUTLINES[shape](x, y)


class _Metadata(BaseModel):
    format: int = FORMAT
    shape: str = "square"
    target: str | None = None
    model: str = "unknown"
    training: dict[str, Any] = {}
    hides: str | None = None


class _Description(TypedDict, total=False):
    """The fields of a `Patch` besides its pixels."""

    shape: str
    target: str | None
    model: str
    name: str
    training: dict[str, Any]
    hides: str | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Patch:
    """A printable patch, and what is known of it.

    Source: Braunegg et al., APRICOT: A Dataset of Physical Adversarial Attacks on Object Detection, ECCV 2020.
    Threat: A patch.

    Args:
        pixels: (3, S, S) in [0, 1].
        shape="square": `square`, `circle`, `triangle` or `hexagon`.
        target=None: The class that it makes a detector report.
        model="unknown": The detector that it was trained on.
        name="patch": What results call it.
        training: The settings that it was trained with, and digests of the `images`.
        hides=None: The class that it makes vanish, if that is what it is for.

    Example:
        Patch(pixels=torch.rand(3, 64, 64), target="cat").save("cat.png")
        patch = Patch.load("cat.png")
    """

    pixels: Tensor
    shape: str = "square"
    target: str | None = None
    model: str = "unknown"
    name: str = "patch"
    training: dict[str, Any] = field(default_factory=dict)
    hides: str | None = None

    def __post_init__(self) -> None:
        if self.shape not in SHAPES:
            raise unknown_name("shape", self.shape, SHAPES)

    @classmethod
    def random(cls, size: int, draws: Draws, **fields: Unpack[_Description]) -> "Patch":
        """Uniform noise."""
        return cls(pixels=torch.rand(3, size, size, generator=draws.generator), **fields)

    def picture(self) -> Image.Image:
        """RGBA. The pixels outside the shape keep their colour, so nothing is lost."""
        ticks = (2 * torch.arange(self.pixels.shape[-1]) + 1) / self.pixels.shape[-1] - 1
        alpha = inside(self.shape, ticks[None], ticks[:, None])[None]
        return to_picture((torch.cat([self.pixels.detach().cpu(), alpha]) * 255).round().byte())

    def save(self, path: FilePath) -> None:
        chunks, buffer = PngInfo(), io.BytesIO()
        metadata = _Metadata(
            shape=self.shape, target=self.target, model=self.model, training=self.training, hides=self.hides
        )
        chunks.add_itxt(_CHUNK, metadata.model_dump_json(), zip=True)
        self.picture().save(buffer, "PNG", pnginfo=chunks)
        write_atomically(Path(path), buffer.getvalue())

    @classmethod
    def load(
        cls, path: FilePath, *, target: str | None = None, shape: str | None = None, hides: str | None = None
    ) -> "Patch":
        """Any square picture. `target`, `shape` and `hides` override its metadata, which image editors drop."""
        path = Path(path).expanduser()
        pixels = read_picture(path) / 255
        if pixels.shape[1] != pixels.shape[2]:
            raise UsageError(f"{path}: a patch is square, and this is {pixels.shape[2]}x{pixels.shape[1]}")
        with Image.open(path) as picture:
            text, corner = picture.info.get(_CHUNK), picture.crop((0, 0, 1, 1)).convert("RGBA").getchannel("A")
        try:
            known = _Metadata.model_validate(json.loads(text)) if text else _Metadata()
        except (ValueError, ValidationError) as error:
            raise UsageError(f"{path}: its metadata is damaged: {one_line(error)}") from error
        if known.format > FORMAT:
            raise UsageError(f"{path}: this art-od reads patches of format {FORMAT}, not {known.format}; upgrade it")
        if not (text or shape or corner.getbbox()):
            raise UsageError(f"{path}: it has clear corners and has lost its metadata; add ,shape=circle,target=CLASS")
        facts = {"shape": shape or known.shape, "target": target or known.target, "hides": hides or known.hides}
        return cls(pixels=pixels, model=known.model, name=path.stem, training=known.training, **facts)  # type: ignore[arg-type]
