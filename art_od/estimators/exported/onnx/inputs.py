"""Feeding a graph: the image in the form that it declares, and the inputs that only describe the image."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

from art_od.core.errors import UsageError
from art_od.estimators.exported.onnx.batches import Joined

# By name: the value for an image of this height and width. They all leave the boxes in the input's pixels.
_DESCRIPTIONS = {
    "scale_factor": lambda height, width: [1, 1],
    "im_shape": lambda height, width: [height, width],
    "image_shape": lambda height, width: [height, width],
    "orig_target_sizes": lambda height, width: [width, height],
}
_MASK = "pixel_mask"


@dataclass(frozen=True)
class Declared:
    name: str
    dtype: np.dtype
    shape: tuple[int | None, ...]

    @classmethod
    def of(cls, value: onnx.ValueInfoProto) -> "Declared":
        kind = value.type.tensor_type
        if not kind.elem_type:
            raise UsageError(f"its input {value.name} is not a tensor")
        shape = tuple(side.dim_value if side.dim_value > 0 else None for side in kind.shape.dim)
        return cls(value.name, onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type), shape)


class Inputs:
    def __init__(self, graph: onnx.GraphProto) -> None:
        weights = {each.name for each in graph.initializer}
        self.declared = [Declared.of(each) for each in graph.input if each.name not in weights]
        others = [each for each in self.declared if each.name not in (*_DESCRIPTIONS, _MASK)]
        images = [each for each in others if len(each.shape) in (3, 4) and {each.shape[-3], each.shape[-1]} & {3, None}]
        if not images:
            shown = ", ".join(f"{each.name} {each.shape}" for each in self.declared)
            raise UsageError(f"it takes no image with three channels, so it is not a detector here; it takes {shown}")
        self.image = images[0]
        if unknown := [each.name for each in others if each is not self.image]:
            known = ", ".join([*_DESCRIPTIONS, _MASK])
            raise UsageError(f"nothing is known to put in its input {unknown[0]}; beside the image it may take {known}")
        *batch, first, second, third = self.image.shape
        self._channels_last = third == 3 and first != 3
        self.size = (first, second) if self._channels_last else (second, third)
        self.batch = (batch and batch[0]) or 1
        self.black_level = None if self.image.dtype.kind == "f" else -128 if self.image.dtype == np.int8 else 0

    def feed(self, pixels: Tensor) -> dict[str, Any]:
        """One image, (1, 3, H, W), fills a larger fixed batch, and several are `Joined`. Floats are float32."""
        count, _, height, width = pixels.shape
        if self.black_level is not None:
            levels = pixels.detach().round().clamp(self.black_level, self.black_level + 255)
            pixels = levels + (pixels - pixels.detach())
        if self._channels_last:
            pixels = pixels.permute(0, 2, 3, 1)
        if self.batch > 1:
            pixels = pixels.expand(self.batch, -1, -1, -1)
        if len(self.image.shape) == 3:
            pixels = pixels.flatten(0, 1)
        fed: dict[str, Any] = {self.image.name: Joined(pixels) if count > 1 else pixels}
        for each in self.declared:
            dtype = torch.float32 if each.dtype.kind == "f" else torch.int64
            if each.name == _MASK:
                sides = (own or side for own, side in zip(each.shape, (self.batch, height, width), strict=True))
                fed[each.name] = torch.ones(*sides, dtype=dtype)
            elif each is not self.image:
                values = torch.tensor(_DESCRIPTIONS[each.name](height, width), dtype=dtype)
                fed[each.name] = values.expand(self.batch, -1) if len(each.shape) == 2 else values
        return fed

    def arrays(self, pixels: Tensor) -> dict[str, np.ndarray]:
        fed = self.feed(pixels.detach().cpu())
        return {each.name: np.ascontiguousarray(fed[each.name].numpy(), each.dtype) for each in self.declared}
