"""Noticing that a detector finds the objects, under other names than theirs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torchvision.ops import box_iou

from art_od.core.classes import is_placeholder, match_classes
from art_od.core.detections import Detections
from art_od.estimators.exported.class_names import COCO, COCO_WITH_GAPS
from art_od.metrics.estimate import Figure, Units, estimate, rate
from art_od.metrics.verdict import Limit, judge

_LEAST_AGREEMENT = 50  # In percent.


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
    is_shown: bool
    """Whether it is more than chance."""


def misnamed(
    found: Sequence[Detections],
    truths: Sequence[Detections],
    own_names: Sequence[str],
    data_names: Sequence[str],
    units: Units = None,
) -> Misnaming | None:
    """What seems wrong with `own_names`, judged by the confident detections that lie on annotated objects."""
    by_image = [_label_pairs(*each) for each in zip(found, truths, strict=True)]
    pairs = sum(by_image, Counter())
    if not pairs:
        return None
    weights = _class_weights(Counter(label for _, label in pairs.elements()))

    def agreement(names: Sequence[str]) -> Figure:
        table = dict(enumerate(match_classes(names, data_names).tolist()))
        right = [sum(weights[label] for own, label in each.elements() if table.get(own) == label) for each in by_image]
        return rate(right, [sum(weights[label] for _, label in each.elements()) for each in by_image], units)

    given = agreement(own_names)
    if given.value >= _LEAST_AGREEMENT:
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
    best = max(orders, key=lambda called: agreement(orders[called]).value)
    likely_order = best if agreement(orders[best]).value >= _LEAST_AGREEMENT else None
    is_shown = judge(estimate(given), Limit(at_least=_LEAST_AGREEMENT)).outcome == "fail"
    return Misnaming(confusions, likely_order, is_shown)


def _class_weights(objects: Counter[int]) -> dict[int, float]:
    """Each class counts alike, or a common one that is named rightly would hide the rest.

    The weights of all objects add up to Kish's effective number of them.
    """
    scale = len(objects) / sum(1 / count for count in objects.values())
    return {label: scale / count for label, count in objects.items()}


def _label_pairs(found: Detections, annotated: Detections) -> Counter[tuple[int, int]]:
    """How often the best detection on an object has the first label, where the object has the second."""
    truth = annotated.without_crowds()
    if not len(found) or not len(truth):
        return Counter()
    is_on = box_iou(truth.boxes, found.boxes) > 0.5
    is_found = is_on.any(1)
    labels = found.labels[(is_on * found.scores).argmax(1)]
    return Counter(zip(labels[is_found].tolist(), truth.labels[is_found].tolist(), strict=True))
