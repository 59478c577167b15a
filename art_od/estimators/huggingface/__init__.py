"""Detectors from the transformers library."""

from art_od.estimators.huggingface.loading import from_module, load

__all__ = ["from_module", "load"]
