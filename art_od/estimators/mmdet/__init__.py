"""Detectors from MMDetection."""

from art_od.estimators.mmdet import compat

compat.import_mmdet()  # The modules below can only be imported after this.

from art_od.estimators.mmdet.loading import load  # noqa: E402

__all__ = ["load"]
