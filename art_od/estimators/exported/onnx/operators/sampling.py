"""Operators that read maps between their pixels."""

import math

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import roi_align

from art_od.estimators.exported.onnx.operators.table import operator

_NEAREST = {
    "floor": torch.floor,
    "ceil": torch.ceil,
    "round_prefer_floor": lambda places: (places - 0.5).ceil(),
    "round_prefer_ceil": lambda places: (places + 0.5).floor(),
}


@operator("Upsample")
def upsample(x: Tensor, scales: list[float], mode: str = "nearest") -> Tensor:
    return resize(x, scales=scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="floor")


@operator("Resize")
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: list[float] | None = None,
    sizes: list[int] | None = None,
    axes: list[int] | None = None,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    antialias: int = 0,
    keep_aspect_ratio_policy: str = "stretch",
    opset: int = 11,
) -> Tensor:
    """One axis after the other, each as a choice of pixels or a matrix of weights."""
    if opset == 10 and roi is not None:  # Its second input was the scales.
        return upsample(x, roi.tolist(), mode)
    axes = axes or list(range(x.ndim))
    if sizes:
        scales = [size / x.shape[axis] for axis, size in zip(axes, sizes, strict=True)]
        if keep_aspect_ratio_policy != "stretch":
            scales = [(min if keep_aspect_ratio_policy == "not_larger" else max)(scales)] * len(axes)
        sizes = [math.floor(scale * x.shape[axis] + 0.5) for axis, scale in zip(axes, scales, strict=True)]
    assert scales is not None
    sizes = sizes or [math.floor(scale * x.shape[axis]) for axis, scale in zip(axes, scales, strict=True)]
    only_repeats = (mode, coordinate_transformation_mode, nearest_mode) == ("nearest", "asymmetric", "floor")
    if only_repeats and len(scales) == 4 and scales[:2] == [1, 1] and all(scale % 1 == 0 for scale in scales):
        return functional.interpolate(x, sizes[2:])  # The usual case, in one fast step.
    for axis, scale, size in zip(axes, scales, sizes, strict=True):
        if scale == 1:
            continue
        places = _sources(x.shape[axis], size, scale, coordinate_transformation_mode).to(x.device)
        if mode == "nearest":
            x = x.index_select(axis, _NEAREST[nearest_mode](places).long().clamp(0, x.shape[axis] - 1))
        else:
            sharpness = min(scale, 1) if antialias else 1
            weights = _weights(places, x.shape[axis], sharpness, mode, cubic_coeff_a, exclude_outside)
            x = (x.movedim(axis, -1) @ weights.T.to(x.dtype)).movedim(-1, axis)
    return x


def _sources(old: int, new: int, scale: float, transformation: str) -> Tensor:
    """Where each new pixel lies among the old ones."""
    places = torch.arange(new, dtype=torch.float64)
    centred = (places + 0.5) / scale - 0.5
    formulas = {
        "asymmetric": places / scale,
        "half_pixel": centred,
        "pytorch_half_pixel": centred * (new > 1),
        "half_pixel_symmetric": centred + old / 2 * (1 - new / (old * scale)),
        "tf_half_pixel_for_nn": centred + 0.5,
        "align_corners": places * (old - 1) / (new - 1 or 1),
    }
    if transformation not in formulas:
        raise NotImplementedError(f"Resize with {transformation}")
    return formulas[transformation].float()


def _weights(places: Tensor, old: int, sharpness: float, mode: str, a: float, exclude_outside: int) -> Tensor:
    """(new, old). Pixels beyond the edge repeat it, or are left out."""
    reach = 0 if exclude_outside else math.ceil(2 / sharpness)
    pixels = torch.arange(-reach, old + reach, device=places.device)
    gap = (places[:, None] - pixels).abs() * sharpness
    weights = (1 - gap).clamp(min=0)
    if mode == "cubic":
        near, far = ((a + 2) * gap - a - 3) * gap**2 + 1, a * (((gap - 5) * gap + 8) * gap - 4)
        weights = near.where(gap <= 1, far * (gap < 2))
    weights = weights.new_zeros(len(places), old).index_add(1, pixels.clamp(0, old - 1), weights)
    return weights / weights.sum(1, keepdim=True)


@operator("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    own = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    return functional.grid_sample(x, grid, own, padding_mode, bool(align_corners))


@operator("RoiAlign")
def align_regions(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    mode: str = "avg",
    coordinate_transformation_mode: str = "half_pixel",
    opset: int = 16,
) -> Tensor:
    if mode != "avg":
        raise NotImplementedError(f"RoiAlign with {mode}")
    is_aligned = opset >= 16 and coordinate_transformation_mode == "half_pixel"
    regions = torch.cat([batch_indices[:, None].to(rois), rois.detach()], 1)
    return roi_align(x, regions, (output_height, output_width), spatial_scale, sampling_ratio, is_aligned)
