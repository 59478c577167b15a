"""Defences. For the evaluator's, each class and factory gives an ART preprocessor."""

from art_od.defences.alarms import ContextAlarm
from art_od.defences.hardening import adversarial_fine_tuning
from art_od.defences.median_smoothing import MedianSmoothing
from art_od.defences.object_seeker import ObjectSeeker
from art_od.defences.objectness import ObjectnessAlarm
from art_od.defences.patches.energy import FeatureEnergy
from art_od.defences.patches.entropy import InformationDistribution, Jedi
from art_od.defences.patches.residual import ColourResidual
from art_od.defences.patches.sac import SegmentAndComplete
from art_od.defences.removal import PatchRemoval

__all__ = [
    "ColourResidual",
    "ContextAlarm",
    "FeatureEnergy",
    "InformationDistribution",
    "Jedi",
    "MedianSmoothing",
    "ObjectSeeker",
    "ObjectnessAlarm",
    "PatchRemoval",
    "SegmentAndComplete",
    "adversarial_fine_tuning",
]
