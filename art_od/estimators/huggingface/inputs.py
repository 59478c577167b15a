"""What transformers' image processors do to a picture, done differentiably from their settings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from PIL.Image import Resampling
from torch import Tensor
from torch.nn.functional import pad
from torchvision.transforms.v2 import functional as transforms
from transformers.image_transforms import get_size_with_aspect_ratio
from transformers.image_utils import get_image_size_for_max_height_width

from art_od.core.batching import Size
from art_od.core.errors import UsageError
from art_od.estimators.frames import Frame
from art_od.estimators.resizing import normalise, resize

_MODES = {Resampling.BILINEAR: "bilinear", Resampling.BICUBIC: "bicubic"}


@dataclass(frozen=True)
class Inputs:
    pixels: Tensor
    """(N, 3, H, W): what the network takes."""
    mask: Tensor
    """(N, H, W): one on the picture, and zero on its padding."""
    frame: Sequence[float]
    """The height and width of `pixels`, padding included, in the pixels of the image as passed."""


def check_processor(processor: Any) -> None:
    """Refuse settings that would otherwise be ignored."""
    if getattr(processor, "do_center_crop", False):
        raise UsageError("the image processor crops (do_center_crop), which is not supported")
    if processor.resample not in _MODES:
        raise UsageError(f"the image processor's resample is {processor.resample!s}; use 2 (bilinear) or 3 (bicubic)")


def resized_then_padded(images: Tensor, processor: Any, frame: Frame) -> Inputs:
    """The steps of every processor but OWLv2's."""
    height, width = images.shape[-2:]
    size = frame.inner
    pixels = _normalised(frame.apply(images), processor)
    mask = torch.ones_like(pixels[:, 0])
    if not (getattr(processor, "do_pad", False) and (canvas := getattr(processor, "pad_size", None))):
        return Inputs(pixels, mask, (height, width))
    bottom, right = canvas["height"] - size[0], canvas["width"] - size[1]
    if min(bottom, right) < 0:
        raise UsageError(f"the image processor resizes to {size}, which does not fit its pad_size {dict(canvas)}")
    covered = (height * canvas["height"] / size[0], width * canvas["width"] / size[1])
    return Inputs(pad(pixels, (0, right, 0, bottom)), pad(mask, (0, right, 0, bottom)), covered)


def picture_frame(size: Size, processor: Any, multiple: int) -> Frame:
    """For a processor that resizes in 8 bits. A size given by its shortest edge is rounded down to `multiple`."""
    interpolation = "smooth" if processor.resample == Resampling.BILINEAR else "smooth-cubic"
    return Frame(inner=resized_size(size, processor, multiple), interpolation=interpolation)


def float_frame(size: Size, processor: Any) -> Frame:
    """For RF-DETR's, which resizes floats without antialiasing."""
    filtered = partial(resize, antialias=False, mode=_MODES[processor.resample])
    return Frame(inner=resized_size(size, processor, 1), resize=filtered)


def squared_then_resized(images: Tensor, processor: Any) -> Inputs:
    """OWLv2's steps."""
    frame = squared_frame((images.shape[-2], images.shape[-1]), processor)
    pixels = _normalised(frame.apply(images), processor)
    return Inputs(pixels, torch.ones_like(pixels[:, 0]), frame.covers or ())


def squared_frame(size: Size, processor: Any) -> Frame:
    """Pad to a square, blur as much as it will shrink, and resize."""
    square = (max(size), max(size)) if processor.do_pad else size

    def shrunk(images: Tensor, inner: Size) -> Tensor:
        images = pad(images, (0, square[1] - size[1], 0, square[0] - size[0]))
        sigmas = [(before / after - 1) / 2 for before, after in zip(square, inner, strict=True)]
        if min(sigmas) > 0:
            images = transforms.gaussian_blur(images, [2 * math.ceil(3 * sigma) + 1 for sigma in sigmas], sigmas)
        return resize(images, inner, antialias=False, mode=_MODES[processor.resample])

    return Frame(inner=resized_size(square, processor, 1), resize=shrunk, covers=square)


def resized_size(size: tuple[int, int], processor: Any, multiple: int) -> tuple[int, int]:
    rule = processor.size
    if not processor.do_resize:
        return size
    if rule.get("height"):
        return rule["height"], rule["width"]
    if rule.get("max_height"):
        height, width = get_image_size_for_max_height_width(size, rule["max_height"], rule["max_width"])
        return max(height, 1), max(width, 1)
    longest = rule.get("longest_edge")
    height, width = get_size_with_aspect_ratio(size, rule.get("shortest_edge") or longest, longest)
    return max(height // multiple, 1) * multiple, max(width // multiple, 1) * multiple


def _normalised(images: Tensor, processor: Any) -> Tensor:
    scale = 255 * (processor.rescale_factor if processor.do_rescale else 1)
    if not math.isclose(scale, 1):
        images = images * scale
    return normalise(images, processor.image_mean, processor.image_std) if processor.do_normalize else images
