"""APRICOT's physical patches, and its three ways to flag them."""

from art_od.analyses.flagging.call import measure_flagging
from art_od.analyses.patch_test.call import measure_fooling, train_patch
from art_od.defences.flagging.detections import DetectionFlagger
from art_od.defences.flagging.patch_detector import train_patch_detector
from art_od.defences.flagging.windows import WindowAutoencoder
from art_od.patches.flying import write_flying_patches
from art_od.patches.patch import Patch
from art_od.patches.printing import write_pdf
from art_od.registry.trained import save_tuned

__all__ = [
    "DetectionFlagger",
    "Patch",
    "WindowAutoencoder",
    "measure_flagging",
    "measure_fooling",
    "save_tuned",
    "train_patch",
    "train_patch_detector",
    "write_flying_patches",
    "write_pdf",
]
