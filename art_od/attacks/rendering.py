"""`rendering`: the worst camera pose and light that the queries find."""

import math
from typing import Annotated, Any

from pydantic import Field
from torch import Tensor

from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.objectives import in_eight_bits, mean_of, still_found
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.published import QueryingAttack
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.core.draws import Draws
from art_od.core.errors import UsageError
from art_od.core.settings import Share
from art_od.estimators.conventions import Images
from art_od.estimators.detector import Targets
from art_od.threats.rendering import STANDARD_RANGES, View

_Half = Annotated[float, Field(ge=0, le=0.5)]


@with_options
class Rendering(QueryingAttack):
    """Searches the corners of the ranges: at random for half of the queries, then near the worst so far.

    After `generate`, `views[i].moved(objects, size)` gives the boxes in image `i`.

    Source: An open area of Nguyen et al., A Survey and Evaluation of Adversarial Attacks in Object Detection.
    Threat: Other views within the ranges; black-box.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        preset="protocol": It has no other.
        max_iter=None: The number of queries; by default the budget's.
        rotation=15: Degrees to either side.
        translation=0.1: A share of each side.
        brightness=0.4: The reach of its factor about 1.
        contrast=0.4: Likewise.
        saturation=0.4: Likewise.
        hue=0.05: A share of the colour circle.

    Example:
        x_adv = Rendering(victim, rotation=10).generate(x)
    """

    rotation: Annotated[float, Field(ge=0, le=180)] = STANDARD_RANGES.rotation
    translation: _Half = STANDARD_RANGES.shift_x
    brightness: Share = STANDARD_RANGES.brightness
    contrast: Share = STANDARD_RANGES.contrast
    saturation: Share = STANDARD_RANGES.saturation
    hue: _Half = STANDARD_RANGES.hue

    info = AttackInfo(
        summary="The worst rotation, translation, lighting and colour within stated ranges",
        black_box=True,
        uses_annotations=True,
        threats=("rendering",),
        citation="An open area of Nguyen et al., A Survey and Evaluation of Adversarial Attacks in Object Detection",
        taxonomy=Taxonomy(knowledge=("black-box",), constraints=("rendering",)),
    )

    def generate(self, x: Images, y: Targets | None = None, **kwargs: Any) -> Any:
        if kwargs.get("mask") is not None:
            raise UsageError("rendering moves the whole image, so it takes no mask")
        self.views: list[View] = []
        return super().generate(x, y, **kwargs)

    def perturb(self, batch: Batch) -> Tensor:
        draws, ranges = Draws(batch.generators[0]), vars(self.view_ranges)
        worst, lowest = View(), math.inf
        for number in range(self.queries):
            chance = 0.5 if 2 * number < self.queries else 0.25
            start = ranges if chance == 0.5 else vars(worst)
            view = View(**{name: -value if draws.uniform(0, 1) < chance else value for name, value in start.items()})
            found = self.estimator.query(in_eight_bits(view.render(batch.images))).predictions()[0]
            # The mean over those in view, so that pushing an object out of the picture gains nothing.
            objects = view.moved(batch.references[0], batch.images.shape[-2:]).without_crowds()
            if (value := float(mean_of(still_found(found, objects))) if len(objects) else 1) < lowest:
                worst, lowest = view, value
        self.views.append(worst)
        return worst.render(batch.images)

    def _check_params(self) -> None:
        super()._check_params()
        if self.is_paper:
            raise UsageError("rendering comes from no paper, and has no such preset")
        colours = {name: getattr(self, name) for name in ("brightness", "contrast", "saturation", "hue")}
        self.view_ranges = View(rotation=self.rotation, shift_x=self.translation, shift_y=self.translation, **colours)
