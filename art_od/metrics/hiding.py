"""How much better a patch hides its class than a random patch in the same places."""

from collections.abc import Sequence
from dataclasses import dataclass

from art_od.core.detections import Detections
from art_od.metrics.estimate import Estimate, Figure, difference, estimate
from art_od.metrics.pooled import match_images, pooled_ap50


@dataclass(frozen=True, kw_only=True, eq=False)
class Wearing:
    """One placement of a patch on the objects of one image, and what a detector found."""

    unit: int
    """The number of its image, or for a frame of its clip."""
    truth: Detections
    """The annotations of the hidden class."""
    clean: Detections
    with_control: Detections
    with_patch: Detections


@dataclass(frozen=True, kw_only=True)
class HidingScores:
    """AP50 of the hidden class, in percent."""

    clean_ap50: float
    control_ap50: float
    ap50: float
    lead: Estimate | None
    """The random patch's AP50 less the patch's, paired image by image."""


def hiding_scores(wearings: Sequence[Wearing]) -> HidingScores:
    def ap50(found: list[Detections]) -> Figure:
        matches = match_images([each.truth for each in wearings], found)
        return pooled_ap50(matches.of_classes(matches.labels()), [each.unit for each in wearings])

    control = ap50([each.with_control for each in wearings])
    patched = ap50([each.with_patch for each in wearings])
    return HidingScores(
        clean_ap50=ap50([each.clean for each in wearings]).value,
        control_ap50=control.value,
        ap50=patched.value,
        lead=estimate(difference(control, patched)),
    )
