"""The pictures of a run: for every row the images that were hurt most, and for video a short clip."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace

from PIL import Image

from art_od.analyses.evaluation.combining import drop_of
from art_od.analyses.evaluation.measure import ScoredRow
from art_od.core.boxes import rescale
from art_od.report.drawing import drawn
from art_od.report.photographs import BeforeAndAfter, before_and_after, shrunk
from art_od.results.detections import RowDetections
from art_od.results.row import Row
from art_od.results.store import CLEAN
from art_od.run.gallery import clip_key
from art_od.run.workers.referee import decode

PAGE_BYTES = 4_500_000
"""What the pictures of a page share, so that one of 500 rows stays under 15 MB."""
_LEADING_ROWS = 2
_LEADING_BYTES = 250_000
_ROWS_WITH_CLIPS = 3
_MILLISECONDS_A_FRAME = 160
_MOST_BOXES_A_FRAME = 25


@dataclass(frozen=True)
class RowPictures:
    row: ScoredRow
    photographs: list[BeforeAndAfter]
    clip: bytes | None
    """A WebP of its first frames with their boxes, clean on the left."""


def pictures_of(rows: Sequence[ScoredRow], allowance: float) -> list[RowPictures]:
    """For each scored row of one folder, the strongest first. `allowance` is in bytes."""
    shown = _strongest_first(rows)
    gallery = _Gallery(shown, allowance)
    return [
        RowPictures(
            row, gallery.of(row, is_leading=rank < _LEADING_ROWS), _clip(row) if rank < _ROWS_WITH_CLIPS else None
        )
        for rank, row in enumerate(shown)
    ]


def _strongest_first(rows: Sequence[ScoredRow]) -> list[ScoredRow]:
    """Each detector's strongest row leads, as in the conclusions."""

    def weakness(row: ScoredRow) -> tuple[bool, bool, bool, bool, float]:
        return row.control, bool(row.limits.corruption), row.is_transfer, not row.is_standard, -drop_of(row)

    ordered = sorted((row for row in rows if row.is_scored), key=weakness)
    leaders = {row.victim: row for row in reversed(ordered)}
    return sorted(ordered, key=lambda row: leaders[row.victim] is not row)


class _Gallery:
    """It shares an allowance of bytes among the photographs of all rows."""

    def __init__(self, rows: Sequence[Row], allowance: float) -> None:
        self._each_row = _photographs_a_row(len(rows))
        self._most_boxes = 20 if len(rows) <= 100 else 6
        count = self._each_row * len(rows)
        images = sum({row.images.digest: len(row.images) for row in rows}.values())
        self._share = allowance / max(1, count)
        # Rows share their clean images, and the page holds each one once.
        self._clean_share = allowance / 4 / max(1, min(count, images))
        self._clean_jpegs: dict[tuple[str, int], bytes] = {}

    def of(self, row: Row, *, is_leading: bool) -> list[BeforeAndAfter]:
        """The first photograph of a leading row keeps its size."""
        found = RowDetections(row)
        attack_facts = dict(zip(row.images.keys, found.attack_facts, strict=True))
        stored = [each for each in row.store.gallery(row.attack_key) if each.image in attack_facts]
        photographs = []
        for place, own in enumerate(stored[: self._each_row]):
            least = _LEADING_BYTES if is_leading and place == 0 else 0
            if (own.image, least) not in self._clean_jpegs:
                self._clean_jpegs[own.image, least] = shrunk(own.clean, max(least, self._clean_share))
            jpegs = [
                self._clean_jpegs[own.image, least],
                shrunk(own.attacked, max(least, self._share / 2)),
                shrunk(own.change, max(least, self._share / 4)),
            ]
            image = row.store.image(own.image)
            facts = attack_facts[own.image]
            before, after = found.confident(own.image)
            photographs.append(
                before_and_after(
                    image.file,
                    image.size,
                    jpegs,
                    (before, after),
                    row.class_names,
                    moved=row.threat.moved(before, image.size, facts.evidence).without_crowds(),
                    largest_change=facts.linf,
                    most=self._most_boxes,
                )
            )
        return photographs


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
