"""How a patch is trained. `art-od --help` reads this module, so it must not import torch."""

from dataclasses import dataclass
from typing import Annotated, Literal, TypedDict

from pydantic import Field

from art_od.core.errors import UsageError
from art_od.core.options import TRAINING, Option, option
from art_od.core.settings import Count, Positive, Side, Weight, Whole, check_fields

Shape = Literal["circle", "square", "triangle", "hexagon"]
Objective = Literal["auto", "loss", "candidates"]
Turn = Annotated[float, Field(ge=0, le=180)]
ANY_ANGLE = 180


@dataclass(frozen=True, kw_only=True)
class PatchSettings:
    """The defaults are APRICOT's. Perspective, lighting, blur and the three penalties are off at 0."""

    target: str
    shape: Shape = option("circle", Option("circle, square, triangle or hexagon.", TRAINING, str))
    size: Side = option(600, Option("The side in pixels.", TRAINING, int))
    steps: Count = option(500, Option("Of the optimiser.", TRAINING, int))
    batch: Count = option(4, Option("Images a step.", TRAINING, int))
    learning_rate: Positive = option(0.05, Option("The size of a step.", TRAINING, float))
    objective: Objective = option(
        "auto", Option("loss, as in the paper; candidates; or auto, which prefers those.", TRAINING, str)
    )
    perspective: Annotated[float, Field(ge=0, le=0.4)] = option(
        0, Option("The largest tilt, up to 0.4.", TRAINING, float)
    )
    lighting: Annotated[float, Field(ge=0, le=1)] = option(
        0, Option("The reach of contrast and brightness, up to 1.", TRAINING, float)
    )
    """The reach of the contrast about 1, and twice that of the brightness."""
    blur: Annotated[float, Field(ge=0, le=3)] = option(
        0, Option("The largest blur in pixels, up to 3.", TRAINING, float)
    )
    """A standard deviation, in pixels of the image."""
    total_variation: Weight = option(0, Option("The weight of smoothness.", TRAINING, float))
    non_printability: Weight = option(0, Option("The weight of printable colours.", TRAINING, float))
    intensity: Weight = option(
        0, Option("The weight of the L2 limit, which keeps the patch near grey.", TRAINING, float)
    )
    seed: Whole = 0
    hides: bool = False
    """Whether it lies on each object of the class `target`, to make that vanish."""
    angle: Turn = option(ANY_ANGLE, Option("With --hide: the largest turn from upright, in degrees.", TRAINING, float))

    def __post_init__(self) -> None:
        check_fields(self)
        if self.hides and self.objective == "loss":
            raise UsageError("a patch that hides is trained on the candidates, not on the loss")
        if not self.hides and self.angle != ANY_ANGLE:
            raise UsageError("only a patch that hides takes an angle; the others are tested at any angle")


class PatchKeywords(TypedDict, total=False):
    """The fields of `PatchSettings` that have a default, in the form from which editors complete them."""

    shape: Shape
    size: int
    steps: int
    batch: int
    learning_rate: float
    objective: Objective
    perspective: float
    lighting: float
    blur: float
    total_variation: float
    non_printability: float
    intensity: float
    seed: int
    hides: bool
    angle: float
