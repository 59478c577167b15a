"""What a row says about video: the figures of its tracks, and which of its frames are resampled together."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from art_od.metrics.outcomes import match
from art_od.metrics.tracks import misses

if TYPE_CHECKING:
    from art_od.evaluation.results.row_data import RowData

_ENOUGH_CLIPS, _MOST_BLOCKS = 5, 20

Frame = dict[str, Any]
"""Its `clip`, `number`, `rate`, and the `tracks` of its boxes."""


def units_of(frames: Sequence[Frame | None]) -> list[int]:
    """For each image, the unit with which it is resampled: a photograph, a clip, or where clips are few a block of one.

    Frames of one clip are not independent, so resampling each would give intervals that are far too narrow.
    """
    clips = Counter(frame["clip"] for frame in frames if frame)
    length = max(math.sqrt(clips.total()), clips.total() / _MOST_BLOCKS)
    units: dict[Any, int] = {}
    seen, result = Counter[str](), []
    for index, frame in enumerate(frames):
        key: Any = index
        if frame:
            blocks = 1 if len(clips) >= _ENOUGH_CLIPS else max(1, round(clips[frame["clip"]] / length))
            key = frame["clip"], seen[frame["clip"]] * blocks // clips[frame["clip"]]
            seen[frame["clip"]] += 1
        result.append(units.setdefault(key, len(units)))
    return result


def resampling(frames: Sequence[Frame | None]) -> dict[str, Any]:
    clips = len({frame["clip"] for frame in frames if frame})
    unit = "images" if not clips else "clips" if clips >= _ENOUGH_CLIPS else "blocks of frames"
    return {"unit": unit, "count": len(set(units_of(frames)))}


def track_figures(data: RowData) -> list[dict[str, Any]]:
    """For each track, how it is missed at the row's confidence, in the clean frames and in the attacked ones."""
    confidence, chosen = data.facts["confidence"], data.facts.get("classes")
    sightings: dict[tuple[str, str, str], tuple[list[Any], list[Any]]] = defaultdict(lambda: ([], []))
    sides = (data.truths, data.clean), (data.attacked_truths, data.attacked)
    for place, (image, frame) in enumerate(zip(data.images, data.frames, strict=True)):
        if not frame or not any(frame["tracks"]) or (whole := data.store.image(image)[1]) is None:
            continue
        names = [data.class_names[label] for label in whole.labels.tolist()]
        kept = [
            (track, name) for track, name in zip(frame["tracks"], names, strict=True) if not chosen or name in chosen
        ]
        for side, (truths, found) in enumerate(sides):
            truth = truths[place]
            is_found = match(found[place].above(confidence), truth)[0]
            for index, (track, name) in enumerate(kept):
                if track is not None and (truth.iscrowd is None or not truth.iscrowd[index]):
                    sightings[frame["clip"], track, name][side].append((place, bool(is_found[index])))
    spacings = _seconds_a_frame(data.frames)
    return [
        {
            "clip": clip,
            "track": track,
            "class": name,
            "frames": len(clean),
            "clean": _figures(clean, spacings.get(clip)),
            "adversarial": _figures(attacked, spacings.get(clip)),
        }
        for (clip, track, name), (clean, attacked) in sightings.items()
    ]


def _figures(seen: list[tuple[int, bool]], spacing: float | None) -> dict[str, Any]:
    own = misses(seen)
    return {
        "missed_share": own.share,
        "longest_missed_run": own.longest_run,
        "longest_missed_seconds": spacing and own.longest_run * spacing,
    }


def _seconds_a_frame(frames: Sequence[Frame | None]) -> dict[str, float]:
    """By clip, between the frames that were evaluated."""
    spacings: dict[str, float] = {}
    for first, second in pairwise(filter(None, frames)):
        if first["clip"] == second["clip"] and first["rate"]:
            seconds = (second["number"] - first["number"]) / first["rate"]
            spacings[first["clip"]] = min(seconds, spacings.get(first["clip"], seconds))
    return spacings
