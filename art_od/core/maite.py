"""What the models, data sets and augmentations of MAITE share. Its protocols are structural, so it is not imported."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from art_od.core.errors import UsageError

_UNIT_SLACK = 1.001


@dataclass(frozen=True, eq=False)
class Target:
    """MAITE's `ObjectDetectionTarget`."""

    boxes: np.ndarray
    labels: np.ndarray
    scores: np.ndarray


def is_maite(given: object) -> bool:
    metadata = getattr(given, "metadata", None)
    return isinstance(metadata, Mapping) and "id" in metadata


def names_of(given: Any) -> dict[int, str]:
    """The names of its labels, if it tells them."""
    return {int(label): str(name) for label, name in (given.metadata.get("index2label") or {}).items()}


def as_array(values: Any) -> np.ndarray:
    return np.asarray(values.detach().cpu() if isinstance(values, torch.Tensor) else values)


def objects_of(target: Any) -> dict[str, np.ndarray]:
    """The `boxes` and `labels` of a target."""
    if not hasattr(target, "boxes") or not hasattr(target, "labels"):
        raise UsageError(f"a MAITE target has boxes and labels as attributes, which a {type(target).__name__} lacks")
    return {"boxes": as_array(target.boxes).reshape(-1, 4), "labels": as_array(target.labels).reshape(-1)}


def full_scale(image: np.ndarray) -> int:
    """1 or 255. MAITE fixes the layout of an image, (C, H, W), and leaves its range open."""
    if image.ndim != 3 or len(image) not in (1, 3):
        raise UsageError(f"a MAITE image is shaped (3, H, W), not {image.shape}")
    if not -0.001 <= image.min() <= image.max() <= 255 * _UNIT_SLACK:
        raise UsageError("an image must span 0 to 1 or 0 to 255; leave normalisation to the detector")
    return 1 if image.dtype.kind == "f" and image.max() <= _UNIT_SLACK else 255


def in_unit_range(given: Any) -> np.ndarray:
    """(3, H, W) in float32."""
    image = as_array(given)
    return np.broadcast_to(image / full_scale(image), (3, *image.shape[1:])).clip(0, 1).astype(np.float32)
