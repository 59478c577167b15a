"""Attacks as MAITE's augmentations, and its augmentations as corruptions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from art.attacks.attack import EvasionAttack

from art_od.attacks.bases.attack import Attack
from art_od.attacks.bases.requests import asked_threat
from art_od.core.detections import Detections
from art_od.core.errors import UsageError
from art_od.core.identity import derive_seed
from art_od.core.maite import Target, as_array, full_scale, in_unit_range, objects_of
from art_od.estimators.conventions import Convention

Batch = tuple[Sequence[Any], Sequence[Any], Sequence[Any]]
"""The images, their targets and their metadata."""


class Augmentation:
    """An attack in the form of MAITE's `Augmentation`."""

    def __init__(self, attack: EvasionAttack) -> None:
        self.attack = attack
        self.metadata = {"id": type(attack).__name__}
        low, high = map(float, attack.estimator.clip_values)
        self._convention = Convention(attack.estimator.channels_first, low, high)

    def __call__(self, batch: Batch) -> Batch:
        images, targets, metadata = batch
        changed = [self._attacked(*datum) for datum in zip(images, targets, metadata, strict=True)]
        return [image for image, _ in changed], [target for _, target in changed], metadata

    def _attacked(self, given: Any, target: Any, metadata: Any) -> tuple[np.ndarray, Any]:
        attack = self.attack
        image = as_array(given)
        x = self._convention.from_inner(torch.from_numpy(in_unit_range(image))[None]).numpy()
        if isinstance(attack, Attack):
            y = [objects_of(target)] if attack.info.uses_annotations else None
            # By the image's id, so that the result does not depend on the batches.
            seeds = None if attack.seed is None else [derive_seed(attack.seed, str(metadata["id"]))]
            x = attack.generate(x, y, seeds=seeds)
            target = _moved(target, attack, image.shape[1:])
        else:
            x = attack.generate(x)
        result = self._convention.to_inner(torch.as_tensor(x))[0].clamp(0, 1).numpy() * full_scale(image)
        return (result if image.dtype.kind == "f" else result.round()).astype(image.dtype), target


def _moved(target: Any, attack: Attack, size: Sequence[int]) -> Any:
    """The target of the attacked image, which differs after a change of view or distance."""
    threat = asked_threat(attack)
    objects = Detections.from_dict(objects_of(target))
    moved = threat.moved(objects, size, threat.evidence(attack, 1)[0]) if threat else objects
    if moved is objects:
        return target
    moved = moved.without_crowds()
    return Target(moved.boxes.numpy(), moved.labels.numpy(), moved.scores.numpy())


class AsCorruption:
    """One of MAITE's augmentations as a corruption. It has one strength, and so no severity."""

    def __init__(self, augmentation: Any) -> None:
        self.__name__ = str(augmentation.metadata["id"])
        self._augmentation = augmentation

    def __call__(self, image: np.ndarray, severity: int | None, seed: int) -> np.ndarray:
        height, width, _ = image.shape
        box = np.array([[width, height, 3 * width, 2 * height]], np.float32) // 4
        marker = Target(box.copy(), np.zeros(1, int), np.ones(1, np.float32))
        (changed,), (target,), _ = self._augmentation(([image.transpose(2, 0, 1).copy()], [marker], [{"id": seed}]))
        boxes = objects_of(target)["boxes"]
        if boxes.shape != box.shape or np.abs(boxes - box).max() > 1:
            raise UsageError(f"{self.__name__} moves the objects, and a corruption must leave them in their places")
        return (255 * in_unit_range(changed)).round().astype(np.uint8).transpose(1, 2, 0)
