"""How much work one image gives non-maximum suppression."""

import time

import torch
from torch import Tensor

from art_od.estimators.detector import Detector
from art_od.results.facts import NmsLoad


@torch.no_grad()
def nms_load(detector: Detector, image: Tensor) -> NmsLoad:
    """For an 8-bit image, at the detector's confidence and without its cap on detections."""
    started = time.perf_counter()
    (candidates,) = detector.query(image[None] / 255).candidates()
    entering = int((candidates.scores > detector.confidence).sum())  # Reading a number also waits for a GPU.
    middle = time.perf_counter()
    leaving = len(candidates.after_nms(detector.confidence, detector.nms_threshold or 0.5))  # A file may not tell it.
    ended = time.perf_counter()
    return NmsLoad(entering, leaving, nms_ms=1000 * (ended - middle), latency_ms=1000 * (ended - started))
