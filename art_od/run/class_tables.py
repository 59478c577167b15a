"""Which of a detector's classes are scored, and as which of the data's."""

from collections.abc import Sequence
from dataclasses import dataclass

from art_od.core.classes import find_class, match_classes, scored_as
from art_od.datasets.base import Dataset
from art_od.run.options import RunOptions


@dataclass(frozen=True)
class ClassTable:
    labels: list[int]
    """For each label of the detector, that of the data, or -1 if it is not scored."""
    chosen: list[str] | None
    """The names that `--classes` chose, as the data spells them, or without annotations the detector."""


def class_table(detector_names: Sequence[str], dataset: Dataset, options: RunOptions) -> ClassTable:
    if dataset.annotated:
        names: Sequence[str] = dataset.class_names
        pairs = options.class_map or {}
        is_known = match_classes(list(pairs), detector_names) >= 0
        own_pairs = {name: pairs[name] for name, known in zip(pairs, is_known, strict=True) if known}
        labels = scored_as(detector_names, names, own_pairs).tolist()
    else:
        names = detector_names
        labels = match_classes(names, names).tolist()
    if not options.chosen_classes:
        return ClassTable(labels, None)
    chosen = sorted({names[find_class(name, names)] for name in options.chosen_classes}) if names else []
    return ClassTable([label if label >= 0 and names[label] in chosen else -1 for label in labels], chosen)
