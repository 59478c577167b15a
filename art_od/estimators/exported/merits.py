"""Measures of how well a detector does on a few images, by which two preparations of its input are compared."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torchvision.ops import box_iou

from art_od.core.detections import Detections
from art_od.datasets.base import Record, Sample
from art_od.estimators.detector import Detector
from art_od.metrics.pooled import match_images, pooled_ap50


class Observation(NamedTuple):
    """Of one image under one preparation."""

    points: float
    found: Detections | None = None


class Merit:
    """Each image gets points, whose paired difference shows whether a gain is real. `overall` says how large it is."""

    name: ClassVar[str]
    clear_gain: ClassVar[float]

    def suits(self, record: Record) -> bool:
        """Whether the image can show anything."""
        return True

    def observe(self, detector: Detector, sample: Sample) -> Observation:
        raise NotImplementedError

    def overall(self, observations: Sequence[Observation], records: Sequence[Record]) -> float:
        """From 0 to 100."""
        return 100 * statistics.fmean(each.points for each in observations)


@dataclass(frozen=True)
class FoundObjects(Merit):
    """The points are the scores with which the annotated objects are found. They vary far less than an AP does."""

    labels: list[int]
    """For each label of the detector, that of the data, or -1."""

    name = "the pooled AP50"
    clear_gain = 1

    def suits(self, record: Record) -> bool:
        return record.truth is not None and not set(record.truth.labels.tolist()).isdisjoint(self.labels)

    def observe(self, detector: Detector, sample: Sample) -> Observation:
        assert sample.truth is not None
        found = predict(detector, sample.image).relabelled(torch.tensor(self.labels))
        matches = match_images([sample.truth], [found])
        # A crowded image counts for more than one with a single object, but does not outweigh all the others.
        return Observation(float(matches.score[matches.is_hit].sum()) / math.sqrt(len(sample.truth)), found)

    def overall(self, observations: Sequence[Observation], records: Sequence[Record]) -> float:
        truths: list[Any] = [record.truth for record in records]
        found = [each.found or Detections.empty() for each in observations]
        return pooled_ap50(match_images(truths, found)).value


class Sureness(Merit):
    """Without annotations: the best score of a detection that is found again in the mirrored image.

    A wrong input can give confident nonsense, but seldom the same nonsense both ways.
    """

    name = "the best score, in percent,"
    clear_gain = 20

    def observe(self, detector: Detector, sample: Sample) -> Observation:
        found = predict(detector, sample.image)
        mirrored = predict(detector, sample.image.flip(-1))
        width = sample.image.shape[-1]
        boxes = mirrored.boxes[:, [2, 1, 0, 3]] * torch.tensor([-1, 1] * 2) + torch.tensor([width, 0] * 2)
        same = (box_iou(found.boxes, boxes) > 0.7) & (found.labels[:, None] == mirrored.labels)
        return Observation(max(found.scores[:, None].minimum(mirrored.scores)[same].tolist(), default=0))


@torch.no_grad()
def predict(detector: Detector, image: Tensor) -> Detections:
    return detector.query(image[None] / 255).predictions()[0].to("cpu")
