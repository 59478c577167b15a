"""The pictures of a run: for each row the images that were hurt most, and for video a short clip."""

import io
import itertools
import statistics
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

from PIL import Image

from art_od.analyses.corruptions.measure import worst_first
from art_od.analyses.evaluation.combining import drop_of
from art_od.analyses.evaluation.measure import ScoredRow
from art_od.core.boxes import rescale
from art_od.core.grouping import grouped
from art_od.report.drawing import drawn
from art_od.report.photographs import Allowance, BeforeAndAfter, before_and_after
from art_od.results.detections import RowDetections
from art_od.results.row import Row
from art_od.results.store import CLEAN
from art_od.run.gallery import clip_key
from art_od.run.workers.referee import decode

PAGE_BYTES = 7_000_000
"""What the pictures of a page share, so that any page stays under 15 MB."""
_ROWS_WITH_CLIPS = 3
_MILLISECONDS_A_FRAME = 160
_MOST_BOXES_A_FRAME = 25


@dataclass(frozen=True)
class RowPictures:
    row: ScoredRow
    photographs: list[BeforeAndAfter]
    clip: bytes | None
    """A WebP of its first frames with their boxes, clean on the left."""


def pictures_of(rows: Sequence[ScoredRow], rungs: Collection[Row], allowance: float) -> list[RowPictures]:
    """For each scored row of one folder, the strongest first. `allowance` is in bytes.

    One row stands for the `rungs` of a search, and one for each corruption.
    """
    ordered = _strongest_first(rows)
    attacks = [row for row in ordered if not row.limits.corruption]
    corruptions = [_typical(own) for own in worst_first(row for row in ordered if row.limits.corruption)]
    searched = [row for row in attacks if row in rungs]
    nearest_half = [min(own, key=lambda row: abs(drop_of(row) - 50)) for own in grouped(searched, attrgetter("scorer"))]
    attacks = [row for row in attacks if row not in rungs or row in nearest_half]
    # Attacks and corruptions take turns, so that the worst of each has a picture.
    wanted = [row for both in itertools.zip_longest(attacks, corruptions) for row in both if row]
    room = Allowance(allowance)
    photographs: dict[ScoredRow, list[BeforeAndAfter]] = {row: [] for row in [*attacks, *corruptions, *ordered]}
    for place in range(_photographs_a_row(len(wanted))):
        for row in wanted:
            photographs[row] += _photograph(row, place, room)
    with_clips = wanted[:_ROWS_WITH_CLIPS]
    return [RowPictures(row, own, _clip(row) if row in with_clips else None) for row, own in photographs.items()]


def _typical(rows: Sequence[ScoredRow]) -> ScoredRow:
    """Of one corruption's rows, that of the middle severity on which it takes most."""
    middle = statistics.median_high(row.limits.severity or 0 for row in rows)
    return max((row for row in rows if (row.limits.severity or 0) == middle), key=drop_of)


def _strongest_first(rows: Sequence[ScoredRow]) -> list[ScoredRow]:
    """Each detector's strongest row leads, as in the conclusions."""

    def weakness(row: ScoredRow) -> tuple[bool, bool, bool, bool, float]:
        return row.control, bool(row.limits.corruption), row.is_transfer, not row.is_standard, -drop_of(row)

    ordered = sorted((row for row in rows if row.is_scored), key=weakness)
    leaders = {row.victim: row for row in reversed(ordered)}
    return sorted(ordered, key=lambda row: leaders[row.victim] is not row)


def _photograph(row: Row, place: int, room: Allowance) -> list[BeforeAndAfter]:
    """The worst but `place`, if there is one and it fits."""
    stored = [each for each in row.store.gallery(row.attack_key) if each.image in row.images.keys]
    if place >= len(stored):
        return []
    own = stored[place]
    jpegs = [own.clean, own.attacked] if row.limits.corruption else [own.clean, own.attacked, own.change]
    if not room.takes(jpegs):
        return []
    found = RowDetections(row, [own.image])
    (image,) = found.images
    (facts,) = found.attack_facts
    before, after = found.confident(own.image)
    moved = row.threat.moved(before, image.size, facts.evidence).without_crowds()
    shown = before_and_after(
        image.file,
        image.size,
        jpegs,
        (before, after),
        row.class_names,
        changed="Corrupted" if row.limits.corruption else "Attacked",
        moved=moved,
        largest_change=facts.linf,
    )
    return [shown]


def _photographs_a_row(rows: int) -> int:
    if rows <= 6:
        return 3
    return 2 if rows <= 20 else 1


def _clip(row: Row) -> bytes | None:
    stills = {each.image: each for each in row.store.gallery(clip_key(row.attack_key))}
    frames = []
    for image in (image for image in row.images.keys if image in stills):
        clean = _with_boxes(row, CLEAN, image, stills[image].clean)
        attacked = _with_boxes(row, row.attack_key, image, stills[image].attacked)
        frame = Image.new("RGB", (2 * clean.width, clean.height))
        frame.paste(clean, (0, 0))
        frame.paste(attacked, (attacked.width, 0))
        frames.append(frame)
    if not frames:
        return None
    first, *others = (frame for frame in frames if frame.size == frames[0].size)
    buffer = io.BytesIO()
    first.save(buffer, "WEBP", save_all=True, append_images=others, duration=_MILLISECONDS_A_FRAME, quality=60)
    return buffer.getvalue()


def _with_boxes(row: Row, attack_key: str, image: str, jpeg: bytes) -> Image.Image:
    pixels = decode(jpeg)
    found = row.store.score(attack_key, row.scorer_key, image).above(row.confidence)
    found = replace(found, boxes=rescale(found.boxes, row.store.image(image).size, pixels.shape[1:]))
    return drawn(pixels, found.best(_MOST_BOXES_A_FRAME), row.class_names)
