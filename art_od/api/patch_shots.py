"""The pictures of a patch test."""

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor

from art_od.core.detections import Detections
from art_od.estimators.detector import Detector
from art_od.evaluation.execution.exhibits import thumbnail
from art_od.evaluation.execution.patch_trials import Showing
from art_od.metrics.fooling import CONFIDENCE, fooling_events
from art_od.report.shots import Shot, before_and_after

_MOST_PATCHES = 6


def with_shots(victim: Detector, showings: Iterable[Showing]) -> tuple[list[Showing], list[Shot]]:
    """`showings` without their pixels, and for each of the first patches the picture in which it fools best."""
    light: list[Showing] = []
    best: dict[str, Showing] = {}
    for each in showings:
        light.append(replace(each, pixels=()))
        if each.pixels and (each.patch.name in best or len(best) < _MOST_PATCHES):
            best[each.patch.name] = max(best.get(each.patch.name, each), each, key=_strength)
    return light, [_shot_of(victim, each) for each in best.values()]


def _events(showing: Showing) -> Detections:
    found = showing.sighting.found
    return found[fooling_events(found, showing.sighting.box[None])]


def _strength(showing: Showing) -> float:
    events = _events(showing)
    return max((events.scores + (events.labels == showing.sighting.target)).tolist(), default=0)


def _shot_of(victim: Detector, showing: Showing) -> Shot:
    title, (patched, *clean) = f"{showing.patch.name} in image {showing.image}", showing.pixels
    if clean:
        return pasted_shot(title, victim, clean[0], patched, showing.sighting.found, CONFIDENCE)
    jpegs = [_jpeg(patched)] * 2
    shot = before_and_after(title, patched.shape[1:], jpegs, (Detections.empty(), _events(showing)), victim.class_names)
    return replace(shot, panes=[replace(shot.panes[1], name="Photograph")])


@torch.no_grad()
def pasted_shot(
    title: str, victim: Detector, clean: Tensor, patched: Tensor, found: Detections, confidence: float
) -> Shot:
    before = victim.query(clean[None]).predictions()[0].to("cpu").above(confidence)
    jpegs = _jpeg(clean), _jpeg(patched)
    return before_and_after(title, clean.shape[1:], jpegs, (before, found.above(confidence)), victim.class_names)


def _jpeg(image: Tensor) -> bytes:
    return thumbnail((image.cpu() * 255).round().byte())
