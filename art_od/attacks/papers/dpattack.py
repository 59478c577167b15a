"""DPAttack: thin lines drawn over the objects."""

from collections.abc import Iterator
from dataclasses import field
from typing import Literal

import torch
from torch import Tensor
from torchvision.ops import box_area, clip_boxes_to_image

from art_od.attacks.bases.attack import LEVEL, Attack
from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.constraints import LInf
from art_od.attacks.bases.loop import steps
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.core.settings import Count, Positive

_LARGEST_SHARE = {"grid": 0.018, "asterisk": 0.02}
_MOST_ASTERISKS = 10
_CLOSEST_LINES = 32

Line = tuple[int, int, int, int]


@with_options
class DPAttack(Attack):
    """Draws grey one-pixel lines over the objects, and steps their colours to make the objects vanish.

    It returns the iterate with the fewest survivors.

    Source: Wu et al., DPAttack: Diffused Patch Attacks against Universal Object Detection, CIKM AnalytiCup 2020.
    Threat: Patches on about 2 % of the pixels; white-box.

    Args:
        estimator, seed=None, context=None: As in `Attack`.
        shape="grid": `grid` or `asterisk`.
        lines=3: The grid's rows and columns.
        optimise=True: Without it the lines stay grey: the control.
        eps_step=None: By default 1/255 of the range.
        max_iter=None: The number of queries; by default the budget's.

    Example:
        x_adv = DPAttack(victim, shape="asterisk").generate(x)
    """

    shape: Literal["grid", "asterisk"] = "grid"
    lines: Count = 3
    optimise: bool = True
    eps_step: Positive | None = None
    max_iter: Count | None = None
    eps: None = field(default=None, init=False)

    info = AttackInfo(
        summary="Unbounded thin lines over the objects",
        needs=("candidates",),
        threats=("patch",),
        citation="Wu et al., DPAttack: Diffused Patch Attacks against Universal Object Detection, CIKM AnalytiCup 2020",
        taxonomy=Taxonomy(
            outcome="vanishing",
            targeted=True,
            components=("class confidence", "objectness"),
            constraints=(),
            region="on-object",
            locality="patch",
        ),
    )
    attack_params = ["shape", "lines", "optimise", "eps_step", "max_iter", "seed"]  # noqa: RUF012
    uses_surrogates = False

    def perturb(self, batch: Batch) -> Tensor:
        # The paper's thresholds are for detectors that are confident from 0.2 up.
        scale, survivors = min(1, self.estimator.confidence / 0.2), []
        mask = self._line_mask(batch.references[0].above(0.3 * scale).boxes.cpu(), *batch.images.shape[-2:])
        mask = mask.to(batch.images.device)
        on_lines = LInf(batch.within(mask), 1)
        best = on_lines.project(torch.full_like(batch.images, 127 * LEVEL))

        def confidence_of_objects(images: Tensor) -> Tensor:
            (candidates,) = self.estimator.query(images).candidates()
            if candidates.has_background:
                scores = candidates.scores
                survivors.append(int((scores > 0.3 * scale).sum()))
                return scores[scores > 0.25 * scale].sum()[None]
            objectness = candidates.objectness.sigmoid()
            survivors.append(int((objectness > 0.5 * scale).sum()))
            return objectness[objectness > 0.45 * scale].mean()[None]

        count = (self.max_iter or self.queries) if self.optimise and mask.any() else 0
        for step in steps(confidence_of_objects, best, on_lines, [self.inner_size(self.eps_step, LEVEL)] * count):
            if survivors[-1] == min(survivors):
                best = step.images
            if not survivors[-1]:
                break
        return best

    def _line_mask(self, boxes: Tensor, height: int, width: int) -> Tensor:
        """Small objects first, skipping a shape that lies mostly in their boxes, up to the declared share."""
        mask, handled = torch.zeros(2, height, width, dtype=torch.bool)
        boxes = clip_boxes_to_image(boxes, (height - 1, width - 1))
        most = _MOST_ASTERISKS if self.shape == "asterisk" else len(boxes)
        for left, top, right, bottom in boxes[box_area(boxes).argsort(stable=True)[:most]].long().tolist():
            for lines in self._shapes(left, top, right, bottom):
                drawn = _draw(lines, height, width)
                fits = (mask | drawn).sum() <= _LARGEST_SHARE[self.shape] * height * width
                if fits and 2 * (drawn & ~handled).sum() >= drawn.sum():
                    mask = mask | drawn
            handled[top : bottom + 1, left : right + 1] = True
        return mask

    def _shapes(self, left: int, top: int, right: int, bottom: int) -> Iterator[list[Line]]:
        if self.shape == "asterisk":
            x, y = (left + right) // 2, (top + bottom) // 2
            yield [(left, y, right, y), (x, top, x, bottom), (left, top, right, bottom), (left, bottom, right, top)]
            return
        across, down = (max(_CLOSEST_LINES, side // (self.lines + 1)) for side in (right - left, bottom - top))
        for index in range(1, self.lines + 1):
            if (y := top + index * down) < bottom:
                yield [(left, y, right, y)]
            if (x := left + index * across) < right:
                yield [(x, top, x, bottom)]

    def _check_params(self) -> None:
        super()._check_params()
        self.changed_share = _LARGEST_SHARE[self.shape]


def _draw(lines: list[Line], height: int, width: int) -> Tensor:
    drawn = torch.zeros(height, width, dtype=torch.bool)
    for x1, y1, x2, y2 in lines:
        points = max(abs(x2 - x1), abs(y2 - y1)) + 1
        drawn[torch.linspace(y1, y2, points).round().long(), torch.linspace(x1, x2, points).round().long()] = True
    return drawn
