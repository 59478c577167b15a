"""The class names of a file that may not have any."""

from collections.abc import Mapping, Sequence
from typing import Any

from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights

from art_od.core.classes import is_placeholder

COCO_WITH_GAPS = tuple(FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"])
COCO = tuple(name for name in COCO_WITH_GAPS if not is_placeholder(name))
_MOST_CLASSES = 100_000


def names_in(metadata: Mapping[str, Any]) -> Sequence[str] | None:
    names = next((metadata[key] for key in ("names", "classes", "class_names", "id2label") if key in metadata), None)
    if isinstance(names, Mapping) and names and all(str(label).isdecimal() for label in names):
        by_label = {int(label): name for label, name in names.items()}
        names = [by_label.get(label, "N/A") for label in range(min(max(by_label) + 1, _MOST_CLASSES))]
    return [str(name) for name in names] if isinstance(names, list | tuple) and names else None


def assumed_names(count: int) -> tuple[Sequence[str], str]:
    """Names for `count` labels, and what to call them."""
    for names in (COCO, COCO_WITH_GAPS):
        if count == len(names):
            return names, f"COCO's {count}"
    return [str(label) for label in range(count)], "numbers"
