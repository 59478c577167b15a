"""Training a universal patch that makes a class appear or vanish, by expectation over transformation."""

import itertools
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import softplus

from art_od.core.artefacts import Artefact
from art_od.core.classes import find_class
from art_od.core.detections import Detections
from art_od.core.draws import Draws
from art_od.core.errors import UsageError
from art_od.core.identity import derive_seed, digest
from art_od.core.progress import tracked
from art_od.datasets.base import Dataset, Record, content_keys
from art_od.datasets.sampling import shuffled
from art_od.estimators.detector import Detector, input_gradient
from art_od.estimators.query import Query
from art_od.patches import losses
from art_od.patches.hiding import evidence, objects_to_hide, visibility, worn
from art_od.patches.pasting import Variation, box_around, paste
from art_od.patches.patch import Patch
from art_od.patches.settings import ANY_ANGLE, PatchSettings

_SHARES = (0.05, 0.5)
_HIDING_SCALE = 0.2
_SAVE_EVERY = 25
_MOST_NOTED = 50_000  # Pillow reads text chunks of up to 1 MB.
_STATE = "patch-training"
_UNSTATED = (("hides", False), ("angle", ANY_ANGLE))  # Stored states may lack these settings.


def _capability(settings: PatchSettings, detector: Detector) -> str:
    """What training needs of the detector."""
    if settings.hides:
        return "candidates"
    if settings.objective != "auto":
        return settings.objective
    return "candidates" if "candidates" in detector.capabilities else "loss"


def content_key(dataset: Dataset, record: Record) -> str:
    (key,) = content_keys([dataset.inspect(record)[1]])
    return key


def train(detectors: Sequence[Detector], data: Dataset, settings: PatchSettings, state: Path | None = None) -> Patch:
    """Adam on the pixels, against the detectors in turn. With a `state` file, a second call goes on from the first."""
    for detector in detectors:
        detector.require(_capability(settings, detector), needed_by="training a patch")
        find_class(settings.target, detector.class_names)
    if settings.hides:
        data = _showing(detectors[0], data, settings.target)
    order = list(itertools.islice(shuffled(data, Draws.seeded(settings.seed)), settings.steps * settings.batch))
    keys = {index: content_key(data, data.records[index]) for index in order}
    pixels = Patch.random(settings.size, Draws.seeded(settings.seed)).pixels.to(detectors[0].device).requires_grad_()
    optimiser, done = torch.optim.Adam([pixels], settings.learning_rate), 0

    def identity(steps: int) -> str:
        seen = [keys[index] for index in order[: steps * settings.batch]]
        terms = {name: own for name, own in vars(settings).items() if (name, own) not in _UNSTATED}
        return digest([each.class_names for each in detectors], _names(detectors), terms | {"steps": 0}, seen)

    if state is not None and state.exists():
        saved = Artefact.load(state, _STATE)
        if (done := int(saved.tensors["step"])) > settings.steps or saved.settings["identity"] != identity(done):
            raise UsageError(f"{state}: this holds other or longer training; delete it, or choose another --out")
        pixels.data.copy_(saved.tensors["pixels"])
        moments = {name: saved.tensors[name].to(pixels.device) for name in ("exp_avg", "exp_avg_sq")}
        optimiser.state[pixels] = {"step": saved.tensors["step"], **moments}
    for step in tracked(range(done, settings.steps), f"{settings.target} patch", settings.steps, done=done):
        # Each step has its own generator, so a resumed run draws what an unbroken one does.
        draws = Draws.seeded(derive_seed(settings.seed, step))
        chosen = order[step * settings.batch :][: settings.batch]
        pixels.grad = _gradient(detectors[step % len(detectors)], data.select(chosen), pixels, settings, draws)
        optimiser.step()
        pixels.data.clamp_(0, 1)
        if state is not None and ((step + 1) % _SAVE_EVERY == 0 or step + 1 == settings.steps):
            tensors = {"pixels": pixels, **optimiser.state[pixels]}
            Artefact("attack", _STATE, tensors, {"identity": identity(step + 1)}).save(state)
    return Patch(
        pixels=(pixels.detach().cpu() * 255).round() / 255,
        shape=settings.shape,
        target=None if settings.hides else settings.target,
        hides=settings.target if settings.hides else None,
        model=_names(detectors),
        name=settings.target,
        training={**asdict(settings), "images": list(keys.values())[:_MOST_NOTED]},
    )


def _names(detectors: Sequence[Detector]) -> str:
    return " + ".join(each.name for each in detectors)


@torch.enable_grad()
def _gradient(detector: Detector, images: Dataset, pixels: Tensor, settings: PatchSettings, draws: Draws) -> Tensor:
    variation = Variation(
        angle=settings.angle,
        perspective=settings.perspective,
        contrast=settings.lighting,
        brightness=settings.lighting / 2,
        blur=settings.blur,
    )
    total = torch.zeros_like(pixels)
    for name in ("total_variation", "non_printability", "intensity"):
        if weight := getattr(settings, name):
            total += input_gradient(weight * getattr(losses, name)(pixels), pixels)
    for index in range(len(images)):
        if settings.hides:
            image, objects = objects_to_hide(detector, images, index, settings.target)
            varied = replace(variation, scale=_HIDING_SCALE)
            image, objects = worn(image.to(pixels.device), objects, pixels, settings.shape, varied, draws)
            value = visibility(detector.query(image).candidates(), objects.to(detector.device))
        else:
            value = _absence(detector, images[index].image[None] / 255, pixels, settings, variation, draws)
        total += input_gradient(value, pixels).nan_to_num(0, 0, 0) / len(images)
    return total


def _showing(detector: Detector, data: Dataset, name: str) -> Dataset:
    """The images with an object of the class."""
    indices = tracked(range(len(data)), f"looking for {name}", len(data))
    if not (kept := [index for index in indices if len(objects_to_hide(detector, data, index, name)[1])]):
        raise UsageError(f"{data.name}: no image shows the class {name!r}, so there is nothing to learn to hide")
    return data.select(kept)


def _absence(
    detector: Detector, image: Tensor, pixels: Tensor, settings: PatchSettings, variation: Variation, draws: Draws
) -> Tensor:
    """Of the target class, from the patch when it is pasted anywhere."""
    pose = variation.anywhere(image.shape[-2:], settings.shape, _SHARES, draws)
    pasted, covered = paste(image.to(pixels.device), pixels, settings.shape, pose)
    label, query = find_class(settings.target, detector.class_names), detector.query(pasted)
    wanted = Detections.from_dict({"boxes": box_around(covered)[None], "labels": [label]}).to(detector.device)
    return query.loss([wanted]) if _capability(settings, detector) == "loss" else _unseen(query, wanted)


def _unseen(query: Query, wanted: Detections) -> Tensor:
    """Low when some candidate on the wanted box is sure of its label. Unlike a loss, it ignores the other objects."""
    return softplus(2 - evidence(query.candidates()[0], wanted)[0])
