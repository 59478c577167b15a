"""A small image that stands for a large photograph, so that an attack's time and memory follow the network's input."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from art_od.core.batching import LARGE, Size, in_unit_range
from art_od.core.boxes import rescale
from art_od.core.detections import Detections
from art_od.core.devices import sent
from art_od.estimators.frames import Frame, frame_of
from art_od.estimators.pictures import resize_levels
from art_od.estimators.queryable import Queryable

_MOST_TAPS = 4  # A bicubic filter's.
_STRIP = 256


@dataclass(frozen=True, eq=False)
class _Axis:
    """The rows of a photograph, or its columns, in cells that change as one."""

    read: Tensor
    """Those that the resizing reads."""
    cells: Tensor
    """For each row its cell; for those that are not read, one past the last."""
    chosen: Tensor
    """For each cell, the row that stands for it."""
    width: int
    """The most rows in a cell."""
    resized: Callable[[Tensor], Tensor]
    """From (rows, N) to (rows of the network's input, N)."""

    @classmethod
    def of(cls, resized: Callable[[Tensor], Tensor], length: int) -> _Axis:
        """`resized` is probed around mid-grey, where no filter clips or rounds."""
        with torch.inference_mode(False), torch.enable_grad():
            grey = torch.full((length, 2), 0.5, requires_grad=True)
            shrunk = resized(grey)
            read = torch.autograd.grad(shrunk.sum(), grey)[0][:, 0].nonzero()[:, 0]
        width = 1 if len(read) <= _MOST_TAPS * len(shrunk) else len(read) // (2 * len(shrunk))
        count = -(-len(read) // width)
        cells = torch.full((length,), count)
        cells[read] = torch.arange(len(read)) // width
        chosen = read[(torch.arange(count) * width + width // 2).clamp(max=len(read) - 1)]
        return cls(read, cells, chosen, width, resized)

    def weights(self) -> Tensor:
        """(rows of the network's input, cells)."""
        return 4 * (self.resized(0.5 + (self.cells[:, None] == torch.arange(len(self.chosen))) / 4) - 0.5)


class Excerpt:
    """The pixels of a photograph that the detector's resizing reads.

    A filter without antialiasing reads a few for each pixel of the input, and an attack on those is the attack on the
    photograph. One with antialiasing reads them all, so they change in cells of which about four make such a pixel.
    """

    def __init__(self, photograph: Tensor, frame: Frame, rows: _Axis, columns: _Axis, device: torch.device) -> None:
        self.photograph, self._rows, self._columns = photograph, rows, columns
        self.image = photograph[:, rows.chosen[:, None], columns.chosen].contiguous()
        self.frame = replace(frame, resize=self._resized, interpolation=None)
        """How `image`, and any change of it, becomes the network's input."""
        self._weights = sent(rows.weights(), device), sent(columns.weights().T, device)
        self._offset: Tensor | float = 0.0
        if frame.interpolation is not None:  # The weights do not round.
            whole = resize_levels(sent(photograph, device)[None], frame.inner, frame.interpolation) / 255
        elif not self.is_exact:  # One pixel does not give the mean of its cell.
            whole = frame.resize(in_unit_range(sent(photograph, device)[None]), frame.inner)
        else:
            return
        self._offset = whole - self._resized(sent(self.image, device) / 255, frame.inner)

    @classmethod
    def of(cls, detector: Queryable, photograph: Tensor, *, only_exact: bool = False) -> Excerpt | None:
        """`None` if it would save little, or if a defence or the back end needs the whole photograph."""
        size = photograph.shape[1], photograph.shape[2]
        frame = frame_of(detector, size) if math.prod(size) > LARGE and not detector.preprocessing_operations else None
        if frame is None or frame.covers is not None or math.prod(frame.inner) * 8 > math.prod(size):
            return None

        def along_rows(plane: Tensor) -> Tensor:
            return frame.resized(plane.expand(1, 3, -1, -1), (frame.inner[0], plane.shape[1]))[0, 0]

        def along_columns(plane: Tensor) -> Tensor:
            return frame.resized(plane.T.expand(1, 3, -1, -1), (plane.shape[1], frame.inner[1]))[0, 0].T

        rows, columns = _Axis.of(along_rows, size[0]), _Axis.of(along_columns, size[1])
        if 2 * len(rows.chosen) * len(columns.chosen) > math.prod(size) or (
            only_exact and rows.width * columns.width > 1
        ):
            return None
        return cls(photograph, frame, rows, columns, detector.device)

    @property
    def is_exact(self) -> bool:
        """In a larger cell, some pixels reach black or white before the one that stands for them."""
        return self._rows.width == self._columns.width == 1

    @property
    def values(self) -> int:
        """Of the photograph."""
        return self.photograph.numel()

    @property
    def rms_gain(self) -> float:
        """How many times larger a change's RMS may be here than in the photograph."""
        return math.sqrt(self.values / (self.image.numel() * self._rows.width * self._columns.width))

    def inward(self, objects: Detections) -> Detections:
        return replace(objects, boxes=rescale(objects.boxes, self.photograph.shape[1:], self.image.shape[1:]))

    def outward(self, objects: Detections) -> Detections:
        return replace(objects, boxes=rescale(objects.boxes, self.image.shape[1:], self.photograph.shape[1:]))

    def whole(self, changed: Tensor) -> Tensor:
        """The photograph with the change that `changed` has made to `image`. All are in 8 bits."""
        change, result = pad(changed.short() - self.image, (0, 1)), self.photograph.clone()
        for rows in self._rows.read.split(_STRIP):
            spread = change[:, self._rows.cells[rows]].index_select(2, self._columns.cells)
            result[:, rows] = spread.add_(self.photograph[:, rows]).clamp_(0, 255).byte()
        return result

    def _resized(self, images: Tensor, inner: Size) -> Tensor:
        return self._weights[0] @ images @ self._weights[1] + self._offset
