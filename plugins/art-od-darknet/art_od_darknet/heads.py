"""Decoding a YOLO output map, and its training loss. Boxes here are shares of the network's input."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, one_hot
from torchvision import ops

from art_od_darknet.config import Section


@dataclass(frozen=True)
class Grid:
    """One image's output of one head, with a row for each anchor in each cell."""

    raw: Tensor
    """(cells * anchors, 5 + classes): x, y, width, height, objectness and classes, before any activation."""
    boxes: Tensor
    cells: Tensor
    """(2,): columns and rows."""
    anchors: Tensor
    """(all anchors, 2): widths and heights, including those of other heads."""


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
        """`output` is (channels, rows, columns)."""
        rows, columns = output.shape[1:]
        raw = output.permute(1, 2, 0).reshape(rows, columns, len(self.mask), -1)
        key = rows, columns, output.dtype, output.device
        if key not in self._layouts:
            self._layouts[key] = self._layout(output)
        cells, corners, anchors, own_anchors = self._layouts[key]
        centres = (corners + raw[..., :2].sigmoid() * self.stretch - (self.stretch - 1) / 2) / cells
        growth = (2 * raw[..., 2:4].sigmoid()) ** 2 if self.squared_sides else raw[..., 2:4].clamp(max=20).exp()
        half = growth * own_anchors / 2
        return Grid(raw.flatten(0, 2), torch.cat([centres - half, centres + half], -1).flatten(0, 2), cells, anchors)

    @torch.inference_mode(False)
    def _layout(self, output: Tensor) -> tuple[Tensor, ...]:
        """Made once, because each copy from the host waits for a GPU."""
        rows, columns = output.shape[1:]
        cells = output.new_tensor([columns, rows])
        anchors = output.new_tensor(self.anchors) / self.anchor_unit(cells)
        ranges = (torch.arange(count, device=output.device) for count in (columns, rows))
        corners = torch.stack(torch.meshgrid(*ranges, indexing="xy"), -1)[:, :, None]
        return cells, corners, anchors, anchors[self.mask]

    def anchor_unit(self, cells: Tensor) -> Tensor:
        raise NotImplementedError

    def class_logits(self, grid: Grid) -> Tensor:
        """Log-odds of each class, given that there is an object."""
        raise NotImplementedError

    def loss(self, grid: Grid, boxes: Tensor, labels: Tensor) -> dict[str, Tensor]:
        raise NotImplementedError

    def assign(self, grid: Grid, boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The rows that should find an object, which object each should find, and its x, y, width and height there.

        An object goes to the cell of its centre and the anchor most like it, and to others above `iou_thresh`.
        """
        centres, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
        shared = torch.minimum(sides[:, None], grid.anchors).prod(-1)
        likeness = shared / (sides.prod(-1, keepdim=True) + grid.anchors.prod(-1) - shared)
        chosen = one_hot(likeness.argmax(1), len(grid.anchors)).bool() | (
            likeness > self.section.number("iou_thresh", 1)
        )
        objects, slots = chosen[:, self.mask].nonzero(as_tuple=True)
        position = (centres[objects] * grid.cells).clamp(min=0).minimum(grid.cells - 1e-3)
        column, row = position.long().T
        offsets = torch.cat([position.frac(), (sides[objects] / grid.anchors[self.mask][slots]).log()], 1)
        return (row * grid.cells[0].long() + column) * len(self.mask) + slots, objects, offsets

    def background(self, grid: Grid, boxes: Tensor, rows: Tensor) -> Tensor:
        """The rows that should report nothing: neither assigned, nor already close to an object."""
        near = (ops.box_iou(grid.boxes.detach(), boxes) > self.ignore_above).any(1)
        return ~near.index_fill(0, rows, True)


def _small_box_weight(boxes: Tensor) -> Tensor:
    return 2 - ops.box_area(boxes).clamp(max=1)


_IOU_LOSSES = {
    "iou": lambda found, wanted: 1 - ops.box_iou(found, wanted).diagonal(),
    "giou": ops.generalized_box_iou_loss,
    "diou": ops.distance_box_iou_loss,
    "ciou": ops.complete_box_iou_loss,
}


class YoloHead(Head):
    """YOLOv3 and v4: independent sigmoid classes, and anchors in pixels."""

    def __init__(self, section: Section, size: tuple[int, int]) -> None:
        super().__init__(section, section.number("ignore_thresh", 0.5))
        self.size, self.box_loss = size, section.values.get("iou_loss", "mse")
        if self.box_loss not in ("mse", *_IOU_LOSSES):
            raise section.error(f"has iou_loss={self.box_loss}; supported are mse, {', '.join(_IOU_LOSSES)}")

    def anchor_unit(self, cells: Tensor) -> Tensor:
        return cells.new_tensor(self.size[::-1])

    def class_logits(self, grid: Grid) -> Tensor:
        return grid.raw[:, 5:]

    def loss(self, grid: Grid, boxes: Tensor, labels: Tensor) -> dict[str, Tensor]:
        rows, objects, offsets = self.assign(grid, boxes)
        found, wanted = grid.raw[rows], boxes[objects]
        if self.box_loss == "mse":
            centres = binary_cross_entropy_with_logits(found[:, :2], offsets[:, :2], reduction="none")
            box = (centres + (found[:, 2:4] - offsets[:, 2:]) ** 2 / 2).sum(1) * _small_box_weight(wanted)
        else:
            box = _IOU_LOSSES[self.box_loss](grid.boxes[rows], wanted) * self.section.number("iou_normalizer", 0.75)
        softplus = torch.nn.functional.softplus
        objectness = (
            softplus(-found[:, 4]).sum() + (softplus(grid.raw[:, 4]) * self.background(grid, boxes, rows)).sum()
        )
        wanted_classes = one_hot(labels[objects], self.classes).to(found)
        classes = binary_cross_entropy_with_logits(found[:, 5:], wanted_classes, reduction="sum")
        return {
            "box": box.sum(),
            "objectness": objectness * self.section.number("obj_normalizer", 1),
            "class": classes * self.section.number("cls_normalizer", 1),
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
        return grid.raw[:, 5:].softmax(1).logit(eps=1e-7)

    def loss(self, grid: Grid, boxes: Tensor, labels: Tensor) -> dict[str, Tensor]:
        rows, objects, offsets = self.assign(grid, boxes)
        found, wanted, scale = grid.raw[rows], boxes[objects], self.section.number
        errors = torch.cat([found[:, :2].sigmoid(), found[:, 2:4]], 1) - offsets
        quality = ops.box_iou(grid.boxes[rows].detach(), wanted).diagonal() if scale("rescore", 0) else 1
        present = scale("object_scale", 1) * ((found[:, 4].sigmoid() - quality) ** 2).sum()
        absent = scale("noobject_scale", 1) * (grid.raw[:, 4].sigmoid() ** 2 * self.background(grid, boxes, rows)).sum()
        return {
            "box": scale("coord_scale", 1) * ((errors**2).sum(1) * _small_box_weight(wanted)).sum() / 2,
            "objectness": (present + absent) / 2,
            "class": scale("class_scale", 1) * cross_entropy(found[:, 5:], labels[objects], reduction="sum"),
        }
