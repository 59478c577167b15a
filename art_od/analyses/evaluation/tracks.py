"""How each track of a video is missed, in the clean frames and in the attacked ones."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from art_od.core.detections import Detections
from art_od.metrics.outcomes import match
from art_od.metrics.tracks import misses
from art_od.results.detections import RowDetections
from art_od.results.image_set import Frame
from art_od.results.row import Row


@dataclass(frozen=True)
class Gaps:
    missed_share: float | None
    longest_missed_run: int
    longest_missed_seconds: float | None


@dataclass(frozen=True, kw_only=True)
class Track:
    clip: str
    name: str
    class_name: str
    frames: int
    clean: Gaps
    adversarial: Gaps


class _TrackKey(NamedTuple):
    clip: str
    name: str
    class_name: str


_Sightings = list[tuple[int, bool]]
"""Each place in the row's images at which an object is present, and whether it is found there."""


def track_figures(found: RowDetections) -> list[Track]:
    """At the row's confidence."""
    row = found.row
    clean = _sightings(row, found.truths, found.clean)
    attacked = _sightings(row, found.attacked_truths, found.attacked)
    durations = _durations(row.images.frames)
    return [
        Track(
            clip=key.clip,
            name=key.name,
            class_name=key.class_name,
            frames=len(seen),
            clean=_gaps(seen, durations),
            adversarial=_gaps(attacked[key], durations),
        )
        for key, seen in clean.items()
    ]


def _sightings(row: Row, truths: list[Detections], found: list[Detections]) -> dict[_TrackKey, _Sightings]:
    sightings: dict[_TrackKey, _Sightings] = defaultdict(list)
    for place, (image, frame) in enumerate(zip(row.images.keys, row.images.frames, strict=True)):
        annotated = row.store.truth(image) if frame and any(frame.tracks) else None
        if frame is None or annotated is None:
            continue
        # The tracks are those of all annotations, and `truths` has only the chosen classes.
        names = [row.scored_names[label] for label in annotated.labels.tolist()]
        kept = [pair for pair in zip(frame.tracks, names, strict=True) if not row.classes or pair[1] in row.classes]
        truth = truths[place]
        is_found, _ = match(found[place].above(row.confidence), truth)
        for index, (track, name) in enumerate(kept):
            if track is not None and (truth.iscrowd is None or not truth.iscrowd[index]):
                sightings[_TrackKey(frame.clip, track, name)].append((place, bool(is_found[index])))
    return sightings


def _gaps(seen: _Sightings, durations: Mapping[int, float]) -> Gaps:
    own = misses(seen)
    seconds = None
    if all(place in durations for place, _ in seen):
        seconds = max((math.fsum(durations[place] for place in run) for run in own.runs), default=0.0)
    return Gaps(own.share, own.longest_run, seconds)


def _durations(frames: Sequence[Frame | None]) -> dict[int, float]:
    """By its place, the seconds for which each frame stands, where they are known. The frame rate may vary."""
    steps: dict[str, int] = {}
    for first, second in pairwise(filter(None, frames)):
        if first.clip == second.clip:
            step = second.number - first.number
            steps[first.clip] = min(step, steps.get(first.clip, step))
    return {
        place: steps[frame.clip] / frame.rate
        for place, frame in enumerate(frames)
        if frame and frame.rate and frame.clip in steps
    }
