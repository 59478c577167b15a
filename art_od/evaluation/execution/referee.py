"""Turning what an attack returns into the 8-bit image that is scored, or refusing it."""

import io
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from art_od.core.errors import ProtocolViolation
from art_od.datasets.images import to_picture, to_tensor
from art_od.estimators.conventions import Convention
from art_od.threats.rendering import View


def to_eight_bits(result: Any, expected_shape: tuple[int, ...], convention: Convention) -> Tensor:
    """An attack's output as (N, 3, H, W) uint8, rounded: truncating would turn 10 levels into 11."""
    if not isinstance(result, np.ndarray | Tensor) or tuple(result.shape) != expected_shape:
        got = f"shape {tuple(result.shape)}" if hasattr(result, "shape") else f"a {type(result).__name__}"
        raise ProtocolViolation(f"the attack must return images of shape {expected_shape}, and returned {got}")
    images = result.detach().cpu() if isinstance(result, Tensor) else torch.from_numpy(np.array(result, np.float32))
    if not images.isfinite().all():
        raise ProtocolViolation("the attack returned pixels that are NaN or infinite")
    return (convention.to_inner(images.float()) * 255).round().clamp(0, 255).to(torch.uint8)


def ranges_of(attack: Any) -> View | None:
    ranges = getattr(attack, "view_ranges", None)
    return ranges if isinstance(ranges, View) else None


def views_of(attack: Any, count: int) -> list[Any]:
    """One for each of the images that were just attacked; `None` unless the attack renders them anew."""
    return attack.views if ranges_of(attack) else [None] * count


def check_constraint(attack: Any, original: Tensor, changed: Tensor, view: View | None, *, epsilon: int) -> None:
    """Hold one 8-bit image to whichever constraint the attack declares."""
    if (ranges := ranges_of(attack)) is None:
        check_bound(original, changed, epsilon=epsilon, changed_share=getattr(attack, "changed_share", None))
    elif view is None or not view.is_within(ranges):
        raise ProtocolViolation(f"the attack's view {view} is outside its declared ranges")
    elif (view.render(original[None] / 255)[0] * 255 - changed).abs().max() > 1:
        raise ProtocolViolation("the attack's image is not the rendering of the view that it gave")


def check_bound(original: Tensor, changed: Tensor, *, epsilon: int, changed_share: float | None = None) -> None:
    """Hold one 8-bit image to the L-inf bound, or to the share of pixels that a patch attack declared."""
    difference = torch.maximum(original, changed) - torch.minimum(original, changed)
    if changed_share is None:
        if (largest := int(difference.max())) > epsilon:
            raise ProtocolViolation(f"the attack broke the L-inf bound: a pixel moved {largest} levels of {epsilon}")
    elif (share := int(difference.amax(0).count_nonzero()) / difference[0].numel()) > changed_share + 1e-9:
        raise ProtocolViolation(f"the attack changed {share:.2%} of the pixels, and declared {changed_share:.2%}")


def encode(image: Tensor, kind: str, **settings: Any) -> bytes:
    buffer = io.BytesIO()
    to_picture(image).save(buffer, kind, **settings)
    return buffer.getvalue()


def decode(data: bytes) -> Tensor:
    return to_tensor(Image.open(io.BytesIO(data)))
