"""The images of a row, and which of them count as one observation."""

import functools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from art_od.results import notices
from art_od.results.notices import Kind, Notice
from art_od.results.provenance import data_digest

_ENOUGH_CLIPS = 5
_MOST_BLOCKS = 20
_STEADY_UNITS = 10


@dataclass(frozen=True)
class Frame:
    """Where an image lies in its clip."""

    clip: str
    number: int
    rate: float | None
    """Frame numbers a second."""
    tracks: list[str | None]
    """For each of its boxes."""


@dataclass(frozen=True, kw_only=True)
class ImageSet:
    name: str
    annotated: bool
    class_names: list[str]
    class_ids: list[int | str]
    keys: list[str]
    """Each digests an image with its annotations."""
    frames: list[Frame | None]
    """For each image; `None` for a photograph."""
    skipped: list[str]
    notes: list[str]

    def __len__(self) -> int:
        return len(self.keys)

    @functools.cached_property
    def digest(self) -> str:
        return data_digest(self.keys)

    @functools.cached_property
    def units(self) -> list[int]:
        return units_of(self.frames)

    @property
    def unit_count(self) -> int:
        return max(self.units) + 1

    @functools.cached_property
    def clip_count(self) -> int:
        return len({frame.clip for frame in self.frames if frame})

    @property
    def unit_name(self) -> str:
        if not self.clip_count:
            return "images"
        return "clips" if self.clip_count >= _ENOUGH_CLIPS else "blocks of frames"

    def cautions(self) -> list[Notice]:
        """How far a figure of these images carries."""
        if not self.clip_count:
            return notices.few_images(len(self))
        if self.unit_count == 1:
            return [Kind.ONE_CLIP.notice()]
        caveats = ""
        if self.clip_count < _ENOUGH_CLIPS:
            caveats += ", and say nothing about other scenes"
        if self.unit_count < _STEADY_UNITS:
            caveats += "; so few are not steady"
        return [Kind.FRAMES.notice(count=self.unit_count, unit=self.unit_name, caveats=caveats)]


def units_of(frames: Sequence[Frame | None]) -> list[int]:
    """For each image, the number of its unit: a photograph, a clip, or where clips are few a block of one.

    Frames of one clip are not independent, so taking each as an observation would give far too narrow intervals.
    """
    lengths = Counter(frame.clip for frame in frames if frame)
    block_length = max(math.sqrt(lengths.total()), lengths.total() / _MOST_BLOCKS)
    numbers: dict[object, int] = {}
    seen: Counter[str] = Counter()
    units = []
    for index, frame in enumerate(frames):
        unit: object = index
        if frame:
            length = lengths[frame.clip]
            blocks = 1 if len(lengths) >= _ENOUGH_CLIPS else max(1, round(length / block_length))
            unit = (frame.clip, seen[frame.clip] * blocks // length)
            seen[frame.clip] += 1
        units.append(numbers.setdefault(unit, len(numbers)))
    return units
