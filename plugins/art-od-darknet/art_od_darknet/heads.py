"""Decoding a YOLO output map, and its training loss. Boxes here are shares of the network's input."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from art_od_darknet.config import Section
from art_od_darknet.overlaps import IOU_LOSSES, area, iou


@dataclass(frozen=True)
class Grid:
    """A batch's output of one head, with a row for each anchor in each cell."""

    raw: Tensor
    """(N, cells * anchors, 5 + classes): x, y, width, height, objectness and classes, before any activation."""
    boxes: Tensor
    cells: Tensor
    """(2,): columns and rows."""
    anchors: Tensor
    """(all anchors, 2): widths and heights, including those of other heads."""
    own: Tensor
    """Which of them are this head's."""


@dataclass(frozen=True)
class Pairs:
    """Each of K objects with each of the head's S anchors, in the cell of its centre. All start with (N, K * S)."""

    counts: Tensor
    """Whether that anchor should find that object."""
    rows: Tensor
    raw: Tensor
    found: Tensor
    wanted: Tensor
    labels: Tensor
    offsets: Tensor
    """The x, y, width and height that `raw` should have."""

    def total(self, values: Tensor) -> Tensor:
        return (values * self.counts).sum(1)


class Head:
    """What YOLOv2's `[region]` and the later `[yolo]` have in common."""

    def __init__(self, section: Section, ignore_above: float) -> None:
        self.section, self.ignore_above = section, ignore_above
        self.classes = section.integer("classes")
        sides = section.numbers("anchors")
        self.anchors = list(zip(sides[::2], sides[1::2], strict=False))
        self.mask = [int(index) for index in section.numbers("mask", list(range(len(self.anchors))))]
        if len(sides) % 2 or max(self.mask) >= len(self.anchors):
            raise section.error("needs a width and a height in anchors= for every entry of mask=")
        self.channels = len(self.mask) * (5 + self.classes)
        self.stretch, self.squared_sides = section.number("scale_x_y", 1), section.integer("new_coords", 0)
        self._layouts: dict[Any, tuple[Tensor, ...]] = {}

    def decode(self, output: Tensor) -> Grid:
        """`output` is (N, channels, rows, columns)."""
        rows, columns = output.shape[2:]
        raw = output.permute(0, 2, 3, 1).reshape(len(output), rows, columns, len(self.mask), -1)
        key = rows, columns, output.dtype, output.device
        if key not in self._layouts:
            self._layouts[key] = self._layout(output)
        cells, corners, anchors, own = self._layouts[key]
        centres = (corners + raw[..., :2].sigmoid() * self.stretch - (self.stretch - 1) / 2) / cells
        growth = (2 * raw[..., 2:4].sigmoid()) ** 2 if self.squared_sides else raw[..., 2:4].clamp(max=20).exp()
        half = growth * anchors[own] / 2
        return Grid(
            raw.flatten(1, 3), torch.cat([centres - half, centres + half], -1).flatten(1, 3), cells, anchors, own
        )

    @torch.inference_mode(False)
    def _layout(self, output: Tensor) -> tuple[Tensor, ...]:
        """Made once, because each copy from the host waits for a GPU."""
        rows, columns = output.shape[2:]
        cells = output.new_tensor([columns, rows])
        anchors = output.new_tensor(self.anchors) / self.anchor_unit(cells)
        ranges = (torch.arange(count, device=output.device) for count in (columns, rows))
        corners = torch.stack(torch.meshgrid(*ranges, indexing="xy"), -1)[:, :, None]
        return cells, corners, anchors, torch.tensor(self.mask, device=output.device)

    def anchor_unit(self, cells: Tensor) -> Tensor:
        raise NotImplementedError

    def class_logits(self, grid: Grid) -> Tensor:
        """Log-odds of each class, given that there is an object."""
        raise NotImplementedError

    def loss(self, grid: Grid, boxes: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Each part is (N,), for `boxes` (N, K, 4) and `labels` (N, K). A label of -1 only fills a row up."""
        raise NotImplementedError

    def assign(self, grid: Grid, boxes: Tensor, labels: Tensor) -> Pairs:
        """An object goes to the cell of its centre and the anchor most like it, and to others above `iou_thresh`."""
        centres, is_object = (boxes[..., :2] + boxes[..., 2:]) / 2, (labels >= 0)[..., None]
        sides = (boxes[..., 2:] - boxes[..., :2]).where(is_object, 1)[:, :, None]
        shared = torch.minimum(sides, grid.anchors).prod(-1)
        likeness = shared / (sides.prod(-1) + grid.anchors.prod(-1) - shared)
        is_close = likeness[..., grid.own] > self.section.number("iou_thresh", 1)
        counts = ((likeness.argmax(2, keepdim=True) == grid.own) | is_close) & is_object
        position, slots = (centres * grid.cells).clamp(min=0).minimum(grid.cells - 1e-3), len(self.mask)
        column, row = position.long()[..., None].unbind(2)
        rows = ((row * grid.cells[0].long() + column) * slots + torch.arange(slots, device=row.device)).flatten(1)
        growth = (sides / grid.anchors[grid.own]).log()
        return Pairs(
            counts=counts.flatten(1),
            rows=rows,
            raw=grid.raw.gather(1, rows[..., None].expand(-1, -1, grid.raw.shape[2])),
            found=grid.boxes.gather(1, rows[..., None].expand(-1, -1, 4)),
            wanted=boxes[:, :, None].expand(-1, -1, slots, -1).flatten(1, 2),
            labels=labels.clamp(min=0)[..., None].expand(-1, -1, slots).flatten(1),
            offsets=torch.cat([position.frac()[:, :, None].expand_as(growth), growth], 3).flatten(1, 2),
        )

    def background(self, grid: Grid, boxes: Tensor, pairs: Pairs) -> Tensor:
        """The rows that should report nothing: neither assigned, nor already close to an object."""
        near = (iou(grid.boxes.detach()[:, :, None], boxes[:, None]) > self.ignore_above).any(2)
        return near.float().scatter_add_(1, pairs.rows, pairs.counts.float()) == 0


def _small_box_weight(boxes: Tensor) -> Tensor:
    return 2 - area(boxes).clamp(max=1)


class YoloHead(Head):
    """YOLOv3 and v4: independent sigmoid classes, and anchors in pixels."""

    def __init__(self, section: Section, size: tuple[int, int]) -> None:
        super().__init__(section, section.number("ignore_thresh", 0.5))
        self.size, self.box_loss = size, section.values.get("iou_loss", "mse")
        if self.box_loss not in ("mse", *IOU_LOSSES):
            raise section.error(f"has iou_loss={self.box_loss}; supported are mse, {', '.join(IOU_LOSSES)}")

    def anchor_unit(self, cells: Tensor) -> Tensor:
        return cells.new_tensor(self.size[::-1])

    def class_logits(self, grid: Grid) -> Tensor:
        return grid.raw[..., 5:]

    def loss(self, grid: Grid, boxes: Tensor, labels: Tensor) -> dict[str, Tensor]:
        pairs, scale = self.assign(grid, boxes, labels), self.section.number
        raw, offsets = pairs.raw, pairs.offsets
        if self.box_loss == "mse":
            centres = binary_cross_entropy_with_logits(raw[..., :2], offsets[..., :2], reduction="none")
            box = (centres + (raw[..., 2:4] - offsets[..., 2:]) ** 2 / 2).sum(2) * _small_box_weight(pairs.wanted)
        else:
            box = IOU_LOSSES[self.box_loss](pairs.found, pairs.wanted) * scale("iou_normalizer", 0.75)
        absent = (softplus(grid.raw[..., 4]) * self.background(grid, boxes, pairs)).sum(1)
        wanted = pairs.labels[..., None] == torch.arange(self.classes, device=raw.device)
        classes = binary_cross_entropy_with_logits(raw[..., 5:], wanted.to(raw), reduction="none").sum(2)
        return {
            "box": pairs.total(box),
            "objectness": (pairs.total(softplus(-raw[..., 4])) + absent) * scale("obj_normalizer", 1),
            "class": pairs.total(classes) * scale("cls_normalizer", 1),
        }


class RegionHead(Head):
    """YOLOv2: a softmax over the classes, anchors in cells, and squared errors."""

    def __init__(self, section: Section) -> None:
        super().__init__(section, section.number("thresh", 0.5))
        if "tree" in section.values or not section.integer("softmax", 0):
            raise section.error("is supported only with softmax=1 and no class tree")

    def anchor_unit(self, cells: Tensor) -> Tensor:
        return cells

    def class_logits(self, grid: Grid) -> Tensor:
        return grid.raw[..., 5:].softmax(-1).logit(eps=1e-7)

    def loss(self, grid: Grid, boxes: Tensor, labels: Tensor) -> dict[str, Tensor]:
        pairs, scale = self.assign(grid, boxes, labels), self.section.number
        raw = pairs.raw
        errors = torch.cat([raw[..., :2].sigmoid(), raw[..., 2:4]], 2) - pairs.offsets
        quality = iou(pairs.found.detach(), pairs.wanted) if scale("rescore", 0) else 1
        present = scale("object_scale", 1) * pairs.total((raw[..., 4].sigmoid() - quality) ** 2)
        absent = (grid.raw[..., 4].sigmoid() ** 2 * self.background(grid, boxes, pairs)).sum(1)
        surprise = -raw[..., 5:].log_softmax(2).gather(2, pairs.labels[..., None])[..., 0]
        return {
            "box": scale("coord_scale", 1) * pairs.total((errors**2).sum(2) * _small_box_weight(pairs.wanted)) / 2,
            "objectness": (present + scale("noobject_scale", 1) * absent) / 2,
            "class": scale("class_scale", 1) * pairs.total(surprise),
        }
