"""Showing patches to one detector: pasted anywhere, worn by objects, or in photographs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from torch import Tensor

from art_od.analyses.patch_test.probes import PasteAnywhere, PasteOnObjects, Wearings
from art_od.core.classes import find_class, match_classes, real_classes
from art_od.core.detections import Detections
from art_od.core.errors import UsageError
from art_od.core.grouping import distinct, grouped
from art_od.core.settings import checked
from art_od.datasets.formats.apricot import PatchFacts, facts_of, patch_boxes
from art_od.metrics.fooling import (
    CONFIDENCE,
    Sighting,
    fooling_events,
)
from art_od.metrics.hiding import HidingScores, Wearing, hiding_scores
from art_od.patches.patch import Patch
from art_od.patches.settings import ANY_ANGLE, Turn
from art_od.run.gallery import thumbnail
from art_od.run.probes import Predictions, Subject
from art_od.run.run import Run
from art_od.run.selection import SelectedImage, Selection

CONTROL = "random (control)"
_MOST_EXAMPLES = 4

Role = Literal["best", "worst", "control"]
Test = Literal["digital", "photographs"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Setting:
    """What is shown to each victim."""

    patches: list[Patch]
    backgrounds: Selection | None
    """The images that the patches are pasted into."""
    photos: Selection | None
    target: str | None
    """The class of the photographed patches that the data does not describe."""
    placements: int
    seed: int

    @property
    def data(self) -> list[Selection]:
        return [each for each in (self.backgrounds, self.photos) if each]

    def data_of(self, test: Test) -> Selection:
        selection = self.backgrounds if test == "digital" else self.photos
        assert selection is not None
        return selection


@dataclass(frozen=True, kw_only=True, eq=False)
class Showing:
    """One patch in one picture, as one detector saw it."""

    test: Test
    victim: Subject
    patch: PatchFacts
    image: SelectedImage
    placement: int = 0
    sighting: Sighting


@dataclass(frozen=True, kw_only=True, eq=False)
class Hiding:
    victim: Subject
    patch: Patch
    hides: str
    angle: float
    images: int
    objects: int
    is_annotated: bool
    wearings: list[Wearing]
    scores: HidingScores


@dataclass(frozen=True, kw_only=True, eq=False)
class Example:
    """A picture of a patch at work."""

    victim: Subject
    patch: str
    role: Role
    image: SelectedImage
    patched_jpeg: bytes
    after: Detections
    clean_jpeg: bytes | None = None
    """A photograph of a patch has no clean counterpart."""
    before: Detections = field(default_factory=Detections.empty)


class Tester:
    """Shows everything to one victim."""

    def __init__(self, run: Run, victim: Subject, setting: Setting) -> None:
        self.victim = victim
        self.showings: list[Showing] = []
        self.hiding: list[Hiding] = []
        self.examples: list[Example] = []
        self._run = run
        self._setting = setting
        self._is_real_class = real_classes(victim.class_names)

    def test(self) -> None:
        setting = self._setting
        if setting.target is not None:
            find_class(setting.target, self.victim.class_names)
        if setting.backgrounds:
            for patch in setting.patches:
                if patch.hides:
                    self._wear(patch, patch.hides, setting.backgrounds)
            self._paste([patch for patch in setting.patches if not patch.hides], setting.backgrounds)
        if setting.photos:
            self._show_photographs(setting.photos)

    def _paste(self, patches: Sequence[Patch], backgrounds: Selection) -> None:
        """Every patch in every image, and noise in the same poses as a control, which is held to each one's target."""
        probes = {patch.name: self._pasting(patch.name, patch.pixels, patch.shape) for patch in patches}
        answers = {name: self._run.observe(probe, backgrounds) for name, probe in probes.items()}
        shapes = distinct(patch.shape for patch in patches)
        controls = {shape: self._run.observe(self._pasting(CONTROL, None, shape), backgrounds) for shape in shapes}
        showings = []
        for index, image in enumerate(backgrounds.images):
            for placement in range(self._setting.placements):
                for patch in patches:
                    facts = PatchFacts(name=patch.name, target=patch.target, model=patch.model, shape=patch.shape)
                    own = answers[patch.name][index]
                    sides = [(facts, own), (replace(facts, name=CONTROL, model=CONTROL), controls[patch.shape][index])]
                    for shown, pastings in sides:
                        found = pastings.found[placement]
                        showings.append(self._showing("digital", shown, image, own.boxes[placement], found, placement))
        self.showings += showings
        for role, showing in _examples(showings):
            sample = backgrounds.sample(showing.image)
            probe = probes.get(showing.patch.name) or self._pasting(CONTROL, None, str(showing.patch.shape))
            patched, _ = probe.pasted(sample, showing.placement)
            (clean,) = self._run.observe(Predictions(self.victim), backgrounds, only=[showing.image])
            example = Example(
                victim=self.victim,
                patch=showing.patch.name,
                role=role,
                image=showing.image,
                clean_jpeg=thumbnail(sample.image),
                patched_jpeg=_jpeg(patched),
                before=clean.above(CONFIDENCE),
                after=showing.sighting.found.above(CONFIDENCE),
            )
            self.examples.append(example)

    def _pasting(self, name: str, pixels: Tensor | None, shape: str) -> PasteAnywhere:
        setting = self._setting
        return PasteAnywhere(
            subject=self.victim, name=name, pixels=pixels, shape=shape, placements=setting.placements, seed=setting.seed
        )

    def _show_photographs(self, photos: Selection) -> None:
        pairs = zip(photos.images, patch_boxes(photos.dataset), strict=True)
        boxes = {image: own for image, own in pairs if len(own)}
        undescribed = PatchFacts(name="patch", target=self._setting.target, model="unknown")
        answers = self._run.observe(Predictions(self.victim), photos, only=list(boxes))
        showings = []
        for image, found in zip(boxes, answers, strict=True):
            facts = facts_of(photos.dataset, image.record) or undescribed
            showings += [self._showing("photographs", facts, image, box, found) for box in boxes[image]]
        self.showings += showings
        for role, showing in _examples(showings):
            example = Example(
                victim=self.victim,
                patch=showing.patch.name,
                role=role,
                image=showing.image,
                patched_jpeg=thumbnail(photos.sample(showing.image).image),
                after=_events(showing),
            )
            self.examples.append(example)

    def _showing(
        self, test: Test, patch: PatchFacts, image: SelectedImage, box: Tensor, found: Detections, placement: int = 0
    ) -> Showing:
        label = -1 if patch.target is None else int(match_classes([patch.target], self.victim.class_names))
        sighting = Sighting(found[self._is_real_class[found.labels]], box, label)
        return Showing(test=test, victim=self.victim, patch=patch, image=image, placement=placement, sighting=sighting)

    def _wear(self, patch: Patch, hides: str, backgrounds: Selection) -> None:
        probe = PasteOnObjects(
            subject=self.victim,
            name=patch.name,
            pixels=patch.pixels,
            shape=patch.shape,
            label=find_class(hides, self.victim.class_names),
            angle=checked("angle", patch.training.get("angle", ANY_ANGLE), Turn),
            placements=self._setting.placements,
            seed=self._setting.seed,
        )
        answers = self._run.observe(probe, backgrounds)
        objects = sum(len(answer.objects) for answer in answers)
        if not objects:
            name = backgrounds.dataset.name
            raise UsageError(f"{name}: none of these {len(answers)} images shows the class {hides!r}")
        wearings = [
            Wearing(unit=unit, truth=answer.truth, clean=answer.clean, with_control=control, with_patch=patched)
            for unit, answer in zip(backgrounds.units.values(), answers, strict=True)
            for control, patched in zip(answer.with_control, answer.with_patch, strict=True)
        ]
        hiding = Hiding(
            victim=self.victim,
            patch=patch,
            hides=hides,
            angle=probe.angle,
            images=len(answers),
            objects=objects,
            is_annotated=backgrounds.dataset.annotated,
            wearings=wearings,
            scores=hiding_scores(wearings),
        )
        self.hiding.append(hiding)
        self.examples += _worn_examples(probe, backgrounds, answers)


def _worn_examples(probe: PasteOnObjects, backgrounds: Selection, answers: Sequence[Wearings]) -> list[Example]:
    confidence = probe.subject.confidence

    def count(found: Detections) -> int:
        return int((found.above(confidence).labels == probe.label).sum())

    def merit(place: tuple[int, int]) -> int:
        index, placement = place
        return count(answers[index].clean) - 2 * count(answers[index].with_patch[placement])

    with_objects = [index for index, answer in enumerate(answers) if len(answer.objects)]
    places = [(index, each) for index in with_objects for each in range(probe.placements)]
    best = max(places, key=merit)
    worst = min(reversed(places), key=merit)
    shown: list[tuple[Role, tuple[int, int]]] = [("best", best), ("worst", worst), ("control", best)]
    examples = []
    for role, (index, placement) in shown:
        answer = answers[index]
        sample = backgrounds.sample(backgrounds.images[index])
        is_control = role == "control"
        pixels = probe.control if is_control else probe.pixels
        example = Example(
            victim=probe.subject,
            patch=probe.name,
            role=role,
            image=backgrounds.images[index],
            clean_jpeg=thumbnail(sample.image),
            patched_jpeg=_jpeg(probe.pasted(sample, answer.objects, pixels, placement)),
            before=answer.clean.above(confidence),
            after=(answer.with_control if is_control else answer.with_patch)[placement].above(confidence),
        )
        examples.append(example)
    return examples


def _examples(showings: Sequence[Showing]) -> list[tuple[Role, Showing]]:
    """For each of the first patches, where it fools best and least. The control takes the first one's best place."""
    by_patch = grouped((each for each in showings if each.patch.name != CONTROL), lambda each: each.patch.name)
    found: list[tuple[Role, Showing]] = []
    for own in by_patch[:_MOST_EXAMPLES]:
        best = max(own, key=_strength)
        found.append(("best", best))
        if len(own) > 1:
            found.append(("worst", min(reversed(own), key=_strength)))
        if own is by_patch[0]:
            controls = [each for each in showings if each.patch.name == CONTROL and each.image is best.image]
            found += [("control", each) for each in controls if each.placement == best.placement][:1]
    return found


def _strength(showing: Showing) -> tuple[bool, float]:
    """An event of the patch's own class beats any other, and then the score decides."""
    events = _events(showing)
    is_targeted = events.labels == showing.sighting.target
    return max(zip(is_targeted.tolist(), events.scores.tolist(), strict=True), default=(False, 0))


def _events(showing: Showing) -> Detections:
    found = showing.sighting.found
    return found[fooling_events(found, showing.sighting.box[None])]


def _jpeg(image: Tensor) -> bytes:
    return thumbnail((image * 255).round().byte())
