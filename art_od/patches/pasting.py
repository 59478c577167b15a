"""Putting a patch into an image, differentiably, under the transformations of a photograph."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, pad
from torchvision.ops import masks_to_boxes
from torchvision.transforms.v2.functional import gaussian_blur

from art_od.core.draws import Draws
from art_od.estimators.resizing import resize
from art_od.patches.patch import inside
from art_od.patches.settings import ANY_ANGLE

TEST_SHARES = (0.05, 0.25)
"""Of the image's area, in APRICOT's digital test."""


@dataclass(frozen=True, kw_only=True)
class Pose:
    """Where a patch lies and how it looks. Lengths are in pixels of the image, and the angle is clockwise degrees."""

    centre: tuple[float, float]
    side: float
    angle: float = 0
    tilt: tuple[float, float] = (0, 0)
    """How much further away the patch's right and lower edges are than its centre, as shares of that distance."""
    contrast: float = 1
    brightness: float = 0
    blur: float = 0

    @property
    def matrix(self) -> Tensor:
        """The homography from the patch's square, -1 to 1, to the image."""
        cos, sin = (self.side / 2 * part(math.radians(self.angle)) for part in (math.cos, math.sin))
        placed = torch.tensor([[cos, -sin, self.centre[0]], [sin, cos, self.centre[1]], [0, 0, 1]])
        return placed @ torch.tensor([[1.0, 0, 0], [0, 1, 0], [*self.tilt, 1]])

    def corners(self) -> Tensor:
        points = torch.tensor([[-1.0, -1, 1], [1, -1, 1], [1, 1, 1], [-1, 1, 1]]) @ self.matrix.T
        return points[:, :2] / points[:, 2:]


@dataclass(frozen=True, kw_only=True)
class Variation:
    """The reach, to either side, of each random transformation."""

    angle: float = ANY_ANGLE
    scale: float = 0
    perspective: float = 0
    contrast: float = 0
    brightness: float = 0
    blur: float = 0

    def of(self, pose: Pose, draws: Draws) -> Pose:
        return replace(
            pose,
            side=pose.side * (1 + draws.within(self.scale)),
            angle=draws.within(self.angle),
            tilt=(draws.within(self.perspective), draws.within(self.perspective)),
            contrast=1 + draws.within(self.contrast),
            brightness=draws.within(self.brightness),
            blur=draws.uniform(0, self.blur),
        )

    def anywhere(self, size: Sequence[int], shape: str, shares: tuple[float, float], draws: Draws) -> Pose:
        """A pose whose square has between `shares` of the image's area, wholly inside the image if it fits."""
        pose = self.of(Pose(centre=(0, 0), side=math.sqrt(draws.uniform(*shares) * size[0] * size[1])), draws)
        reach = pose.side / 2 if shape == "circle" else float(pose.corners().abs().max())
        y, x = (extent / 2 + draws.within(max(extent / 2 - reach, 0)) for extent in size)
        return replace(pose, centre=(x, y))


def paste(images: Tensor, pixels: Tensor, shape: str, pose: Pose) -> tuple[Tensor, Tensor]:
    """`images` (..., 3, H, W) with the patch `pixels` (3, S, S) on them, and the mask (H, W) of what it covers."""
    height, width = images.shape[-2:]
    corners, limits = pose.corners(), torch.tensor([width, height])
    (left, top), (right, bottom) = (
        ends.clamp(min=0).minimum(limits).int().tolist() for ends in (corners.amin(0).floor(), corners.amax(0).ceil())
    )
    if right <= left or bottom <= top:
        return images, images.new_zeros(height, width, dtype=torch.bool)
    x, y = torch.meshgrid(torch.arange(left, right) + 0.5, torch.arange(top, bottom) + 0.5, indexing="xy")
    points = (torch.stack([x, y, torch.ones_like(x)], -1) @ pose.matrix.inverse().T).to(images.device)
    grid = points[..., :2] / points[..., 2:]

    # Shrinking with a filter first stands for the camera, and gives every pixel of the patch a gradient.
    seen = resize(pixels[None].to(images.device), [min(max(round(pose.side), 8), pixels.shape[-1])] * 2, antialias=True)
    if (blur := pose.blur * min(1, seen.shape[-1] / pose.side)) > 0.1:  # In the patch's pixels, where those are larger.
        seen = gaussian_blur(seen, [7, 7], [blur, blur])
    seen = (seen * pose.contrast + pose.brightness).clamp(0, 1)
    warped = grid_sample(seen, grid[None], padding_mode="border", align_corners=False)[0]
    border = (left, width - right, top, height - bottom)
    covered = pad(inside(shape, *grid.unbind(-1)), border)
    return pad(warped, border).where(covered, images), covered


def box_around(covered: Tensor) -> Tensor:
    """(4,): the box of a mask (H, W), as annotators draw it around a patch."""
    if not covered.any():
        return torch.zeros(4)
    return masks_to_boxes(covered[None])[0].cpu() + torch.tensor([0, 0, 1, 1])
