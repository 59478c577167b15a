"""Certified median smoothing (Chiang et al., Detection as Regression, NeurIPS 2020)."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from scipy import stats
from torch import Tensor
from torchvision.ops import box_area

from art_od.core.detections import Detections
from art_od.core.settings import Count, Positive, Share, checked
from art_od.estimators.detector import Detector
from art_od.estimators.preprocessing import Vote

_BINS = 3
_BATCH = 4


@dataclass(frozen=True, eq=False)
class Certificate:
    """No change up to the radius moves a smoothed box out of `lower` and `upper`, each (K, 4) and maybe infinite."""

    found: Detections
    lower: Tensor
    upper: Tensor

    def worst_iou(self, boxes: Tensor) -> Tensor:
        """(K, M): the lowest IoU with `boxes` (M, 4) within the bounds, which one of their 16 corners has."""
        choices = torch.tensor(list(itertools.product((False, True), repeat=4)))
        extremes = self.upper[:, None].where(choices, self.lower[:, None])[:, :, None]
        shared = (
            (extremes[..., 2:].minimum(boxes[:, 2:]) - extremes[..., :2].maximum(boxes[:, :2])).clamp(min=0).prod(-1)
        )
        own = (extremes[..., 2:] - extremes[..., :2]).clamp(min=0).prod(-1)
        is_bounded = (self.lower.isfinite() & self.upper.isfinite()).all(1)
        return (shared / (own + box_area(boxes) - shared)).nan_to_num().amin(1) * is_bounded[:, None]


class MedianSmoothing(Vote):
    """The median of each box over copies of the image with Gaussian noise.

    Boxes are lined up by label, by the ninth of the image that holds their centre, and then by score.

    Source: After Chiang et al., NeurIPS 2020.
    Threat: L2.

    Args:
        sigma=0.25: The noise, as a share of the range.
        samples=2000: The number of copies.
        gradient_samples=4: Those through which an attack's gradient goes.

    Example:
        victim.set_params(preprocessing_defences=MedianSmoothing(sigma=0.05, samples=11))
    """

    params = ["sigma", "samples", "gradient_samples"]  # noqa: RUF012

    def __init__(self, *, sigma: float = 0.25, samples: int = 2000, gradient_samples: int = 4) -> None:
        super().__init__()
        self.sigma, self.samples = checked("sigma", sigma, Positive), checked("samples", samples, Count)
        self.gradient_samples = checked("gradient_samples", gradient_samples, Count)

    def forward(self, x: Tensor, y: Any = None) -> tuple[Tensor, Any]:
        return self._noisy(x.repeat_interleave(self.gradient_samples, 0)), y

    def predictions(self, image: Tensor, predict: Callable[[Tensor], list[Detections]]) -> Detections:
        return self._medians(*self._sorted_slots(image, predict))

    @torch.no_grad()
    def certify(self, detector: Detector, image: Tensor, *, radius: float = 0.36, risk: float = 1e-5) -> Certificate:
        """For the confident detections of the undefended `detector` on `image` (3, H, W) in [0, 1].

        `radius` is an L2 length in that range. Each single bound fails with a probability of at most `risk`.
        """
        radius, risk = checked("radius", radius, Positive), checked("risk", risk, Share)
        labels, values = self._sorted_slots(
            image, lambda views: [each.above(detector.confidence) for each in detector.query(views).predictions()]
        )
        # Counted from 1: the first order statistic that lies above the shifted percentile, except at that risk.
        rank = int(stats.binom.isf(risk, self.samples, stats.norm.cdf(radius / self.sigma))) + 1
        if rank > self.samples:
            upper = torch.full((len(labels), 4), torch.inf)
            return Certificate(self._medians(labels, values), -upper, upper)
        return Certificate(self._medians(labels, values), values[:, self.samples - rank, :4], values[:, rank - 1, :4])

    def _noisy(self, images: Tensor) -> Tensor:
        return (images + self.sigma * torch.randn_like(images)).clamp(0, 1)

    def _sorted_slots(self, image: Tensor, predict: Callable[[Tensor], list[Detections]]) -> tuple[Tensor, Tensor]:
        """The labels (K,) of the slots that most samples fill, and their corners and negated scores (K, samples, 5).

        Each of the five is sorted, and a sample that leaves a slot empty counts as infinity.
        """
        slots, extent = defaultdict(list), torch.tensor(image.shape[:0:-1])
        for start in range(0, self.samples, _BATCH):
            for found in predict(self._noisy(image.expand(min(_BATCH, self.samples - start), -1, -1, -1))):
                found, ranks = found.to("cpu"), defaultdict(itertools.count)  # type: ignore[var-annotated]
                cells = ((found.boxes[:, :2] + found.boxes[:, 2:]) / 2 / extent * _BINS).long().clamp(0, _BINS - 1)
                rows = torch.cat([found.boxes, -found.scores[:, None]], 1).tolist()
                for label, (x, y), row in zip(found.labels.tolist(), cells.tolist(), rows, strict=True):
                    slots[label, x, y, next(ranks[label, x, y])].append(row)
        kept = {slot: rows for slot, rows in slots.items() if 2 * len(rows) > self.samples}
        values = torch.tensor([rows + [[torch.inf] * 5] * (self.samples - len(rows)) for rows in kept.values()])
        return torch.tensor([slot[0] for slot in kept]).long(), values.view(-1, self.samples, 5).sort(1).values

    def _medians(self, labels: Tensor, values: Tensor) -> Detections:
        middle = values[:, self.samples // 2]
        return Detections(boxes=middle[:, :4], labels=labels, scores=-middle[:, 4])
