"""Conformance checks for plugin authors. Each raises an `AssertionError` that says what to change."""

from art_od.testing.attacks import check_attack
from art_od.testing.detectors import check_detector

__all__ = ["check_attack", "check_detector"]
