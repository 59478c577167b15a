"""Showing a patch to a detector in one image. The poses depend only on the seed, the image's id and the shape."""

from dataclasses import dataclass

from torch import Tensor

from art_od.core.classes import match_classes
from art_od.core.detections import Detections
from art_od.core.draws import Draws
from art_od.core.identity import derive_seed
from art_od.datasets.base import Dataset, Record, Sample
from art_od.datasets.spellings import as_spelled
from art_od.patches.hiding import worn
from art_od.patches.pasting import TEST_SHARES, Variation, box_around, paste
from art_od.patches.patch import Patch
from art_od.run.probes import Probe, Subject, predicted
from art_od.run.workers.models import Models

_CONTROL_SIDE = 32  # Coarse, since fine noise would shrink to plain grey.


@dataclass(frozen=True, eq=False)
class Pastings:
    """For each placement in one image, the patch's box and what the detector found."""

    boxes: list[Tensor]
    found: list[Detections]


@dataclass(frozen=True, kw_only=True, eq=False)
class PasteAnywhere(Probe[Pastings]):
    """APRICOT's digital test: what a detector finds with a patch anywhere in the image."""

    answer_type = Pastings

    subject: Subject
    name: str
    pixels: Tensor | None
    """`None` stands for the control: new noise in each pose."""
    shape: str
    placements: int
    seed: int

    @property
    def title(self) -> str:
        return f"{self.subject.name}: {self.name}"

    def terms(self) -> object:
        return self.pixels, self.shape, self.placements, self.seed

    def answer(self, sample: Sample, models: Models) -> Pastings:
        detector = models.get(self.subject.named)
        pastings = Pastings([], [])
        for placement in range(self.placements):
            image, covered = self.pasted(sample, placement)
            pastings.boxes.append(box_around(covered))
            pastings.found.append(predicted(detector, image))
        return pastings

    def pasted(self, sample: Sample, placement: int) -> tuple[Tensor, Tensor]:
        """The image in [0, 1] with the patch, and the mask of what that covers."""
        draws = _draws(self.seed, sample, placement)
        pose = Variation().anywhere(sample.image.shape[1:], self.shape, TEST_SHARES, draws)
        pixels = Patch.random(_CONTROL_SIDE, draws).pixels if self.pixels is None else self.pixels
        return paste(sample.image / 255, pixels, self.shape, pose)


@dataclass(frozen=True, kw_only=True, eq=False)
class Wearings:
    """What a detector found in one image: as it is, and for each placement with either patch on the `objects`."""

    objects: Detections
    truth: Detections
    """The objects and the crowds of their class. Crowds get no patch, and what is found in them is not false."""
    clean: Detections
    with_control: list[Detections]
    with_patch: list[Detections]


@dataclass(frozen=True, kw_only=True, eq=False)
class PasteOnObjects(Probe[Wearings]):
    """What a detector finds with a patch on each object of one class, and with a random patch in the same poses."""

    answer_type = Wearings
    version = 2

    subject: Subject
    name: str
    pixels: Tensor
    shape: str
    label: int
    """The detector's, of the class to hide."""
    angle: float
    placements: int
    seed: int

    @property
    def title(self) -> str:
        return f"{self.subject.name}: {self.name}"

    def terms(self) -> object:
        return self.pixels, self.shape, self.label, self.angle, self.placements, self.seed

    @property
    def control(self) -> Tensor:
        return Patch.random(self.pixels.shape[-1], Draws.seeded(self.seed)).pixels

    def annotations(self, dataset: Dataset, record: Record) -> Detections | None:
        truth, names = as_spelled(dataset, record)
        if truth is None:
            return None
        truth = truth.relabelled(match_classes(names, self.subject.class_names))
        return truth[truth.labels == self.label]

    def answer(self, sample: Sample, models: Models) -> Wearings:
        detector = models.get(self.subject.named)
        clean = predicted(detector, sample.image / 255)
        if sample.truth is None:
            truth = clean[clean.labels == self.label].above(detector.confidence)
            objects = truth
        else:
            truth = sample.truth
            objects = truth.without_crowds()
            objects = objects[(objects.boxes[:, 2:] > objects.boxes[:, :2]).all(1)]

        def found_with(pixels: Tensor) -> list[Detections]:
            if not len(objects):
                return [clean] * self.placements
            images = (self.pasted(sample, objects, pixels, placement) for placement in range(self.placements))
            return [predicted(detector, image) for image in images]

        return Wearings(
            objects=objects,
            truth=truth,
            clean=clean,
            with_control=found_with(self.control),
            with_patch=found_with(self.pixels),
        )

    def pasted(self, sample: Sample, objects: Detections, pixels: Tensor, placement: int) -> Tensor:
        """The image in [0, 1] with `pixels` on the objects."""
        draws = _draws(self.seed, sample, placement)
        image, _ = worn(sample.image / 255, objects, pixels, self.shape, Variation(angle=self.angle), draws)
        return image


def _draws(seed: int, sample: Sample, placement: int) -> Draws:
    return Draws.seeded(derive_seed(seed, str(sample.id), placement))
