"""Stored photographs, with the objects of a slice that were found and missed in them."""

from collections.abc import Collection, Sequence

import numpy as np
import torch

from art_od.analyses.slices.search import RowSearch, WeakSlice
from art_od.core.detections import Detections
from art_od.metrics.outcomes import match
from art_od.metrics.pooled import has_size
from art_od.report.photographs import BeforeAndAfter, Scene, against_objects
from art_od.results.detections import RowDetections
from art_od.results.row import Row
from art_od.results.store import CLEAN
from art_od.run.gallery import chosen_picture

PHOTOGRAPHED_SEARCHES = 3


def images_to_show(searches: Sequence[RowSearch]) -> set[str]:
    """The keys of the images that the page shows of these."""
    shown = searches[:PHOTOGRAPHED_SEARCHES]
    return {own.row.images.keys[place] for own in shown for weak in own.search.weak for place in weak.worst_images}


def weak_photographs(row: Row, weak: WeakSlice) -> list[BeforeAndAfter]:
    which = weak.slice
    labels = [row.scored_names.index(which.value)] if which.kind == "class" else []
    sizes = [which.value] if which.kind == "size" else []
    found = [photograph(row, row.images.keys[place], labels, sizes, is_clean=True) for place in weak.worst_images]
    return [each for each in found if each]


def photograph(
    row: Row, image: str, labels: Collection[int], sizes: Collection[str], *, is_clean: bool
) -> BeforeAndAfter | None:
    """The clean image, and unless it `is_clean` the row's own beside it. `None` if the store has no picture of it."""
    found = RowDetections(row, [image])
    scenes = []
    for clean in [True] if is_clean else [True, False]:
        jpeg = chosen_picture(row.store, CLEAN if clean else row.attack_key, image)
        if jpeg is None:
            return None
        (objects,), (detections,) = found.side(clean=clean)
        name = "Clean" if clean else "Changed"
        scenes.append(scene_of(name, jpeg, objects, detections.above(row.confidence), labels, sizes))
    return against_objects(found.images[0].file, found.images[0].size, scenes, row.scored_names)


def scene_of(
    name: str, jpeg: bytes, objects: Detections, sure: Detections, labels: Collection[int], sizes: Collection[str] = ()
) -> Scene:
    """`sure` are the confident detections. Only what has one of the `labels` and `sizes` is shown."""
    is_found, is_false = match(sure, objects)
    counts = _in_slice(objects, labels, sizes)
    if objects.iscrowd is not None:
        counts &= ~objects.iscrowd.numpy()
    return Scene(
        name=name,
        jpeg=jpeg,
        found=objects[torch.from_numpy(counts & is_found)],
        missed=objects[torch.from_numpy(counts & ~is_found)],
        false=sure[torch.from_numpy(_in_slice(sure, labels, sizes) & is_false)],
    )


def _in_slice(objects: Detections, labels: Collection[int], sizes: Collection[str]) -> np.ndarray:
    is_in = np.isin(objects.labels.numpy(), list(labels)) if labels else np.full(len(objects), True)
    return is_in & has_size(objects.to_dict(), sizes) if sizes else is_in
