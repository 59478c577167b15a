"""Detectors and attacks in the forms of MAITE, which HEART and NRTK speak too."""

from collections.abc import Sequence
from typing import Any

from art.attacks.attack import EvasionAttack

from art_od.attacks.maite import Augmentation
from art_od.core.errors import UsageError
from art_od.estimators.adapters import maite as models
from art_od.estimators.adapters.wrap import DetectorLike, as_detector
from art_od.estimators.detector import Detector
from art_od.registry.loading import load_detector

__all__ = ["as_augmentation", "as_model", "from_model"]


def as_model(detector: DetectorLike | str) -> models.Model:
    """A detector, or its spec, as MAITE's `Model`. It takes images shaped (3, H, W), from 0 to 1 or to 255."""
    return models.Model(load_detector(detector) if isinstance(detector, str) else as_detector(detector))


def as_augmentation(attack: EvasionAttack) -> Augmentation:
    """A built attack, of art-od or of ART, as MAITE's `Augmentation`. Each image keeps its type and range.

    An attack that aims at annotations gets the targets, so their labels must be the detector's, as MAITE's metrics
    also assume. MAITE enforces no protocol, so the attack's own options are its only limits.
    """
    if not isinstance(attack, EvasionAttack):
        raise UsageError(f"as_augmentation takes a built attack, such as Auto(victim), not {attack!r}")
    return Augmentation(attack)


def from_model(
    model: Any, *, pixels: models.Pixels | None = None, class_names: Sequence[str] | None = None
) -> Detector:
    """MAITE's `Model` as a detector without gradients, which is also what `as_detector` makes of it.

    MAITE leaves the range of an image open. `pixels` says what the model takes: `unit` for floats from 0 to 1, `uint8`,
    or `levels` for floats from 0 to 255. By default a trial on a photograph decides, and raises if it cannot.
    """
    return models.from_model(model, class_names, pixels)
