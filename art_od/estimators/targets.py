"""Checking the objects that a loss is taken for, without making a device wait at every step."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import torch

from art_od.core.detections import Detections, moved
from art_od.core.errors import UsageError

_checked: WeakKeyDictionary[Detections, tuple[object, Detections]] = WeakKeyDictionary()
"""For targets on a device: the state in which each was read, and what a loss may take of it."""


def usable_targets(targets: Sequence[Detections], classes: int, device: torch.device) -> list[Detections]:
    """`targets` on `device`, without crowd regions and boxes of no area, which no training loss accepts."""
    states = {each: _state(each, classes, device) for each in targets}
    usable = {each: _checked[each][1] for each, state in states.items() if state == _checked.get(each, [None])[0]}
    new = [each for each in states if each not in usable]
    usable.update(zip(new, moved([_usable(each, classes) for each in moved(new, "cpu")], device), strict=True))
    _checked.update({each: (states[each], usable[each]) for each in new if not each.labels.is_cpu})
    return [usable[each] for each in targets]


def _state(target: Detections, classes: int, device: torch.device) -> object:
    """Torch counts the changes that are made to a tensor in place."""
    fields = [each for each in vars(target).values() if each is not None]
    return classes, device, [object() if each.is_inference() else each._version for each in fields]


def _usable(target: Detections, classes: int) -> Detections:
    if len(unknown := target.labels[(target.labels < 0) | (target.labels >= classes)]):
        raise UsageError(f"label {int(unknown[0])} is outside the detector's classes, 0 to {classes - 1}")
    target = target.without_crowds()
    return target[(target.boxes[:, 2:] > target.boxes[:, :2]).all(1)]
