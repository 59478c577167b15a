"""A picture with its boxes."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import torch
from matplotlib import colormaps
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from art_od.core.detections import Detections
from art_od.core.errors import UsageError
from art_od.datasets.images import read_picture, to_tensor

ImageLike: TypeAlias = str | os.PathLike[str] | Image.Image | np.ndarray | Tensor
Found: TypeAlias = Detections | Mapping[str, np.ndarray | Tensor]

_LONGEST_SIDE = 1280


def drawn(image: Tensor, found: Detections, class_names: Sequence[str]) -> Image.Image:
    """`image` is (3, H, W) in 8 bits. A large one is shown smaller."""
    picture = Image.fromarray(image.permute(1, 2, 0).numpy())
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    pen = ImageDraw.Draw(picture)
    font = ImageFont.load_default(max(12, picture.width // 45))
    boxes = (found.boxes * picture.width / image.shape[2]).tolist()
    for box, label, score in reversed(list(zip(boxes, found.labels.tolist(), found.scores.tolist(), strict=True))):
        colour = colormaps["Dark2"](label % 8, bytes=True)[:3]
        text = f"{class_names[label]} {score:.2f}"
        corner = max(box[0], 0), max(box[1], 0)
        pen.rectangle((*box[:2], max(box[0], box[2]), max(box[1], box[3])), outline=colour, width=2)
        pen.rectangle(pen.textbbox(corner, text, font), fill=colour)
        pen.text(corner, text, "white", font)
    return picture


def draw(
    image: ImageLike,
    found: Found | Sequence[Found],
    class_names: Sequence[str] | None = None,
    *,
    confidence: float = 0.0,
) -> Image.Image:
    """`image` with the boxes of `found` that score above `confidence`, as a Pillow image, which a notebook shows.

    `image` is a path, a Pillow image, or an array or tensor in either layout, from 0 to 1 or to 255. `found` is
    `Detections`, or one of the dicts of `predict`. Both may be a batch of one. Without `class_names`, boxes show their
    labels' numbers. An image with a side over 1,280 pixels is shown smaller.
    """
    if isinstance(found, list | tuple) and len(found) == 1:
        (found,) = found
    if not isinstance(found, Detections | Mapping):
        raise UsageError("draw takes the detections of one image, such as victim.predict(x)[0]")
    found = (found if isinstance(found, Detections) else Detections.from_dict(found)).to("cpu")
    count = max(found.labels.tolist(), default=-1) + 1
    if class_names is not None and count > len(class_names):
        raise UsageError(f"a box has the label {count - 1}, and there are only {len(class_names)} class names")
    return drawn(_in_eight_bits(image), found.above(confidence), class_names or [*map(str, range(count))])


def _in_eight_bits(image: ImageLike) -> Tensor:
    if isinstance(image, Image.Image):
        return to_tensor(image)
    if isinstance(image, str | os.PathLike):
        return read_picture(Path(image))
    pixels = image.detach().cpu() if isinstance(image, Tensor) else torch.from_numpy(np.array(image))
    pixels = pixels.squeeze(0) if pixels.ndim == 4 else pixels
    if pixels.ndim != 3 or 3 not in pixels.shape[::2]:
        raise UsageError(f"draw takes one RGB image, not an array shaped {tuple(pixels.shape)}")
    scale = 255 if pixels.is_floating_point() and pixels.max() <= 1.5 else 1
    return ((pixels if len(pixels) == 3 else pixels.permute(2, 0, 1)).float() * scale).round().clamp(0, 255).byte()
