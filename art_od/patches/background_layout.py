"""Where Li et al.'s background patches lie, and how they grow."""

import math

import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn.functional import pad
from torchvision.ops import box_area, box_iou

from art_od.core.boxes import coverage

_PER_CLUSTER = 3
_RATIOS = (1, 0.67, 0.75, 1.33, 1.5)
_SIZE = _DISTANCE = _CLUSTER_GAP = 0.2
_GROWTH = 0.02


class Layout:
    """Rectangles that touch neither each other nor the objects, and gather as much gradient as they can."""

    def __init__(self, objects: Tensor, size: tuple[int, int]) -> None:
        self._objects, self._size = objects, size
        distances = _DISTANCE * (objects[:, 2:] - objects[:, :2]).amax(1, keepdim=True)
        self._taken = coverage(_padded(objects, distances), size) > 0
        self.mask = torch.zeros(size, dtype=torch.bool)
        self.boxes: list[list[int]] = []
        self._is_placed = False

    def update(self, pull: Tensor) -> None:
        """Place the patches the first time, and grow each after that. `pull` (H, W) is the gradient's size."""
        if self._is_placed:
            self.boxes = [self._grown(box, pull) for box in self.boxes]
            return
        self._is_placed, near = True, _padded(self._objects, _CLUSTER_GAP * min(self._size) / 2)
        count, clusters = connected_components((box_iou(near, near) > 0).numpy())
        for cluster in range(count):
            side = _SIZE * math.sqrt(box_area(self._objects[torch.from_numpy(clusters == cluster)]).max())
            for _ in range(_PER_CLUSTER):
                self._place(side, pull)

    def _place(self, side: float, pull: Tensor) -> None:
        totals, blocked = (pad(each.double().cumsum(0).cumsum(1), (1, 0, 1, 0)) for each in (pull, self._taken))
        options = []
        for ratio in _RATIOS:
            height, width = (max(1, round(side * factor**0.5)) for factor in (1 / ratio, ratio))
            if height <= self._size[0] and width <= self._size[1]:
                sums = _window_sums(totals, height, width).where(_window_sums(blocked, height, width) == 0, -1)
                top, left = divmod(int(sums.argmax()), sums.shape[1])
                options.append((float(sums.max()), [left, top, left + width, top + height]))
        if options and (best := max(options))[0] >= 0:
            self.boxes.append(self._claim(best[1]))

    def _grown(self, box: list[int], pull: Tensor) -> list[int]:
        (left, top, right, bottom), step = box, max(1, round(_GROWTH * min(self._size)))
        strips = [
            [left - step, top, left, bottom],
            [left, top - step, right, top],
            [right, top, right + step, bottom],
            [left, bottom, right, bottom + step],
        ]
        inside = (s for s in strips if min(s) >= 0 and s[2] <= self._size[1] and s[3] <= self._size[0])
        if not (free := [strip for strip in inside if not _part(self._taken, strip).any()]):
            return box
        strip = self._claim(max(free, key=lambda each: float(_part(pull, each).sum())))
        return [*map(min, box[:2], strip[:2]), *map(max, box[2:], strip[2:])]

    def _claim(self, box: list[int]) -> list[int]:
        _part(self._taken, box).fill_(True)
        _part(self.mask, box).fill_(True)
        return box


def _padded(boxes: Tensor, distance: Tensor | float) -> Tensor:
    return boxes + distance * torch.tensor([-1, -1, 1, 1])


def _part(values: Tensor, box: list[int]) -> Tensor:
    return values[box[1] : box[3], box[0] : box[2]]


def _window_sums(totals: Tensor, height: int, width: int) -> Tensor:
    return totals[height:, width:] - totals[:-height, width:] - totals[height:, :-width] + totals[:-height, :-width]
