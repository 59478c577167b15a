"""A patch test: fooling rates of pasted and photographed patches, and the AP50 that a hiding patch leaves."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from art_od.analyses.patch_test.showing import CONTROL, Example, Hiding, Setting, Showing, Test, Tester
from art_od.core.classes import match_classes
from art_od.datasets.base import Dataset
from art_od.datasets.formats.apricot import ApricotDataset
from art_od.metrics.estimate import Estimate, estimate
from art_od.metrics.fooling import (
    armory_patch_ap,
    fooling_rates,
    size_group,
)
from art_od.patches.patch import Patch
from art_od.results.notices import Kind, Notice
from art_od.run.probes import Subject
from art_od.run.run import Run
from art_od.run.selection import Selection
from art_od.run.trials import Named

ALL = "all"
_FULL_SIZE = 1000  # Pixels on the longer side, below which one of APRICOT's photographs is a thumbnail.


class Slice(NamedTuple):
    """The showings that one pair of fooling rates counts."""

    test: Test
    victim: Subject
    patch_model: str
    group: str
    patch: str | None
    """`None` stands for all."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Fooling:
    """The rates are percentages, and Armory's AP is a share."""

    of: Slice
    showings: list[Showing]
    targeted: Estimate | None
    untargeted: Estimate | None
    armory_ap: float | None


@dataclass(frozen=True, kw_only=True, eq=False)
class PatchTest:
    setting: Setting
    victims: list[Subject]
    fooling: list[Fooling]
    hiding: list[Hiding]
    examples: list[Example]
    notices: list[Notice]


def measure(run: Run, victims: Sequence[Named], setting: Setting) -> PatchTest:
    testers = []
    for named in victims:
        tester = Tester(run, run.subject(named), setting)
        tester.test()
        testers.append(tester)
    subjects = [each.victim for each in testers]
    showings = [showing for each in testers for showing in each.showings]
    return PatchTest(
        setting=setting,
        victims=subjects,
        fooling=[_fooling(where, own, setting.data_of(where.test)) for where, own in _sliced(showings).items()],
        hiding=[hiding for each in testers for hiding in each.hiding],
        examples=[example for each in testers for example in each.examples],
        notices=_notices(setting, subjects, showings),
    )


def targets_of(patches: Sequence[Patch], photos: Dataset | None) -> list[str]:
    """The classes that the patches aim at, as far as those are known."""
    targets = {patch.target for patch in patches if not patch.hides}
    if isinstance(photos, ApricotDataset):
        targets |= {facts.target for facts in photos.patches.values()}
    return sorted(filter(None, targets))


def photo_notices(photos: Selection) -> list[Notice]:
    """What to know about data with patch boxes."""
    notices = [Kind.CHOSEN_SPLIT.notice(note=note) for note in photos.dataset.notes if "split" in note]
    small = sum(max(image.size) < _FULL_SIZE for image in photos.images)
    if small and isinstance(photos.dataset, ApricotDataset):
        notices.append(Kind.THUMBNAILS.notice(small=small, images=len(photos.images)))
    return notices


def _sliced(showings: Sequence[Showing]) -> dict[Slice, list[Showing]]:
    slices = defaultdict(list)
    for showing in showings:
        for where in _slices_of(showing):
            slices[where].append(showing)
    return slices


def _slices_of(showing: Showing) -> Iterator[Slice]:
    """As in APRICOT's Tables 1 and 2: by the model that the patch was made on, by group, and by patch."""
    patch = showing.patch
    whole = Slice(showing.test, showing.victim, patch.model, ALL, None)
    yield whole
    warping = {True: "warped", False: "flat", None: None}[patch.warped]
    for group in (size_group(showing.sighting.box, showing.image.size), patch.shape, patch.angle, warping):
        if group:
            yield whole._replace(group=group)
    if patch.name != CONTROL:
        yield whole._replace(patch=patch.name)
        yield whole._replace(patch_model=ALL)


def _fooling(where: Slice, showings: list[Showing], data: Selection) -> Fooling:
    sightings = [each.sighting for each in showings]
    targeted, untargeted = map(estimate, fooling_rates(sightings, [data.units[each.image] for each in showings]))
    return Fooling(
        of=where, showings=showings, targeted=targeted, untargeted=untargeted, armory_ap=armory_patch_ap(sightings)
    )


def _notices(setting: Setting, victims: Sequence[Subject], showings: Sequence[Showing]) -> list[Notice]:
    notices = []
    for patch in setting.patches:
        notices += setting.data_of("digital").trained_on(patch.name, frozenset(patch.training.get("images", ())))
    if setting.photos:
        notices += photo_notices(setting.photos)
    targets = targets_of(setting.patches, setting.photos.dataset if setting.photos else None)
    for victim in victims:
        for selection in setting.data:
            notices += selection.trained_on(victim.name, victim.trained_on)
        lacking = [target for target in targets if match_classes([target], victim.class_names) < 0]
        notices += [Kind.LACKS_TARGET.notice(victim=victim.name, target=target) for target in lacking]
    if any(showing.patch.target is None for showing in showings):
        notices.append(Kind.UNKNOWN_TARGET.notice())
    return notices
