"""A detector is a model and a `Pass` that reads its outputs. This one finds red, green and blue cells of a grid."""

from functools import cached_property

import torch
from torch import Tensor, nn

from art_od import Candidates, Detector, Pass


class ColourPass(Pass):
    @cached_property
    def logits(self) -> Tensor:
        """(N, 3, cells, cells). Cached, so that the network runs once whatever is asked of this pass."""
        return self.model(nn.functional.interpolate(self.images, (64, 64), mode="bilinear"))

    def candidates(self) -> list[Candidates]:
        # Predictions follow from these by NMS. A generic loss does too. Add `features` to suit more attacks.
        (height, width), cells = self.size, self.logits.shape[-1]
        ticks = torch.arange(cells, device=self.images.device)
        corners = torch.cartesian_prod(ticks, ticks).flip(1)
        boxes = torch.cat([corners, corners + 1], 1) / cells * self.images.new_tensor([width, height] * 2)
        return [Candidates.from_sigmoid(boxes, logits.flatten(1).T) for logits in self.logits]


class ColourDetector(Detector):
    pass_type = ColourPass


def load(target: str, *, cells: int = 4) -> Detector:
    """Finds coloured cells in a grid."""
    # A real plugin reads its weights from `target`. Here, a colour must exceed the other two.
    colour = nn.Conv2d(3, 3, 1)
    colour.weight.data = (30 * torch.eye(3) - 10).view(3, 3, 1, 1)
    colour.bias = nn.Parameter(torch.full((3,), -4.0))
    model = nn.Sequential(nn.AdaptiveAvgPool2d(cells), colour)
    return ColourDetector(model, class_names=["red", "green", "blue"])
