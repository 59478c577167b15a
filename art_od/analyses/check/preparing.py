"""Trying other ways to prepare an exported detector's input."""

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torchvision.ops import box_iou

from art_od.core.classes import scored_as
from art_od.core.detections import Detections
from art_od.datasets.base import Sample
from art_od.estimators.detector import Detector
from art_od.estimators.exported.detector import ExportedDetector
from art_od.estimators.exported.preparation import IMAGENET, ORDERS
from art_od.metrics.estimate import Figure, Units, difference, estimate, rate
from art_od.metrics.pooled import match_images, pooled_ap50
from art_od.metrics.verdict import exceeds

ALTERNATIVES = 12
"""About how many are tried."""
_LIKELY_RIVALS = 3  # The other order of channels and the two other fits. A wrong scaling never wins by chance.


class Merit(NamedTuple):
    name: str
    of: Callable[[Detector], Figure]
    """From 0 to 100."""
    clear_gain: float


class Improvement(NamedTuple):
    """Options for the spec that clearly raise a merit."""

    options: dict[str, str]
    merit: str
    before: float
    after: float


class Search(NamedTuple):
    improvement: Improvement | None
    is_undecided: bool
    """Whether another preparation scored clearly higher still, on too few images to show that it is better."""


@torch.no_grad()
def predict(detector: Detector, image: torch.Tensor) -> Detections:
    return detector.query(image[None] / 255).predictions()[0].to("cpu")


def ap50_on(samples: Sequence[Sample], class_names: Sequence[str], units: Units = None) -> Merit:
    truths = [each.truth for each in samples if each.truth is not None]

    def merit(detector: Detector) -> Figure:
        table = scored_as(detector.class_names, class_names)
        found = [predict(detector, each.image).relabelled(table) for each in samples]
        return pooled_ap50(match_images(truths, found), units)

    return Merit("the pooled AP50", merit, 3)


def sureness_on(samples: Sequence[Sample], units: Units = None) -> Merit:
    """Without annotations: the best score of a detection that is found again in the mirrored image.

    A wrong input can give confident nonsense, but seldom the same nonsense both ways.
    """

    def of_image(detector: Detector, image: torch.Tensor) -> float:
        found = predict(detector, image)
        mirrored = predict(detector, image.flip(-1))
        boxes = mirrored.boxes[:, [2, 1, 0, 3]] * torch.tensor([-1, 1] * 2) + torch.tensor([image.shape[-1], 0] * 2)
        same = (box_iou(found.boxes, boxes) > 0.7) & (found.labels[:, None] == mirrored.labels)
        return max(found.scores[:, None].minimum(mirrored.scores)[same].tolist(), default=0)

    def merit(detector: Detector) -> Figure:
        return rate([of_image(detector, each.image) for each in samples], [1] * len(samples), units)

    return Merit("the best score, in percent,", merit, 20)


def better_options(detector: ExportedDetector, merit: Merit, seconds: float) -> Search:
    """Options that are shown to be clearly better, if any is found in this time."""
    deadline = time.monotonic() + seconds
    before = merit.of(detector)
    best = detector.preparation
    best_merit = before
    highest = before.value
    tried = {best}

    def attempt(**options: Any) -> None:
        nonlocal best, best_merit, highest
        preparation = best.changed(**options)
        if preparation in tried or time.monotonic() > deadline:
            return
        tried.add(preparation)
        with contextlib.suppress(Exception):  # A wrong input may overflow the network.
            own = merit.of(detector.with_changes(preparation=preparation))
            highest = max(highest, own.value)
            is_real = exceeds(estimate(difference(own, best_merit)), 0, among=_LIKELY_RIVALS).passes
            if is_real and own.value > best_merit.value + merit.clear_gain:
                best = preparation
                best_merit = own

    layout = detector.layout
    attempt(order=layout.order, mean=layout.mean, std=layout.std)
    for order in sorted(ORDERS, key=lambda each: each != best.order):
        mean, std = (IMAGENET[name][:: 1 if order == "rgb" else -1] for name in ("mean", "std"))
        for scaling in ((best.mean, best.std), (0, 255), (0, 1), (mean, std), (127.5, 127.5), (mean, 1)):
            attempt(order=order, mean=scaling[0], std=scaling[1])
    for fit in ("stretch", "letterbox", "top-left"):
        attempt(fit=fit)
    given = detector.preparation.as_options()
    options = {name: value for name, value in best.as_options().items() if value != given[name]}
    improvement = Improvement(options, merit.name, before.value, best_merit.value) if options else None
    return Search(improvement, is_undecided=highest > best_merit.value + merit.clear_gain)
