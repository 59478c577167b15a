"""What the patches that sit on objects share."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor
from torchvision.ops import box_area, box_iou

from art_od.core.classes import find_class
from art_od.core.detections import Detections
from art_od.estimators.capabilities import Candidates
from art_od.estimators.detector import Detector
from art_od.patches.pasting import Pose, paste

Score = Literal["objectness", "class", "product"]
LARGEST_SHARE = 0.2


def of_class(objects: Detections, name: str | None, detector: Detector) -> Detections:
    objects = objects.without_crowds()
    return objects if name is None else objects[objects.labels == find_class(name, detector.class_names)]


def standard_side(width: float, height: float) -> float:
    """Of the square that covers a fifth of a box."""
    return (0.2 * width * height) ** 0.5


def centred(
    objects: Detections, images: Tensor, side_of: Callable[[float, float], float]
) -> tuple[Detections, list[Pose]]:
    """The objects that get a patch, the largest first, and its pose on each.

    If the patches would cover more than the declared share of the image, all shrink alike.
    """
    order = box_area(objects.boxes).argsort(descending=True, stable=True).tolist()
    boxes = objects.boxes.tolist()
    sides = [side_of(x2 - x1, y2 - y1) for x1, y1, x2, y2 in boxes]
    room = LARGEST_SHARE * images.shape[-2] * images.shape[-1]
    scale = (room / max(room, sum(side**2 for side in sides))) ** 0.5
    chosen = [index for index in order if scale * sides[index] >= 2]
    poses = []
    for index in chosen:
        x1, y1, x2, y2 = boxes[index]
        side = int(scale * sides[index])
        # On whole pixels, so that it covers exactly side x side of them.
        poses.append(Pose(centre=((x1 + x2 - side) // 2 + side / 2, (y1 + y2 - side) // 2 + side / 2), side=side))
    return objects[chosen], poses


def pasted(images: Tensor, patches: list[Tensor], poses: list[Pose]) -> Tensor:
    for pixels, pose in zip(patches, poses, strict=True):
        images = paste(images, pixels, "square", pose)[0]
    return images


def strongest_on(candidates: Candidates, objects: Detections, score: Score) -> Tensor:
    """For each object, the highest `score` of a candidate on it."""
    objectness, product = candidates.objectness.sigmoid()[None], candidates.scores[:, objects.labels].T
    values = {"objectness": objectness, "class": product / objectness.clamp(min=1e-6), "product": product}[score]
    return torch.nn.functional.pad(values * (box_iou(objects.boxes, candidates.boxes.detach()) > 0.3), (0, 1)).amax(1)
