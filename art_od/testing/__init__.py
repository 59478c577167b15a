"""Conformance checks for plugin authors. Each raises an `AssertionError` that says what to change."""

from art_od.testing.attacks import check_attack
from art_od.testing.corruptions import check_corruption
from art_od.testing.detectors import check_detector
from art_od.testing.false_defences import FALSE_DEFENCES
from art_od.testing.gains import check_false_defences, false_defence_gains

__all__ = [
    "FALSE_DEFENCES",
    "check_attack",
    "check_corruption",
    "check_detector",
    "check_false_defences",
    "false_defence_gains",
]
