"""Operators that make, retype or rearrange tensors."""

import math
from typing import Any

import onnx
import torch
from torch import Tensor
from torch.nn import functional

from art_od.estimators.exported.onnx.graph import as_tensor
from art_od.estimators.exported.onnx.operators.table import OPERATORS, operator

OPERATORS |= {
    "Identity": lambda x: x,
    "Dropout": lambda x: [x, torch.ones_like(x, dtype=torch.bool)],
    "CastLike": lambda x, like: x.to(like.dtype),
    "Size": lambda x: torch.tensor(x.numel()),
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.int64),
    "Concat": lambda *inputs, axis: torch.cat(inputs, axis),
    "Trilu": lambda x, k=0, upper=1: x.triu(k) if upper else x.tril(k),
    "Tile": lambda x, repeats: x.repeat(repeats),
    "Transpose": lambda x, perm=None: x.permute(perm or list(range(x.ndim))[::-1]),
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, shape)),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    "Range": lambda start, limit, delta: torch.arange(start.item(), limit.item(), delta.item(), dtype=start.dtype),
    "ConstantOfShape": lambda shape, value=None: (torch.zeros(1) if value is None else value)[0].expand(shape).clone(),
}


@operator("Constant")
def constant(
    value: Any = None, value_int: Any = None, value_ints: Any = None, value_float: Any = None, value_floats: Any = None
) -> Tensor:
    return torch.as_tensor(next(v for v in (value, value_int, value_ints, value_float, value_floats) if v is not None))


def torch_type(element_type: int) -> torch.dtype:
    return as_tensor(torch.zeros(0).numpy().astype(onnx.helper.tensor_dtype_to_np_dtype(element_type))).dtype


@operator("Cast")
def cast(x: Tensor, to: int) -> Tensor:
    return x.to(torch_type(to))


@operator("Reshape")
def reshape(x: Tensor, shape: list[int], allowzero: int = 0) -> Tensor:
    return x.reshape([side if side or allowzero else x.shape[axis] for axis, side in enumerate(shape)])


@operator("Squeeze")
def squeeze(x: Tensor, axes: list[int] | None = None) -> Tensor:
    return x.squeeze() if axes is None else x.squeeze(axes)


@operator("Unsqueeze")
def unsqueeze(x: Tensor, axes: int | list[int]) -> Tensor:
    axes = axes if isinstance(axes, list) else [axes]
    for axis in sorted([axis % (x.ndim + len(axes)) for axis in axes]):
        x = x.unsqueeze(axis)
    return x


@operator("Split")
def split_up(x: Tensor, split: list[int] | None = None, axis: int = 0, output_count: int = 1) -> tuple[Tensor, ...]:
    return x.split(split or -(-x.shape[axis] // output_count), axis)


@operator("Slice")
def slice_of(
    x: Tensor, starts: list[int], ends: list[int], axes: list[int] | None = None, steps: list[int] | None = None
) -> Tensor:
    for axis, *bounds in zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True):
        start, end, step = slice(*bounds).indices(length := x.shape[axis])
        if step < 0:  # Torch has no negative steps.
            x, start, end, step = x.flip(axis), length - 1 - start, length - 1 - end, -step
        x = x[(slice(None),) * (axis % x.ndim) + (slice(start, end, step),)]
    return x


@operator("Pad")
def pad(
    x: Tensor,
    pads: list[int],
    constant_value: Any = None,
    axes: list[int] | None = None,
    mode: str = "constant",
    value: float = 0,
) -> Tensor:
    margins = [[0, 0] for _ in range(x.ndim)]
    for place, axis in enumerate(axes or range(x.ndim)):
        margins[axis] = pads[place :: len(pads) // 2]
    if mode == "constant":
        fill = constant_value[0] if isinstance(constant_value, list) else constant_value
        sides = [side for pair in margins[::-1] for side in pair]
        x = functional.pad(x, [max(side, 0) for side in sides], value=fill or value)
        return functional.pad(x, [min(side, 0) for side in sides]) if min(sides) < 0 else x
    for axis, (before, after) in enumerate(margins):
        x = x.narrow(axis, max(-before, 0), x.shape[axis] + min(before, 0) + min(after, 0))
        before, after = max(before, 0), max(after, 0)
        if before or after:
            places, last = torch.arange(-before, x.shape[axis] + after, device=x.device), x.shape[axis] - 1
            mirrored = last - (places % max(2 * last, 1) - last).abs()
            chosen = {"edge": places.clamp(0, last), "wrap": places % (last + 1), "reflect": mirrored}[mode]
            x = x.index_select(axis, chosen)
    return x


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    blocks = functional.pixel_unshuffle(x, blocksize)
    return blocks if mode == "CRD" else blocks.unflatten(1, (x.shape[1], -1)).transpose(1, 2).flatten(1, 2)


@operator("DepthToSpace")
def depth_to_space(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    blocks = x if mode == "CRD" else x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return functional.pixel_shuffle(blocks, blocksize)
