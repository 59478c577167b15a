"""The same scene from a slightly different camera and in different light."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import grid_sample
from torchvision.ops import box_area, clip_boxes_to_image
from torchvision.transforms.v2.functional import adjust_contrast, adjust_hue, adjust_saturation

from art_od.core.detections import Detections
from art_od.core.errors import ProtocolViolation
from art_od.threats.base import Evidence, Threat


@dataclass(frozen=True, kw_only=True)
class View:
    """All zeros is the image as it is. As a range, each value is the reach to either side."""

    rotation: float = 0
    """Clockwise degrees, about the centre."""
    shift_x: float = 0
    """A share of the width."""
    shift_y: float = 0
    brightness: float = 0
    """This, `contrast` and `saturation` are added to a factor of 1."""
    contrast: float = 0
    saturation: float = 0
    hue: float = 0
    """A share of the colour circle."""

    def is_within(self, ranges: dict[str, float]) -> bool:
        return all(abs(value) <= ranges[name] + 1e-9 for name, value in vars(self).items())

    def render(self, images: Tensor) -> Tensor:
        """`images` (N, 3, H, W) in [0, 1]. What comes into view repeats the border, and so shows no new object."""
        size = images.shape[-2:]
        images = adjust_contrast((images * (1 + self.brightness)).clamp(0, 1), 1 + self.contrast)
        images = adjust_hue(adjust_saturation(images, 1 + self.saturation), self.hue)
        turn, centre, shift = (each.to(images) for each in self._motion(size))
        ticks = (torch.arange(side).to(images) + 0.5 for side in (size[1], size[0]))
        sources = (torch.stack(torch.meshgrid(*ticks, indexing="xy"), -1) - centre - shift) @ turn
        grid = (sources / centre).expand(len(images), -1, -1, -1)
        return grid_sample(images, grid, padding_mode="border", align_corners=False).clamp(0, 1)

    def moved(self, objects: Detections, size: Sequence[int]) -> Detections:
        """Where the objects are in the rendered image. One that is less than half in view is marked as ignored.

        The new box is that of the ellipse in the old one. The box around the turned corners would grow with the
        angle, which objects hardly do, and so would count correct detections as misses.
        """
        turn, centre, shift = (each.to(objects.boxes) for each in self._motion(size))
        middles, halves = (
            (objects.boxes[:, :2] + objects.boxes[:, 2:]) / 2,
            (objects.boxes[:, 2:] - objects.boxes[:, :2]) / 2,
        )
        middles, halves = (middles - centre) @ turn.T + centre + shift, (halves**2 @ turn.T**2).sqrt()
        whole = torch.cat([middles - halves, middles + halves], 1)
        boxes = clip_boxes_to_image(whole, (size[0], size[1]))
        lost = 2 * box_area(boxes) < box_area(whole)
        return replace(objects, boxes=boxes, iscrowd=lost if objects.iscrowd is None else lost | objects.iscrowd)

    def _motion(self, size: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
        cos, sin = math.cos(math.radians(self.rotation)), math.sin(math.radians(self.rotation))
        extent = torch.tensor([size[1], size[0]])
        return torch.tensor([[cos, -sin], [sin, cos]]), extent / 2, extent * torch.tensor([self.shift_x, self.shift_y])


STANDARD_RANGES = View(rotation=15, shift_x=0.1, shift_y=0.1, brightness=0.4, contrast=0.4, saturation=0.4, hue=0.05)


@dataclass(frozen=True)
class RenderingThreat(Threat):
    """Any view within the ranges. The attack names each image's in its `views`."""

    ranges: dict[str, float]

    kind = "rendering"

    @property
    def label(self) -> str:
        return "views within " + ", ".join(f"{name.replace('_', ' ')} ±{most:g}" for name, most in self.ranges.items())

    def check(self, original: Tensor, changed: Tensor, evidence: Evidence) -> None:
        if not (view := View(**evidence["view"])).is_within(self.ranges):
            raise ProtocolViolation(f"the attack's view {view} is outside its declared ranges")
        if (view.render(original[None] / 255)[0] * 255 - changed).abs().max() > 1:
            raise ProtocolViolation("the attack's image is not the rendering of the view that it gave")

    def fields(self, sizes: Sequence[Sequence[int]]) -> dict[str, Any]:
        return {"view_ranges": self.ranges, "epsilon": None}

    def compares_with(self, limit: "RenderingThreat") -> bool:
        return View(**self.ranges).is_within(limit.ranges)

    def evidence(self, attack: Any, count: int) -> list[Evidence]:
        return [{"view": vars(view)} for view in attack.views]

    def moved(self, objects: Detections, size: Sequence[int], evidence: Evidence) -> Detections:
        return View(**evidence["view"]).moved(objects, size)
