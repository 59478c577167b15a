"""Training patches, and measuring how often they fool a detector."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from art_od.api.evaluating import as_dataset
from art_od.api.hiding import hiding_table, hiding_test
from art_od.api.origins import Origin, telling
from art_od.api.patch_shots import with_shots
from art_od.core.artefacts import FilePath
from art_od.core.classes import find_class, match_classes
from art_od.core.devices import pick_device
from art_od.core.errors import UsageError
from art_od.core.files import slug
from art_od.core.settings import Count, checked, from_options
from art_od.datasets.base import Dataset
from art_od.datasets.formats.apricot import patch_boxes
from art_od.estimators.acceleration.memory import keeping_freed_memory
from art_od.evaluation.execution.patch_trials import Showing, pasted, photographed
from art_od.evaluation.planning.models import pinned
from art_od.evaluation.planning.trials import name_all
from art_od.evaluation.results.provenance import environment
from art_od.patches.patch import Patch
from art_od.patches.training import PatchSettings, train
from art_od.registry.specs import Spec
from art_od.report.conclusions.patches import of_fooling, of_hiding, patch_chart
from art_od.report.findings import Findings, photo_picture
from art_od.report.fooling import fooling_rows, fooling_tables

_FULL_SIZE = 1000


@torch.inference_mode(False)
def train_patch(
    detectors: Any,
    data: Any,
    target: str,
    *,
    out: FilePath | None = None,
    device: str = "auto",
    precision: str = "auto",
    acceleration: bool = True,
    **settings: Any,
) -> Patch:
    """A patch that makes one detector, or each of a list, report `target`; with `hides=True`, miss it.

    `settings` are those of `PatchSettings`. With `out`, the patch is saved there as a PNG, and the same call resumes
    from a state file beside it.
    """
    chosen, dataset = from_options(PatchSettings, target=target, **settings), as_dataset(data)
    if out is not None and Path(out).suffix.lower() != ".png":
        raise UsageError(f"{out}: a patch is saved as a .png file")
    state = None if out is None else Path(out).with_suffix(".training.safetensors")
    if out is not None and state is not None and Path(out).exists() and not state.exists():
        raise UsageError(f"{out}: this file exists, and has no training state to resume from; choose another")
    models = [pinned(each, [target], device) for each in name_all(detectors)[0]]
    with keeping_freed_memory():
        patch = train(
            [each.accelerated(precision) if acceleration else each for each in models], dataset, chosen, state
        )
    if out is not None:
        patch = replace(patch, name=Path(out).stem)
        patch.save(out)
    return patch


def as_patch(source: Patch | FilePath) -> Patch:
    """A patch, its file, or a spec such as `edited.png,target=apple,shape=circle`."""
    if isinstance(source, Patch):
        return source
    if not isinstance(source, str) or Path(source).exists():
        return Patch.load(source)
    spec = Spec.parse(source)
    return Patch.load(spec.target, **spec.options_for(Patch.load))


def measure_fooling(
    victims: Any,
    patches: Sequence[Patch | FilePath] = (),
    data: Any = None,
    *,
    photos: Any = None,
    target: str | None = None,
    placements: int = 1,
    seed: int = 0,
    device: str = "auto",
) -> Findings:
    """Fooling rates of `patches` pasted into each image of `data`, `placements` times, and of the `photos`.

    Photographs are APRICOT's, or any data with boxes of the class `adversarial patch` and the patch's `target`.
    A patch that hides is put on each object of its class, and scored by that class's AP50.
    """
    loaded, remarks = _distinct([replace(each, target=each.target or target) for each in map(as_patch, patches)]), []
    if not loaded and photos is None:
        raise UsageError("there is nothing to test: name a patch to paste, or photographs")
    images, photos = as_dataset(data) if loaded else None, None if photos is None else as_dataset(photos)
    origins = {test: Origin(each) for test, each in (("digital", images), ("photographs", photos)) if each is not None}
    for patch in loaded:
        remarks += origins["digital"].flattery(patch.name, frozenset(patch.training.get("images", ())))
    if photos is not None:
        patch_boxes(photos)
        remarks += photo_remarks(photos)
    hiding, showing = ([each for each in loaded if bool(each.hides) == hides] for hides in (True, False))
    targets = {patch.target for patch in showing} | {each.target for each in getattr(photos, "patches", {}).values()}
    showings: list[Showing] = []
    made, hidden, shots = {}, [], []
    for named in name_all(victims)[0]:
        victim = pinned(named, sorted(filter(None, targets | {target, *(each.hides for each in hiding)})), device)
        if target is not None:
            find_class(target, victim.class_names)
        tests = []
        if images is not None:
            placements = checked("placements", placements, Count)
            tests += [pasted(victim, showing, images, placements, seed)] * bool(showing)
            for row, shot in (hiding_test(victim, each, images, placements, seed) for each in hiding):
                hidden.append(row)
                shots.append(shot)
        if photos is not None:
            tests.append(photographed(victim, photos, target))
        for seen, own in (with_shots(victim, each) for each in tests):
            showings += seen
            shots += [replace(each, title=f"{each.title}, as {slug(victim.name)} sees it") for each in own]
        found = [each.sighting.found for each in showings if each.victim == victim.name]
        for test, origin in origins.items():
            made[test, victim.name] = origin.of_detector(victim, found or None)
            remarks += origin.flattery(victim.name, victim.trained_on)
        lacking = [name for name in targets if name and match_classes([name], victim.class_names) < 0]
        remarks += [
            f"{victim.name} lacks the class {name}, so those patches have no targeted rate." for name in lacking
        ]
    if any(each.patch.target is None for each in showings):
        remarks.append("Some patches have no targeted rate, since their target is unknown; name it with target.")
    notes = [caution for origin in origins.values() for caution in origin.cautions()]
    rows = [row | made[row["test"], row["victim"]] for row in fooling_rows(showings)]
    pictures = [
        photo_picture(
            f"{patch.name}: {f'hides {patch.hides}' if patch.hides else patch.target or 'no target'}", patch.picture()
        )
        for patch in loaded
    ]
    machine, digests = (
        environment(str(pick_device(device))),
        {name: own["victim_digest"] for (_, name), own in made.items()},
    )
    conclusion = of_fooling(rows) + of_hiding(hidden)
    return Findings(
        title="Patch test",
        kind="patch-test",
        environment=machine,
        rows=rows + [row | made["digital", row["victim"]] for row in hidden],
        remarks=remarks,
        notes=notes,
        tables=([hiding_table(hidden)] if hidden else []) + (fooling_tables(rows) if rows else []),
        pictures=[*pictures, *filter(None, [patch_chart(rows, hidden)])],
        _telling=telling(conclusion, digests, [*origins.values()], machine, shots, placements=placements, seed=seed),
    )


def photo_remarks(photos: Dataset) -> list[str]:
    remarks = [f"{note}." for note in photos.notes if "split" in note]
    small = sum(max(photos.inspect(record)[0]) < _FULL_SIZE for record in photos.records)
    if small and hasattr(photos, "patches"):
        remarks.append(f"{small} of these {len(photos)} photographs are thumbnails; APRICOT's have 12 megapixels.")
    return remarks


def _distinct(patches: list[Patch]) -> list[Patch]:
    names = [patch.name for patch in patches]
    return [
        patch if names.count(patch.name) == 1 else replace(patch, name=f"{patch.name} ({number})")
        for number, patch in enumerate(patches, 1)
    ]
