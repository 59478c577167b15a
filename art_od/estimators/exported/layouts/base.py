"""What a layout says, and the parts that decoders share."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from art_od.core.batching import Size
from art_od.core.boxes import rescale
from art_od.core.constants import constant
from art_od.core.detections import Detections
from art_od.estimators.capabilities import Candidates
from art_od.estimators.exported.preparation import Numbers

_FARTHEST_SHARE = 3
"""No centre lies so many inputs away, and no detector finds objects in only so many pixels of a corner."""


class Layout:
    """How a family of exported detectors takes its input, and what its outputs mean.

    A subclass sets those of the attributes below that differ, and writes `decode`.

    Args:
        metadata=None: What the file says about itself.
        classes=None: How many classes the file or the user names.

    Example:
        class BoxesAndScores(Layout):
            size, order = 320, "bgr"

            def decode(self, outputs, size):
                boxes, scores = outputs
                return Candidates.from_scores(boxes[0], scores[0])
    """

    size: int | Size = 640
    """Height and width, for a file that fixes neither."""
    fit = "stretch"
    pad = 0.0
    order = "rgb"
    mean: Numbers = 0.0
    std: Numbers = 255.0
    interpolation = "linear"
    """OpenCV's `linear`, `cubic` or `area`, or Pillow's `smooth` (bilinear) or `smooth-cubic`."""
    clips = True
    """Whether boxes end at the image's edge, which raises AP at a high IoU."""
    nms: float | None = 0.45
    """The IoU of non-maximum suppression, or `None` if the family has none."""
    every_label = True
    """Whether a box is reported with every label that scores enough, or with its best alone."""
    confidence = 0.3
    """The score above which a detection counts as found."""
    class_names: Sequence[str] | None = None

    def __init__(self, metadata: Mapping[str, Any] | None = None, classes: int | None = None) -> None:
        self.metadata, self.classes = metadata or {}, classes

    def decode(self, outputs: list[Tensor], size: Size) -> Candidates | Detections:
        """What the outputs for one image mean, in the pixels of the network's input, differentiably.

        `outputs` are in the file's order and keep any batch axis, and `size` is the input's height and width. Return
        `Detections` if the file has chosen among its candidates already. Raise if the outputs do not fit. Boxes
        may also be shares of the input.
        """
        raise NotImplementedError

    def recognises(self, outputs: list[Tensor], size: Size) -> bool:
        """Whether outputs that `decode` takes are typical enough for this layout to be chosen without being named."""
        return True

    def is_named_by_metadata(self) -> bool:
        """Whether the file's metadata says that it is of this family. No other layout is then considered."""
        return False

    def read(self, outputs: list[Tensor], size: Size) -> Candidates | Detections:
        """`decode`, with the boxes in pixels. Exports for TFLite and for integer kernels give them as shares."""
        found = self.decode(outputs, size)
        is_in_shares = ((found.boxes[:, :2] + found.boxes[:, 2:]).abs() < 2 * _FARTHEST_SHARE).all()
        return replace(found, boxes=rescale(found.boxes, (1, 1), size).where(is_in_shares, found.boxes))


def expect(holds: Any, shapes: str) -> None:
    if not holds:
        raise ValueError(f"it takes {shapes}")


def cell_count(size: Size, strides: Sequence[int]) -> int:
    return sum(-(-size[0] // stride) * -(-size[1] // stride) for stride in strides)


def strides_for(count: int, size: Size, *, anchors: int = 1) -> tuple[int, ...]:
    """The levels that have `count` candidates between them, at `anchors` a cell; none if there are no such."""
    return next((strides for strides in _pyramids() if anchors * cell_count(size, strides) == count), ())


def _pyramids() -> Iterator[tuple[int, ...]]:
    for first in (8, 4, 16, 32):
        yield from (tuple(first * 2**level for level in range(levels)) for levels in (3, 4, 2, 5, 1))


def cells(size: Size, strides: Sequence[int], like: Tensor) -> tuple[Tensor, Tensor]:
    """Each cell's column and row (A, 2), and its stride (A, 1): row by row, the finest level first."""
    levels = []
    for stride in strides:
        rows, columns = (torch.arange(-(-side // stride), device=like.device) for side in size)
        places = torch.cartesian_prod(rows, columns).flip(1)
        levels.append(torch.cat([places, torch.full_like(places[:, :1], stride)], 1))
    return torch.cat(levels).to(like.dtype).split([2, 1], 1)


def are_decoded(centres: Tensor, size: Size) -> Tensor:
    """Whether `centres`, one for each cell, are places in the input, as opposed to offsets from their cells."""
    places, strides = cells(size, strides_for(len(centres), size), centres)
    shares = (places + 0.5) * strides / constant(size[::-1], centres)
    return (centres.mean() > min(size) / 4) | ((centres - shares).abs().mean() < 0.15)


def has_a_box_a_cell(rows: Tensor, size: Size) -> bool:
    """Whether there is one row for each cell of three levels or more, and it starts with a decoded centre."""
    return len(strides_for(len(rows), size)) > 2 and bool(are_decoded(rows[:, :2], size))


def are_final(rows: Tensor) -> bool:
    """Whether each row starts with two corners, a score and a whole label. Centres and sizes seldom all do."""
    return bool((rows[:, 2:4] >= rows[:, :2]).all() and (rows[:, 5] == rows[:, 5].round()).all())


def corners(centres: Tensor, sides: Tensor) -> Tensor:
    return torch.cat([centres - sides / 2, centres + sides / 2], -1)


def rows_of(boxes: Tensor, scores: Tensor, labels: Tensor) -> Detections:
    """Final detections, without the rows that only pad them to a fixed number."""
    expect(not labels.is_floating_point() or (labels == labels.round()).all(), "labels that are whole numbers")
    rows = Detections(boxes=boxes, labels=labels.long(), scores=scores)[(scores != 0) & (labels >= 0)]
    expect(not (rows.scores > 1.1).any(), "scores between 0 and 1")  # Rounding in int8 may pass 1.
    return rows
