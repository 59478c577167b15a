"""ART's ObjectSeeker, in front of any detector and at any image size."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from art.estimators.certification.object_seeker.object_seeker import ObjectSeekerMixin
from torch import Tensor
from torchvision.ops import batched_nms, box_area

from art_od.core.detections import Detections, joined
from art_od.core.settings import Count, Positive, Share, checked
from art_od.estimators.preprocessing import Vote


class ObjectSeeker(Vote):
    """ART's ObjectSeeker: also detects with each side of some lines blacked out, which may hide a patch.

    An attack's gradient goes through the image and all `4 * num_lines` masked copies.

    Source: ART's `PyTorchObjectSeeker`, whose arguments these are.
    Threat: Patches.

    Args:
        num_lines=3: In each direction.
        confidence_threshold=0.3: The score from which a masked copy's box counts.
        iou_threshold=0.5: The overlap at which boxes are one object.
        prune_threshold=0.5: The share of a masked copy's box that may lie in a box of the whole image.
        epsilon=0.1: The distance within which the remaining boxes are merged.

    Example:
        victim.set_params(preprocessing_defences=ObjectSeeker(num_lines=2))
    """

    params = ["settings"]  # noqa: RUF012

    def __init__(
        self,
        *,
        num_lines: int = 3,
        confidence_threshold: float = 0.3,
        iou_threshold: float = 0.5,
        prune_threshold: float = 0.5,
        epsilon: float = 0.1,
    ) -> None:
        super().__init__()
        self.settings = {
            "num_lines": checked("num_lines", num_lines, Count),
            "confidence_threshold": checked("confidence_threshold", confidence_threshold, Share),
            "iou_threshold": checked("iou_threshold", iou_threshold, Share),
            "prune_threshold": checked("prune_threshold", prune_threshold, Share),
            "epsilon": checked("epsilon", epsilon, Positive),
        }

    def forward(self, x: Tensor, y: Any = None) -> tuple[Tensor, Any]:
        (height, width), lines = x.shape[-2:], self.settings["num_lines"]
        rows, columns = torch.arange(height)[:, None], torch.arange(width)[None]
        masks = [torch.ones(height, width, dtype=torch.bool)]
        for ticks, side in ((columns, width), (rows, height)):
            cuts = [int(side / (lines + 1) * line) for line in range(1, lines + 1)]
            masks += [masks[0] & (ticks >= cut) for cut in cuts] + [masks[0] & (ticks < side - cut) for cut in cuts]
        return (x[:, None] * torch.stack(masks)[:, None].to(x.device)).flatten(0, 1), y

    def predictions(self, image: Tensor, predict: Callable[[Tensor], list[Detections]]) -> Detections:
        base, *masked = (self._filtered(predict(view[None])[0]) for view in self.forward(image[None])[0])
        merging = _Merging(base, self._filtered(joined(masked)), **self.settings)
        return Detections.from_dict(merging.predict(np.empty(1))[0])

    def _filtered(self, found: Detections) -> Detections:
        # ART's clustering divides by the area.
        found = found[(found.scores >= self.settings["confidence_threshold"]) & (box_area(found.boxes) > 0)]
        return found[batched_nms(found.boxes, found.scores, found.labels, self.settings["iou_threshold"])]


class _Merging(ObjectSeekerMixin):
    """ART's pruning and clustering, of predictions that are already made."""

    def __init__(self, base: Detections, masked: Detections, **settings: Any) -> None:
        super().__init__(**settings)
        self._made = base.to_dict(), masked.to_dict()

    def _masked_predictions(self, x_i: np.ndarray, batch_size: int = 128, **kwargs: Any) -> Any:
        return self._made

    def _image_dimensions(self) -> tuple[int, int]:
        raise NotImplementedError("only ART's certificate needs these, and it is not offered")
