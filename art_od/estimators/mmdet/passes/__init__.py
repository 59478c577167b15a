"""One pass for each family of models."""

from typing import Any

from mmdet.models import GLIP, GroundingDINO

from art_od.estimators.mmdet.passes.base import AnyModelPass, MaskModelPass, MMDetPass
from art_od.estimators.mmdet.passes.dense import DensePass, YoloPass
from art_od.estimators.mmdet.passes.detr import DetrPass
from art_od.estimators.mmdet.passes.grounded import GlipPass, GroundingDinoPass
from art_od.estimators.mmdet.passes.two_stage import TwoStagePass


def pass_for(model: Any) -> type[MMDetPass]:
    """The pass that offers the most for `model`."""
    if isinstance(model, GLIP | GroundingDINO):
        return GlipPass if isinstance(model, GLIP) else GroundingDinoPass
    families = (MaskModelPass, TwoStagePass, DetrPass, YoloPass, DensePass)
    return next((family for family in families if family.suits(model)), AnyModelPass)
