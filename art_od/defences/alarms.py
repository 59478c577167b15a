"""Alarms change no detection. They say whether an image's detections should be distrusted."""

import math
from typing import TypeVar

import torch
from torch import Tensor

from art_od.core.detections import Detections
from art_od.core.errors import UsageError
from art_od.core.progress import tracked
from art_od.core.settings import Share, checked
from art_od.datasets.base import Dataset
from art_od.datasets.context import ContextStatistics
from art_od.estimators.detector import Detector
from art_od.estimators.preprocessing import Step

A = TypeVar("A", bound="Alarm")
_MOST_CALIBRATION_IMAGES = 500


class Alarm(Step):
    params = ["false_alarms", "threshold"]  # noqa: RUF012

    def __init__(self, *, false_alarms: float = 0.05) -> None:
        super().__init__()
        self.false_alarms = checked("false_alarms", false_alarms, Share)
        self.threshold: float | None = None

    def learn(self, detector: Detector, data: Dataset) -> None:
        raise NotImplementedError

    def suspicion(self, image: Tensor, found: Detections) -> float:
        """For an 8-bit image (3, H, W) and the detector's confident predictions on it."""
        raise NotImplementedError

    def arm(self: A, detector: Detector, data: Dataset) -> A:
        """Learn from clean, annotated images, and on a third of them choose the threshold that gives `false_alarms`."""
        if len(data) < 2 or not data.annotated:
            raise UsageError(f"{data.name}: an alarm learns from at least two annotated images")
        held_out = range(0, len(data), 3)[:_MOST_CALIBRATION_IMAGES]
        self.learn(detector, data.select([index for index in range(len(data)) if index not in held_out]))
        values = []
        for index in tracked(held_out, "setting an alarm", len(held_out)):
            with torch.no_grad():
                found = detector.query((image := data[index].image)[None] / 255).predictions()[0]
            values.append(self.suspicion(image, found.above(detector.confidence).to("cpu")))
        self.threshold = sorted(values)[-1 - min(math.floor(self.false_alarms * len(values)), len(values) - 1)]
        return self

    def sounds(self, image: Tensor, found: Detections) -> bool:
        """The arguments are those of `suspicion`."""
        if self.threshold is None:
            raise UsageError(f"{type(self).__name__} has no threshold yet; call arm(detector, data) first")
        return self.suspicion(image, found) > self.threshold


class ContextAlarm(Alarm):
    """Sounds when the detected labels do not belong together.

    Each pair of classes that no training image shows together adds the lower of its two best scores.

    Source: art-od's own, from the co-occurrence of classes.
    Threat: Attacks that relabel or invent objects.

    Args:
        false_alarms=0.05: The share of clean images on which it may sound.

    Example:
        result = evaluate(victim, "auto", data.select([0]), train_data=data.select([1, 2]), defences=ContextAlarm())
    """

    def learn(self, detector: Detector, data: Dataset) -> None:
        self.strangers = (ContextStatistics.of(data, detector.class_names).together == 0).triu(1)

    def suspicion(self, image: Tensor, found: Detections) -> float:
        best = torch.zeros(len(self.strangers)).scatter_reduce(0, found.labels, found.scores, "amax")
        return float((torch.minimum(best[:, None], best) * self.strangers).sum())
