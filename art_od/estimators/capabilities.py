"""What a detector can tell about a batch of images, and the class that a back end fills in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid
from torchvision.ops import batched_nms

from art_od.core.batching import Size, stacked
from art_od.core.detections import Detections, moved, stacked_objects
from art_od.estimators.frames import Frame
from art_od.estimators.generic_loss import generic_loss
from art_od.estimators.queryable import Queryable

CAPABILITIES = ("predictions", "loss", "candidates", "proposals", "regions", "features")

NEVER = -1e4
"""The logit of a label that a model cannot give. It is finite so that sums and gradients stay finite."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Candidates:
    """The A boxes of one image before thresholding and NMS, differentiable in the image.

    Scores are kept as log-odds, which have a useful gradient where probabilities saturate. The `from_` methods also
    take a whole batch, with an axis of images in front; `unbind` then gives each image's.

    Args:
        boxes: (A, 4): x1, y1, x2, y2 in the pixels of the image as passed.
        logits: (A, C): log-odds of the score that each label would be reported with.
        objectness: (A,): log-odds that the candidate is any object.
        has_background=False: Whether objectness is the complement of a softmax's background class.
        class_boxes=None: (A, C, 4), for heads that give one box per class. `boxes` is then that of the best class.

    Example:
        (candidates,) = victim.query(images).candidates()
        best = candidates.scores.max()
    """

    boxes: Tensor
    logits: Tensor
    objectness: Tensor
    has_background: bool = False
    class_boxes: Tensor | None = None

    @property
    def scores(self) -> Tensor:
        return self.logits.sigmoid()

    @classmethod
    def from_sigmoid(
        cls, boxes: Tensor, class_logits: Tensor, objectness: Tensor | None = None, *, exponent: float = 1.0
    ) -> Candidates:
        """For heads that report `(sigmoid(class_logits) * sigmoid(objectness)) ** exponent`."""
        if objectness is None:
            return cls(boxes=boxes, logits=class_logits, objectness=class_logits.amax(-1))
        log_scores = exponent * (logsigmoid(class_logits) + logsigmoid(objectness)[..., None])
        return cls(boxes=boxes, logits=_log_odds(log_scores), objectness=objectness)

    @classmethod
    def from_softmax(
        cls, boxes: Tensor, class_logits: Tensor, background: Tensor, *, class_boxes: Tensor | None = None
    ) -> Candidates:
        """For heads that take a softmax over `class_logits` (A, C) and a `background` logit (A,)."""
        logits = torch.cat([class_logits, background[..., None]], -1)
        is_top = torch.zeros_like(logits, dtype=torch.bool).scatter_(-1, logits.argmax(-1, keepdim=True), True)
        # The top probability can round to 1, so its odds are taken against the other logits directly.
        top_odds = logits - logits.masked_fill(is_top, NEVER).logsumexp(-1, keepdim=True)
        odds = torch.where(is_top, top_odds, _log_odds(logits.log_softmax(-1).clamp(max=-0.5)))
        return cls(
            boxes=boxes, logits=odds[..., :-1], objectness=-odds[..., -1], has_background=True, class_boxes=class_boxes
        )

    @classmethod
    def from_scores(cls, boxes: Tensor, scores: Tensor, objectness: Tensor | None = None) -> Candidates:
        """For networks that give probabilities, as exported ones mostly do. Other values become NaN."""
        logits = _odds_of(scores)
        return cls(
            boxes=boxes, logits=logits, objectness=logits.amax(-1) if objectness is None else _odds_of(objectness)
        )

    def unbind(self) -> list[Candidates]:
        """Of a batch: one for each image."""
        class_boxes = [None] * len(self.boxes) if self.class_boxes is None else self.class_boxes
        return [
            Candidates(boxes=boxes, logits=logits, objectness=odds, has_background=self.has_background, class_boxes=own)
            for boxes, logits, odds, own in zip(self.boxes, self.logits, self.objectness, class_boxes, strict=True)
        ]

    def after_nms(self, score_threshold: float, iou_threshold: float) -> Detections:
        """Every (candidate, label) above the threshold that survives non-maximum suppression within its class."""
        return _after_nms([self], score_threshold, iou_threshold)[0]


def stacked_candidates(batch: Sequence[Candidates]) -> Candidates:
    """With an axis of images in front. Rows that only fill up can never be reported."""
    class_boxes: Any = [each.class_boxes for each in batch]
    return Candidates(
        boxes=stacked([each.boxes for each in batch]),
        logits=stacked([each.logits for each in batch], NEVER),
        objectness=stacked([each.objectness for each in batch], NEVER),
        has_background=batch[0].has_background,
        class_boxes=None if class_boxes[0] is None else stacked(class_boxes),
    )


def of_labels(candidates: Candidates, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Of stacked candidates, for `labels` (N, K): the logits (N, K, A), and the boxes (N, K or 1, A, 4)."""
    chosen, boxes = labels.clamp(min=0)[:, None], candidates.class_boxes
    logits = candidates.logits.gather(2, chosen.expand(-1, candidates.logits.shape[1], -1)).mT
    if boxes is None:
        return logits, candidates.boxes[:, None]
    return logits, boxes.gather(2, chosen[..., None].expand(-1, boxes.shape[1], -1, 4)).transpose(1, 2)


@torch.no_grad()
def _after_nms(batch: Sequence[Candidates], score_threshold: float, iou_threshold: float) -> list[Detections]:
    """NMS runs on the host. On a device it would wait several times for each image, or even each class."""
    joined = stacked_candidates(batch)
    scores = joined.scores
    place = images, index, labels = (scores > score_threshold).nonzero(as_tuple=True)
    boxes = joined.boxes[images, index] if joined.class_boxes is None else joined.class_boxes[place]
    counts = images.cpu().bincount(minlength=len(batch)).tolist()
    found = [
        Detections(boxes=own_boxes, labels=own_labels, scores=own)[
            batched_nms(own_boxes, own, own_labels, iou_threshold)
        ]
        for own_boxes, own_labels, own in zip(
            *(each.cpu().split(counts) for each in (boxes, labels, scores[place])), strict=True
        )
    ]
    return moved(found, scores.device)


def _odds_of(scores: Tensor) -> Tensor:
    """Rounding may leave a score at or just past 0 or 1. It is moved inside, and keeps its gradient."""
    values = scores.detach()
    if _are_plainly_inside(values):
        return scores.logit()
    inside = values.where(values > 0, 1e-6).clamp(1e-30, 1 - 1e-7).where((values - 0.5).abs() < 0.6, torch.nan)
    return (inside + (scores - values)).logit()


def _are_plainly_inside(scores: Tensor) -> bool:
    """One pass spares the CPU ten. Asking would make a device wait."""
    if not scores.is_cpu or not scores.numel():
        return False
    least, most = scores.aminmax()
    return bool(least >= 1e-30 and most <= 1 - 1e-7)


def _log_odds(log_probability: Tensor) -> Tensor:
    return log_probability - torch.log(-torch.expm1(log_probability.clamp(max=-1e-18)))


@dataclass(frozen=True, kw_only=True, eq=False)
class Proposals:
    """The region proposal network's outputs for the A anchors of one image, differentiable in the image.

    Args:
        boxes: (A, 4): decoded boxes in the pixels of the image as passed.
        objectness: (A,): log-odds of foreground.
        offsets: (A, 4): the raw regression outputs.
        kept: (P, 4): the boxes that go on to the second stage; constants.

    Example:
        (proposals,) = victim.query(images).proposals()
    """

    boxes: Tensor
    objectness: Tensor
    offsets: Tensor
    kept: Tensor


@dataclass(frozen=True, kw_only=True, eq=False)
class Regions:
    """The second stage's view of R given boxes in one image, differentiable in the image.

    Args:
        logits: (R, C): raw softmax logits, by label.
        background: (R,): the background's logit in the same softmax.
        embeddings: (R, D): the classifier's input.

    Example:
        (regions,) = victim.query(images).regions([torch.tensor([[8.0, 8, 40, 40]])])
    """

    logits: Tensor
    background: Tensor
    embeddings: Tensor


class Pass:
    """One pass of a batch through a model. A back end subclasses it, and offers the methods that it overrides.

    Resize and normalise differentiably, and put the network's work behind `functools.cached_property`, so that it runs
    at most once and only as far as is asked. Each method returns one entry per image, and no image's entry may depend
    on the others. While a method runs, the model is in eval mode and its weights need no gradient.

    Args:
        detector: Whose `model` is to run.
        images: (N, 3, H, W), RGB in [0, 1], on the model's device.

    Example:
        class MyPass(Pass):
            def candidates(self):
                return [Candidates.from_sigmoid(*own) for own in zip(*self.model(self.images))]
    """

    def __init__(self, detector: Queryable, images: Tensor) -> None:
        self.detector: Any = detector
        self.model: Any = detector.model
        self.images = images
        self.size = (images.shape[-2], images.shape[-1])

    @classmethod
    def frame(cls, detector: Any, size: Size) -> Frame | None:
        """How an image of this height and width is resized and padded. Without it, only equal sizes share a pass."""
        return None

    def predictions(self) -> list[Detections]:
        """Final detections, down to `detector.score_threshold`. By default, the candidates after NMS."""
        return _after_nms(self.candidates(), self.detector.score_threshold, self.detector.nms_threshold)

    def loss(self, targets: list[Detections]) -> list[dict[str, Tensor]]:
        """Named scalars that add up to the training loss for `targets`, which may be empty.

        By default, a generic loss of the candidates.
        """
        candidates, objects = stacked_candidates(self.candidates()), stacked_objects(targets)
        own_logits, own_boxes = of_labels(candidates, objects.labels)
        parts = generic_loss(
            candidates.logits, candidates.boxes, own_logits, own_boxes, objects, self.detector.uses_nms
        )
        return [dict(zip(parts, own, strict=True)) for own in zip(*parts.values(), strict=True)]

    def candidates(self) -> list[Candidates]:
        raise NotImplementedError

    def proposals(self) -> list[Proposals]:
        raise NotImplementedError

    def regions(self, boxes: list[Tensor]) -> list[Regions]:
        """The second stage's outputs for `boxes`, each (R, 4) in the pixels of the image as passed."""
        raise NotImplementedError

    def features(self) -> list[list[Tensor]]:
        """The backbone's stage outputs, each (channels, height, width), shallow to deep."""
        raise NotImplementedError


def offered_by(pass_type: type[Pass]) -> frozenset[str]:
    overridden = {name for name in CAPABILITIES if getattr(pass_type, name) is not getattr(Pass, name)}
    return frozenset(overridden | ({"predictions", "loss"} if "candidates" in overridden else set()))
