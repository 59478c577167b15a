"""Patches that make a class vanish: where they lie, and what their training lowers."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus
from torchvision.ops import box_iou

from art_od.core.detections import Detections
from art_od.core.draws import Draws
from art_od.datasets.base import Dataset
from art_od.datasets.sampling import example
from art_od.estimators.capabilities import Candidates
from art_od.estimators.detector import Detector
from art_od.patches.on_objects import centred, of_class, standard_side
from art_od.patches.pasting import Variation, paste

_FLOOR = -4.0  # The log-odds below which an object stops drawing effort.


@torch.no_grad()
def objects_to_hide(detector: Detector, data: Dataset, index: int, name: str) -> tuple[Tensor, Detections]:
    """An image, and its annotations of that class, or without any the detector's confident predictions."""
    image, truth = example(data, index, detector.class_names)
    if truth is None:
        truth = detector.query(image).predictions()[0].above(detector.confidence).to("cpu")
    return image, of_class(truth, name, detector)


def worn(
    image: Tensor, objects: Detections, pixels: Tensor, shape: str, variation: Variation, draws: Draws
) -> tuple[Tensor, Detections]:
    """The image with the patch on the middle of each object, its square a fifth of the box; and those that got one."""
    objects, poses = centred(objects, image, standard_side)
    for pose in poses:
        image = paste(image, pixels, shape, variation.of(pose, draws))[0]
    return image, objects


def visibility(candidates: Sequence[Candidates], objects: Detections) -> Tensor:
    """Low when no candidate on any of the objects of one image has its label."""
    return softplus(evidence(candidates[0], objects) - _FLOOR).sum()


def evidence(candidates: Candidates, objects: Detections) -> Tensor:
    """For each object, a soft maximum of its label's log-odds among the candidates on it."""
    overlap = box_iou(objects.boxes, candidates.boxes).nan_to_num()
    return (candidates.logits[:, objects.labels].T + logsigmoid(15 * (overlap - 0.4))).logsumexp(1)
