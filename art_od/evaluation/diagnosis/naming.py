"""Noticing that a detector finds the objects, under other names than theirs."""

from collections import Counter
from collections.abc import Sequence

from torchvision.ops import box_iou

from art_od.core.classes import is_placeholder, match_classes
from art_od.core.detections import Detections
from art_od.estimators.exported.class_names import COCO, COCO_WITH_GAPS

_FEWEST_OBJECTS = 4


def misnamed(
    found: Sequence[Detections], truths: Sequence[Detections], own_names: Sequence[str], data_names: Sequence[str]
) -> str | None:
    """What is wrong with `own_names`, judged by the confident detections that lie on annotated objects."""
    pairs: Counter[tuple[int, int]] = Counter()
    for own, truth in zip(found, truths, strict=True):
        if len(own) and len(truth := truth.without_crowds()):
            is_on = box_iou(truth.boxes, own.boxes) > 0.5
            labels = own.labels[(is_on * own.scores).argmax(1)]
            pairs.update(zip(labels[is_on.any(1)].tolist(), truth.labels[is_on.any(1)].tolist(), strict=True))

    def agreement(names: Sequence[str]) -> float:
        """The mean over the data's classes, or one common class that is named rightly would hide the rest."""
        table, totals = match_classes(names, data_names).tolist(), Counter[int]()
        for (_, label), count in pairs.items():
            totals[label] += count
        right = sum(n / totals[label] for (own, label), n in pairs.items() if own < len(table) and table[own] == label)
        return right / len(totals)

    if pairs.total() < _FEWEST_OBJECTS or agreement(own_names) >= 0.5:
        return None
    table = match_classes(own_names, data_names).tolist()
    wrong = [pair for pair, _ in pairs.most_common() if table[pair[0]] != pair[1]][:3]
    examples = "; ".join(f"label {own} ({own_names[own]}) lies on {data_names[label]}" for own, label in wrong)
    orders = {
        "the data's own order": data_names,
        "COCO's order": COCO,
        "COCO's order with its gaps, from a background at 0": COCO_WITH_GAPS,
        "alphabetical order": sorted(name for name in data_names if not is_placeholder(name)),
        "this order with a background put first": ["__background__", *own_names],
        "this order without its first name": own_names[1:],
    }
    called, names = max(orders.items(), key=lambda each: agreement(each[1]))
    hint = f", which seems to be {called}" if agreement(names) >= 0.5 else ""
    return f"its boxes lie on the objects, but under other names: {examples}. Give classes= in the model's order{hint}"
