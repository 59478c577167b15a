"""The objects that the old detector finds and the new one does not, by class, and photographs of them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from art_od.analyses.comparison.pairing import Pair
from art_od.core.errors import UsageError
from art_od.metrics.outcomes import match
from art_od.metrics.pooled import SIZES, has_size
from art_od.registry.loading import load_dataset
from art_od.run.gallery import clean_pictures, thumbnail
from art_od.run.selection import SelectedImage


@dataclass
class ClassLoss:
    objects: int = 0
    found_before: int = 0
    gained: int = 0
    lost_by_size: Counter[str] = field(default_factory=Counter)
    lost_by_image: Counter[str] = field(default_factory=Counter)

    @property
    def lost(self) -> int:
        return self.lost_by_image.total()


@dataclass(frozen=True, eq=False)
class Losses:
    pair: Pair
    is_clean: bool
    thresholds: tuple[float, float]
    classes: dict[int, ClassLoss]
    """By label. Only those that changed, and the one that lost most on balance first."""


def losses_of(pair: Pair, thresholds: tuple[float, float], *, clean: bool) -> Losses:
    old_objects, old_found = pair.side(pair.old, clean=clean)
    new_objects, new_found = pair.side(pair.new, clean=clean)
    classes: dict[int, ClassLoss] = defaultdict(ClassLoss)
    for place, objects in enumerate(old_objects):
        if len(objects) != len(new_objects[place]):  # Another view may leave objects out.
            continue
        before, _ = match(old_found[place].above(thresholds[0]), objects)
        after, _ = match(new_found[place].above(thresholds[1]), new_objects[place])
        sizes = {name: has_size(objects.to_dict(), [name]) for name in SIZES}
        is_crowd = np.zeros(len(objects), bool) if objects.iscrowd is None else objects.iscrowd.numpy()
        for index in np.flatnonzero(~is_crowd):
            own = classes[int(objects.labels[index])]
            own.objects += 1
            own.found_before += int(before[index])
            own.gained += int(after[index] and not before[index])
            if before[index] and not after[index]:
                own.lost_by_image[pair.images[place]] += 1
                own.lost_by_size.update([name for name in SIZES if sizes[name][index]][:1])
    changed = [label for label, own in classes.items() if own.lost or own.gained]
    changed.sort(key=lambda label: (classes[label].gained - classes[label].lost, -classes[label].lost))
    return Losses(pair, clean, thresholds, {label: classes[label] for label in changed})


def pictures_among(pair: Pair, images: Sequence[str], count: int) -> dict[str, bytes]:
    """JPEGs of the first `count` of `images` that can be had: from the data if it is still there, or from a store."""
    row = pair.new
    pictures = clean_pictures(pair.old.store, pair.old.attack_key, images)
    pictures |= clean_pictures(row.store, row.attack_key, images)
    wanted = {row.store.image(key).id: key for key in images[:count] if key not in pictures}
    with suppress(UsageError):
        for data in [load_dataset(row.data)] if wanted else []:
            for record in data.records:
                if record.id in wanted and SelectedImage.of(data, record).key == wanted[record.id]:
                    pictures[wanted[record.id]] = thumbnail(data.read(record))
    return {key: pictures[key] for key in [key for key in images if key in pictures][:count]}
