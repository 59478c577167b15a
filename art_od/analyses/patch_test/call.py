"""`train_patch` and `measure_fooling`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from typing_extensions import Unpack

from art_od.analyses.findings import Findings, written
from art_od.analyses.patch_test.measure import measure, targets_of
from art_od.analyses.patch_test.present import PatchRow, present
from art_od.analyses.patch_test.showing import Setting
from art_od.core.artefacts import FilePath
from art_od.core.errors import UsageError
from art_od.core.options import showing_keywords
from art_od.core.settings import Count, checked, from_options
from art_od.datasets.formats.apricot import patch_boxes
from art_od.estimators.acceleration.memory import keeping_freed_memory
from art_od.patches.patch import Patch
from art_od.patches.settings import PatchKeywords, PatchSettings
from art_od.patches.training import train
from art_od.registry.specs import Spec
from art_od.results.store import FolderKind
from art_od.run.guesses import corrected
from art_od.run.inputs import Data, Victims, WorkKeywords, as_dataset
from art_od.run.options import RunOptions
from art_od.run.run import open_probe_run
from art_od.run.trials import name_all, name_each
from art_od.run.workers.models import load_for_protocol


@showing_keywords(PatchSettings)
def train_patch(
    detectors: Victims,
    data: Data,
    target: str,
    *,
    out: FilePath | None = None,
    device: str = RunOptions.device,
    precision: str = RunOptions.precision,
    acceleration: bool = RunOptions.acceleration,
    **settings: Unpack[PatchKeywords],
) -> Patch:
    """A patch that makes one detector, or each of a list, report `target`; with `hides=True`, miss it.

    With `out`, the patch is saved there as a PNG, and the same call resumes from a state file beside it.
    """
    chosen = from_options(PatchSettings, target=target, **settings)
    dataset = as_dataset(data)
    state = None if out is None else _state_beside(Path(out))
    (named,) = name_all(detectors)
    with torch.inference_mode(False):
        models = [corrected(load_for_protocol(each, [target], device), dataset)[0] for each in named]
        with keeping_freed_memory():
            if acceleration:
                models = [each.accelerated(precision) for each in models]
            patch = train(models, dataset, chosen, state)
    if out is not None:
        patch = replace(patch, name=Path(out).stem)
        patch.save(out)
    return patch


@showing_keywords(RunOptions)
def measure_fooling(
    victims: Victims,
    patches: Sequence[Patch | FilePath] = (),
    data: Data = None,
    *,
    photos: Data = None,
    target: str | None = None,
    placements: int = 1,
    seed: int = RunOptions.seed,
    **keywords: Unpack[WorkKeywords],
) -> Findings[PatchRow]:
    """Fooling rates of `patches` pasted into each image of `data`, `placements` times, and of the `photos`.

    Photographs are APRICOT's, or any data with boxes of the class `adversarial patch` and the patch's `target`.
    A patch that hides is put on each object of its class, and scored by that class's AP50.
    With `out`, that folder gets the results, and the same call resumes there.
    """
    loaded = _numbered([replace(each, target=each.target or target) for each in map(as_patch, patches)])
    if not loaded and photos is None:
        raise UsageError("there is nothing to test: name a patch to paste, or photographs")
    placements = checked("placements", placements, Count)
    photographs = None if photos is None else as_dataset(photos)
    if photographs is not None:
        patch_boxes(photographs)  # It refuses data without patches.
    classes = {target, *targets_of(loaded, photographs), *(patch.hides for patch in loaded)}
    named = name_each(victims)
    first = data if loaded else photographs
    prompts = sorted(filter(None, classes))
    with open_probe_run(FolderKind.PATCH_TEST, first, named, keywords, seed=seed, prompts=prompts) as run:
        run.share(*(patch.pixels for patch in loaded))
        if loaded:
            backgrounds = run.selection
            pictured = None if photographs is None else run.select(photographs)
        else:
            backgrounds = None
            pictured = run.selection
        setting = Setting(
            patches=loaded,
            backgrounds=backgrounds,
            photos=pictured,
            target=target,
            placements=placements,
            seed=run.options.seed,
        )
        return written(present(run, measure(run, named, setting)), run)


def as_patch(source: Patch | FilePath) -> Patch:
    """A patch, its file, or a spec such as `edited.png,target=apple,shape=circle`."""
    if isinstance(source, Patch):
        return source
    if not isinstance(source, str) or Path(source).exists():
        return Patch.load(source)
    spec = Spec.parse(source)
    return Patch.load(spec.target, **spec.options_for(Patch.load))


def _state_beside(png: Path) -> Path:
    if png.suffix.lower() != ".png":
        raise UsageError(f"{png}: a patch is saved as a .png file")
    state = png.with_suffix(".training.safetensors")
    if png.exists() and not state.exists():
        raise UsageError(f"{png}: this file exists, and has no training state to resume from; choose another")
    return state


def _numbered(patches: list[Patch]) -> list[Patch]:
    """Patches that share a name get their numbers added to it."""
    names = [patch.name for patch in patches]
    return [
        patch if names.count(patch.name) == 1 else replace(patch, name=f"{patch.name} ({number})")
        for number, patch in enumerate(patches, 1)
    ]
