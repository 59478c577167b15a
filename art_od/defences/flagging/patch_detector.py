"""Fine-tuning a detector to find the patches themselves."""

from collections import Counter
from typing import Literal

from typing_extensions import Unpack

from art_od.core.classes import find_class, is_placeholder, match_classes
from art_od.core.settings import checked, from_options
from art_od.datasets.base import Dataset
from art_od.datasets.formats.apricot import PATCH_CLASS, patch_label
from art_od.defences.fine_tuning import Schedule, ScheduleOptions, fine_tune
from art_od.estimators.adapters.wrap import DetectorLike, as_detector
from art_od.estimators.detector import Detector

Objective = Literal["joint", "patch-only"]


def train_patch_detector(
    detector: DetectorLike,
    data: Dataset,
    *,
    objective: Objective = "joint",
    replaces: str | None = None,
    **schedule: Unpack[ScheduleOptions],
) -> Detector:
    """A copy of `detector` that reports the class `adversarial patch`, and with `joint` its own classes too.

    The new class takes over an output: the class `replaces`, or else an unused label such as COCO's 12, or else the
    class that `data` has least of. `schedule` takes `steps`, `batch`, `learning_rate` and `seed`.
    """
    detector, is_joint = as_detector(detector), checked("objective", objective, Objective) == "joint"
    patch_label(data)
    label = _spare_label(detector, data) if replaces is None else find_class(replaces, detector.class_names)
    names = [name if is_joint or is_placeholder(name) else "n/a" for name in detector.class_names]
    names[label] = PATCH_CLASS
    return fine_tune(detector.with_changes(class_names=tuple(names)), data, from_options(Schedule, **schedule))


def _spare_label(detector: Detector, data: Dataset) -> int:
    names = detector.class_names
    if PATCH_CLASS in names:
        return names.index(PATCH_CLASS)
    # Label 0 may be the background.
    if unused := [label for label, name in enumerate(names) if label and is_placeholder(name)]:
        return unused[0]
    table = match_classes(data.class_names, names)
    counts = Counter(label for record in data.records if record.truth for label in table[record.truth.labels].tolist())
    return min(reversed(range(is_placeholder(names[0]), len(names))), key=counts.__getitem__)
