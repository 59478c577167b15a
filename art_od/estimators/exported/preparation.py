"""How a photograph becomes an exported network's input, and how its boxes come back."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from art_od.core.batching import Size
from art_od.core.constants import constant
from art_od.core.errors import UsageError
from art_od.estimators.frames import Frame
from art_od.estimators.resizing import normalise

FITS = ("stretch", "letterbox", "top-left", "shorter-side", "none")
FREE_FITS = ("shorter-side", "none")
"""Those whose result has a size that depends on the photograph."""
SETTINGS = ("fit", "pad", "order", "mean", "std")
"""The options that say how an image of any size is prepared."""
ORDERS = ("rgb", "bgr")
IMAGENET = {"mean": (123.675, 116.28, 103.53), "std": (58.395, 57.12, 57.375)}
_SMALLEST_SIDE, _LARGEST_SIDE = 8, 8192
_LONGEST = 1333 / 800  # The limit on the longer side in DETR's family.

Numbers = float | str | Sequence[float]


@dataclass(frozen=True)
class Placement:
    """Where a photograph lies in the network's input."""

    pixels: Tensor
    gain: tuple[float, float]
    offset: tuple[int, int]

    def back(self, boxes: Tensor) -> Tensor:
        return (boxes - constant(self.offset * 2, boxes)) / constant(self.gain * 2, boxes)


@dataclass(frozen=True, kw_only=True)
class Preparation:
    """`size` is height and width. `pad`, `mean` and `std` are on the scale of 0 to 255, in the network's `order`."""

    size: Size
    fit: str
    pad: float
    order: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: str

    def changed(self, **options: Any) -> "Preparation":
        """With each of a user's options that is not `None`."""
        return replace(self, **{name: _READERS[name](name, v) for name, v in options.items() if v is not None})

    def frame(self, size: Size) -> Frame:
        inner, (rows, columns), left, top = self._inner_size(*size), self.size, 0, 0
        if self.fit == "letterbox":
            left, top = (columns - inner[1]) // 2, (rows - inner[0]) // 2
        border = (left, columns - inner[1] - left, top, rows - inner[0] - top)
        return Frame(
            inner=inner,
            border=border if self.fit in ("letterbox", "top-left") else (0, 0, 0, 0),
            fill=(self.pad / 255,) * 3,
            interpolation=self.interpolation,
            clips=("predictions", "candidates"),
        )

    def apply(self, images: Tensor) -> Placement:
        height, width = images.shape[-2:]
        frame = self.frame((height, width))
        pixels = pad(255 * frame.resized(images, frame.inner), frame.border, value=self.pad)
        pixels = normalise(pixels.flip(1) if self.order == "bgr" else pixels, self.mean, self.std)
        return Placement(pixels, (frame.inner[1] / width, frame.inner[0] / height), frame.border[::2])

    def as_options(self) -> dict[str, str]:
        """As they would be written in a spec."""
        mean, std = (",".join(f"{n:g}" for n in (v[:1] if len(set(v)) == 1 else v)) for v in (self.mean, self.std))
        size = f"{self.size[1]}x{self.size[0]}"
        return {"size": size, "fit": self.fit, "pad": f"{self.pad:g}", "order": self.order, "mean": mean, "std": std}

    def _inner_size(self, height: int, width: int) -> Size:
        if self.fit in ("stretch", "none"):
            return self.size if self.fit == "stretch" else (height, width)
        if self.fit == "shorter-side":
            scale = min(self.size) * min(1 / min(height, width), _LONGEST / max(height, width))
            # DETR rounds the shorter side, and cuts the longer one's fraction off.
            shorter = max(1, round(min(height, width) * scale))
            longer = int(max(height, width) * scale + 1e-6)
            return (shorter, longer) if height <= width else (longer, shorter)
        scale = min(self.size[0] / height, self.size[1] / width)
        whole = int if self.fit == "top-left" else round  # As YOLOX does, and as Ultralytics does.
        return max(1, whole(height * scale)), max(1, whole(width * scale))


def written(options: Mapping[str, str]) -> str:
    """As a part of a spec."""
    return ",".join(f"{name}={value}" for name, value in options.items())


def read_size(name: str, value: Any) -> Size:
    """One side, `WIDTHxHEIGHT`, or a pair of height and width."""
    if isinstance(value, str) and (match := re.fullmatch(r"(\d{1,9})(?:\s*[xX]\s*(\d{1,9}))?", value.strip())):
        value = int(match[2] or match[1]), int(match[1])
    sides = list(value) if isinstance(value, list | tuple) else [value] * 2
    if len(sides) != 2 or not all(isinstance(s, int) and _SMALLEST_SIDE <= s <= _LARGEST_SIDE for s in sides):
        raise UsageError(
            f"{name} takes one side, such as 640, or WIDTHxHEIGHT, from {_SMALLEST_SIDE} to {_LARGEST_SIDE} pixels"
        )
    return sides[0], sides[1]


def _read_numbers(name: str, value: Any) -> tuple[float, ...]:
    try:
        numbers = torch.tensor(
            [float(part) for part in value.split(",")] if isinstance(value, str) else value, dtype=torch.float64
        ).flatten()
    except (TypeError, ValueError):
        numbers = torch.empty(0)
    if len(numbers) not in (1, 3) or not numbers.isfinite().all():
        raise UsageError(f"{name} takes one number, or three such as 123.675,116.28,103.53; not {value!r}")
    if name == "std" and (numbers < 1).any():
        raise UsageError(f"std={value}: mean and std are on the scale of 0 to 255, so multiply both by 255")
    return tuple(numbers.expand(3).tolist())


def _read_level(name: str, value: Any) -> float:
    if not isinstance(value, int | float) or not 0 <= value <= 255:
        raise UsageError(f"{name} takes a grey level from 0 to 255, not {value!r}")
    return float(value)


def _read_choice(name: str, value: Any) -> str:
    choices = FITS if name == "fit" else ORDERS
    if str(value).lower() not in choices:
        raise UsageError(f"{name} takes {', '.join(choices[:-1])} or {choices[-1]}, not {value!r}")
    return str(value).lower()


_READERS: dict[str, Any] = {
    "fit": _read_choice,
    "pad": _read_level,
    "order": _read_choice,
    "mean": _read_numbers,
    "std": _read_numbers,
}
