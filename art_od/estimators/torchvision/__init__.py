"""Detectors from torchvision."""

from art_od.estimators.torchvision.loading import from_module, is_supported, load

__all__ = ["from_module", "is_supported", "load"]
