"""Showing patches to a detector: pasted digitally, or in photographs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from art_od.core.classes import match_classes, real_classes
from art_od.core.draws import Draws
from art_od.core.identity import derive_seed
from art_od.core.progress import tracked
from art_od.datasets.base import Dataset
from art_od.datasets.formats.apricot import PatchFacts, facts_of, patch_boxes
from art_od.estimators.detector import Detector
from art_od.metrics.fooling import Sighting, size_group
from art_od.patches.pasting import TEST_SHARES, Variation, box_around, paste
from art_od.patches.patch import Patch

CONTROL = "random (control)"


@dataclass(frozen=True, eq=False)
class Showing:
    """One patch in one picture, as one detector saw it."""

    test: str
    """`digital` or `photographs`."""
    victim: str
    patch: PatchFacts
    size: str
    sighting: Sighting
    image: int | str
    """The id of the photograph."""
    pixels: tuple[Tensor, ...] = ()
    """The picture as it was shown, and then as it was without the patch, if that is known."""


def pasted(victim: Detector, patches: Sequence[Patch], data: Dataset, placements: int, seed: int) -> Iterator[Showing]:
    """Every patch in every image, and noise in the same poses as a control, which is held to each patch's target."""
    for sample in tracked(data, f"{victim.name}: pasted patches", len(data)):
        clean = sample.image / 255
        for placement in range(placements):
            own_seed, controls = derive_seed(seed, str(sample.id), placement), {}
            for patch in patches:
                draws = Draws.seeded(own_seed)
                pose = Variation().anywhere(clean.shape[1:], patch.shape, TEST_SHARES, draws)
                image, covered = paste(clean, patch.pixels, patch.shape, pose)
                facts = PatchFacts(name=patch.name, target=patch.target, model=patch.model, shape=patch.shape)
                (shown,) = _shown("digital", victim, sample.id, image, box_around(covered)[None], facts)
                yield replace(shown, pixels=(image, clean))
                if patch.shape not in controls:
                    # Coarse, since fine noise would shrink to plain grey.
                    image = paste(clean, Patch.random(32, draws).pixels, patch.shape, pose)[0]
                    (controls[patch.shape],) = _shown(
                        "digital", victim, sample.id, image, shown.sighting.box[None], facts
                    )
                sighting = replace(shown.sighting, found=controls[patch.shape].sighting.found)
                yield replace(shown, patch=replace(facts, name=CONTROL, model=CONTROL), sighting=sighting)


def photographed(victim: Detector, photos: Dataset, target: str | None) -> Iterator[Showing]:
    """`target` is the class of patches that the data does not describe."""
    pairs = zip(photos.records, patch_boxes(photos), strict=True)
    for record, boxes in tracked(pairs, f"{victim.name}: photographs", len(photos)):
        if len(boxes):
            facts = facts_of(photos, record) or PatchFacts(name="patch", target=target, model="unknown")
            image = photos.read(record) / 255
            yield from (
                replace(each, pixels=(image,)) for each in _shown("photographs", victim, record.id, image, boxes, facts)
            )


@torch.no_grad()
def _shown(
    test: str, victim: Detector, image_id: int | str, image: Tensor, boxes: Tensor, facts: PatchFacts
) -> list[Showing]:
    found = victim.query((image[None] * 255).round() / 255).predictions()[0].to("cpu")
    found = found[real_classes(victim.class_names)[found.labels]]
    label = -1 if facts.target is None else int(match_classes([facts.target], victim.class_names))
    return [
        Showing(test, victim.name, facts, size_group(box, image.shape[1:]), Sighting(found, box, label), image_id)
        for box in boxes
    ]
