"""A photograph before and after, with what became of each detection."""

import io
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from art_od.core.boxes import rescale
from art_od.core.detections import Detections
from art_od.metrics.outcomes import box_fates
from art_od.report.cells import shown

FATES = ("lost", "relabelled", "kept", "invented")
LEGEND = (
    "Each clean detection is lost (a dashed box where it was), relabelled (dashes and dots) or kept (a solid box). "
    "An invented one (dots) matches none of them."
)
_SIDE, _LINE, _LETTER = 640, 19, 8.4  # In the units of a shot: its longer side, and the size of a label's text.
_LEAST_SIDE = 64

Rectangle = tuple[int, int, int, int]
"""Left, top, width and height."""


@dataclass(frozen=True)
class Mark:
    fate: str
    text: str
    box: Rectangle
    label: Rectangle


@dataclass(frozen=True)
class Pane:
    name: str
    caption: str
    jpeg: bytes
    marks: Sequence[Mark] = ()


@dataclass(frozen=True)
class Shot:
    title: str
    width: int
    height: int
    panes: Sequence[Pane]
    fates: Counter[str]

    @property
    def summary(self) -> str:
        return ", ".join(f"{self.fates[fate]} {fate}" for fate in FATES if self.fates[fate]) or "nothing detected"


def before_and_after(
    title: str,
    size: Sequence[int],
    jpegs: Sequence[bytes],
    found: Sequence[Detections],
    class_names: Sequence[str],
    *,
    moved: Detections | None = None,
    largest_change: float = 0,
    most: int = 20,
) -> Shot:
    """`jpegs` are the clean image, the attacked one, and perhaps the change with its `largest_change` at full range.

    `found` are the confident detections in the first two. `moved` has the clean ones where an attack moved them to.
    """
    height, width = (max(1, round(side * _SIDE / max(size))) for side in size)
    clean, after = (each.best(len(each)) for each in found)
    before = clean if moved is None else moved.best(len(moved))

    def named(among: Detections, index: int) -> str:
        return f"{shown(class_names[int(among.labels[index])])[:24]} {float(among.scores[index]):.2f}"

    def box(among: Detections, index: int) -> list[float]:
        return rescale(among.boxes[index][None], size, (height, width))[0].tolist()

    told = []
    for fate, old, new in (fates := box_fates(before, after)):
        if fate == "lost":
            told.append((fate, f"lost {named(before, old).rpartition(' ')[0]}", box(before, old)))
        elif fate == "relabelled":
            told.append((fate, f"{named(before, old).rpartition(' ')[0]} → {named(after, new)}", box(after, new)))
        else:
            told.append((fate, f"{fate} {named(after, new)}", box(after, new)))
    # Inventions can number a hundred, and would bury the rest.
    drawn = [each for each in told if each[0] != "invented"][:most]
    drawn += [each for each in told if each[0] == "invented"][: max(3, most // 2 - len(drawn) // 4)]
    plain = [("clean", named(clean, index), box(clean, index)) for index in range(min(len(clean), most))]
    counts = Counter(fate for fate, *_ in fates)
    summary = Shot(title, width, height, (), counts).summary
    panes = [
        Pane("Clean", f"{len(clean)} detected{_cut(plain, len(clean))}", jpegs[0], _placed(plain, width, height)),
        Pane("Attacked", summary + _cut(drawn, len(told)), jpegs[1], _placed(drawn, width, height)),
    ]
    if len(jpegs) > 2:
        times = f"multiplied by {127.5 / max(largest_change, 1):.3g}, on grey"
        panes.append(Pane("Change", f"{times}; its largest value is {largest_change:g} levels", jpegs[2]))
    return Shot(title, width, height, panes, counts)


def _cut(drawn: Sequence[object], count: int) -> str:
    return f"; the surest {len(drawn)} are drawn" * (len(drawn) < count)


def _placed(boxes: Sequence[tuple[str, str, list[float]]], width: int, height: int) -> list[Mark]:
    """Each label goes to the free place that is nearest to its box's top left corner."""
    marks: list[Mark] = []
    for fate, text, corners in boxes:
        x1, y1, x2, y2 = (
            round(min(max(each, 0), side)) for each, side in zip(corners, (width, height) * 2, strict=True)
        )
        length = min(width, round(_LETTER * len(text)) + 6)
        places = sorted(
            (
                (min(max(x1 + across * length // 2, 0), width - length), min(max(y1 + down * _LINE, 0), height - _LINE))
                for across in range(-2, 3)
                for down in range(-8, 9)
            ),
            key=lambda place: math.dist(place, (x1, y1 - _LINE / 2 - 1)),
        )
        labels = [(*place, length, _LINE) for place in places]
        free = (own for own in labels if not any(_touch(own, mark.label) for mark in marks))
        marks.append(Mark(fate, text, (x1, y1, max(x2 - x1, 1), max(y2 - y1, 1)), next(free, labels[0])))
    return marks


def _touch(one: Rectangle, other: Rectangle) -> bool:
    return all(one[at] < other[at] + other[at + 2] and other[at] < one[at] + one[at + 2] for at in (0, 1))


def shrunk(jpeg: bytes, most_bytes: float) -> bytes:
    """The same picture, as large as fits."""
    original = Image.open(io.BytesIO(jpeg))
    side = max(original.size)
    while len(jpeg) > most_bytes and side > _LEAST_SIDE:
        side = max(_LEAST_SIDE, int(side * min(0.9, 1.15 * math.sqrt(most_bytes / len(jpeg)))))
        picture, buffer = original.copy(), io.BytesIO()
        picture.thumbnail((side, side))
        picture.save(buffer, "JPEG", quality=70, optimize=True)
        jpeg = buffer.getvalue()
    return jpeg
