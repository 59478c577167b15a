"""Bringing in a model, estimator or function that the user already has."""

from collections.abc import Sequence
from typing import Any

from art_od.core.errors import UsageError
from art_od.estimators.detector import Detector


def as_detector(obj: Any, *, class_names: Sequence[str] | None = None) -> Detector:
    if isinstance(obj, Detector):
        return obj
    raise UsageError(f"cannot use a {type(obj).__name__} as a detector")
