"""The resizing and padding of a config's test pipeline, done differentiably."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from art_od.core.errors import UsageError
from art_od.estimators.frames import Frame
from art_od.estimators.mmdet.compat.configs import type_of

_INTERPOLATIONS = {"bilinear": ("linear", "smooth"), "bicubic": ("cubic", "smooth-cubic")}
"""With OpenCV, and with Pillow."""


@dataclass(frozen=True, kw_only=True)
class Geometry:
    """Sizes are (height, width), where mmdet's configs have the width first."""

    scale: tuple[int, int] | None = None
    keep_ratio: bool = True
    rounding: float = 0.5
    """Added to each side before its fraction is cut off."""
    interpolation: str = "linear"
    pad_size: tuple[int, int] | None = None
    pad_to_square: bool = False
    pad_divisor: int = 1
    pad_colour: tuple[float, ...] = (0, 0, 0)
    """Blue, green and red, from 0 to 255."""

    @classmethod
    def of(cls, pipeline: list[Any]) -> Geometry:
        fields: dict[str, Any] = {}
        for step in pipeline:
            kind = type_of(step)
            if kind in ("Resize", "FixScaleResize") and not fields:
                fields |= _resizing(step)
            elif kind == "Pad" and step.get("padding_mode", "constant") == "constant":
                fields |= _padding(step)
            elif not kind.startswith(("Load", "Pack")):
                raise UsageError(f"the test pipeline's step {kind} has no differentiable version; use Resize and Pad")
        return cls(**fields)

    def with_size(self, size: int) -> Geometry:
        """The same steps, scaled so that the shorter side of the resize is `size`."""
        if self.scale is None:
            return replace(self, scale=(size, 100 * size), keep_ratio=True)
        height, width = (side * size // min(self.scale) for side in self.scale)
        # A fixed canvas is there to suit the network's strides.
        canvas = self.pad_size and (_round_up(height, 64), _round_up(width, 64))
        return replace(self, scale=(height, width), pad_size=canvas)

    def resized_size(self, size: tuple[int, int]) -> tuple[int, int]:
        if self.scale is None or not self.keep_ratio:
            return self.scale or size
        factor = min(max(self.scale) / max(size), min(self.scale) / min(size))
        height, width = (max(int(side * factor + self.rounding), 1) for side in size)
        return height, width

    def frame(self, size: tuple[int, int]) -> Frame:
        """For RGB in [0, 1]. Padding to a divisor is left out, since the pipeline would resize such an image again."""
        inner = self.resized_size(size)
        border = self._border(inner) if self.pad_to_square or self.pad_size else (0, 0, 0, 0)
        fill = tuple(level / 255 for level in reversed(self.pad_colour))
        return Frame(inner=inner, border=border, fill=fill, interpolation=self.interpolation)

    def apply(self, images: Tensor) -> Tensor:
        """RGB in [0, 1] to what the pipeline hands to the model: resized, padded BGR from 0 to 255."""
        frame = self.frame((images.shape[-2], images.shape[-1]))
        return replace(frame, border=self._border(frame.inner)).apply(images).flip(1) * 255

    def _border(self, size: tuple[int, int]) -> tuple[int, int, int, int]:
        canvas = (max(size), max(size)) if self.pad_to_square else self.pad_size or size
        below, right = (_round_up(max(sides), self.pad_divisor) for sides in zip(canvas, size, strict=True))
        return 0, right - size[1], 0, below - size[0]


def _resizing(step: Any) -> dict[str, Any]:
    scale, mode = step.get("scale"), step.get("interpolation", "bilinear")
    if scale is None or mode not in _INTERPOLATIONS:
        raise UsageError("the test pipeline's Resize needs a `scale`, and bilinear or bicubic interpolation")
    return {
        "scale": (scale, scale) if isinstance(scale, int) else (scale[1], scale[0]),
        "keep_ratio": step.get("keep_ratio", False),
        "rounding": 0 if type_of(step) == "FixScaleResize" else 0.5,
        "interpolation": _INTERPOLATIONS[mode][step.get("backend") == "pillow"],
    }


def _padding(step: Any) -> dict[str, Any]:
    size, colour = step.get("size"), step.get("pad_val", 0)
    colour = colour.get("img", 0) if isinstance(colour, dict) else colour
    return {
        "pad_size": size and (size[1], size[0]),
        "pad_to_square": step.get("pad_to_square", False),
        "pad_divisor": step.get("size_divisor") or 1,
        "pad_colour": tuple(colour) if isinstance(colour, list | tuple) else (colour,) * 3,
    }


def _round_up(side: int, divisor: int) -> int:
    return math.ceil(side / divisor) * divisor
