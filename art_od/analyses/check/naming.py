"""Noticing that a detector finds the objects, under other names than theirs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torchvision.ops import box_iou

from art_od.core.classes import is_placeholder, match_classes
from art_od.core.detections import Detections
from art_od.estimators.exported.class_names import COCO, COCO_WITH_GAPS

_FEWEST_OBJECTS = 4
_LEAST_AGREEMENT = 0.5


class Confusion(NamedTuple):
    """A label of the detector that lies on objects of another name."""

    label: int
    own_name: str
    true_name: str


@dataclass(frozen=True)
class Misnaming:
    confusions: list[Confusion]
    """The most common first."""
    likely_order: str | None
    """The order of names that would explain them, in words."""


def misnamed(
    found: Sequence[Detections], truths: Sequence[Detections], own_names: Sequence[str], data_names: Sequence[str]
) -> Misnaming | None:
    """What is wrong with `own_names`, judged by the confident detections that lie on annotated objects."""
    pairs = _label_pairs(found, truths)
    objects = Counter(label for _, label in pairs.elements())

    def agreement(names: Sequence[str]) -> float:
        """The mean over the data's classes, or one common class that is named rightly would hide the rest."""
        table = dict(enumerate(match_classes(names, data_names).tolist()))
        right = sum(count / objects[label] for (own, label), count in pairs.items() if table.get(own) == label)
        return right / len(objects)

    if pairs.total() < _FEWEST_OBJECTS or agreement(own_names) >= _LEAST_AGREEMENT:
        return None
    table = match_classes(own_names, data_names).tolist()
    confusions = [
        Confusion(own, own_names[own], data_names[label])
        for (own, label), _ in pairs.most_common()
        if table[own] != label
    ]
    orders = {
        "the data's own order": data_names,
        "COCO's order": COCO,
        "COCO's order with its gaps, from a background at 0": COCO_WITH_GAPS,
        "alphabetical order": sorted(name for name in data_names if not is_placeholder(name)),
        "this order with a background put first": ["__background__", *own_names],
        "this order without its first name": own_names[1:],
    }
    best = max(orders, key=lambda called: agreement(orders[called]))
    return Misnaming(confusions, best if agreement(orders[best]) >= _LEAST_AGREEMENT else None)


def _label_pairs(found: Sequence[Detections], truths: Sequence[Detections]) -> Counter[tuple[int, int]]:
    """How often the best detection on an object has the first label, where the object has the second."""
    pairs: Counter[tuple[int, int]] = Counter()
    for own, annotated in zip(found, truths, strict=True):
        truth = annotated.without_crowds()
        if len(own) and len(truth):
            is_on = box_iou(truth.boxes, own.boxes) > 0.5
            is_found = is_on.any(1)
            labels = own.labels[(is_on * own.scores).argmax(1)]
            pairs.update(zip(labels[is_found].tolist(), truth.labels[is_found].tolist(), strict=True))
    return pairs
