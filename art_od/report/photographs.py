"""A photograph before and after, with what became of each detection."""

import io
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from PIL import Image

from art_od.core.boxes import rescale
from art_od.core.detections import Detections
from art_od.metrics.outcomes import box_fates
from art_od.report.cells import shown
from art_od.report.charts import Picture

FATES = ("lost", "relabelled", "kept", "new")
LEGEND = (
    "Each clean detection is lost (a dashed box where it was), relabelled (dashes and dots) or kept (a solid box). "
    "A new one (dots) matches none of them."
)
OBJECTS_LEGEND = (
    "An object is missed (a dashed box) or found (a solid one), and a false detection has a dotted box. "
    "Only those in question are drawn."
)
# In the units of a drawing: its longer side, and the height and width of a letter in a label.
_SIDE = 640
_LINE = 19
_LETTER = 8.4


class Rectangle(NamedTuple):
    left: int
    top: int
    width: int
    height: int

    def touches(self, other: "Rectangle") -> bool:
        overlaps_across = self.left < other.left + other.width and other.left < self.left + self.width
        overlaps_down = self.top < other.top + other.height and other.top < self.top + self.height
        return overlaps_across and overlaps_down


class _Box(NamedTuple):
    """A box whose label has no place yet."""

    fate: str
    text: str
    corners: list[float]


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
class BeforeAndAfter:
    title: str
    width: int
    height: int
    panes: Sequence[Pane]
    fates: Counter[str]

    @property
    def jpegs(self) -> list[bytes]:
        return [pane.jpeg for pane in self.panes]

    @property
    def summary(self) -> str:
        return _summary(self.fates)


class Allowance:
    """The bytes that a page has for photographs. None is made smaller to fit, since that turns noise into blur."""

    def __init__(self, size: float) -> None:
        self._left = size
        self._taken: set[bytes] = set()

    def takes(self, jpegs: Iterable[bytes]) -> bool:
        """Whether there is room for them. A page holds each once, and always has room for the first."""
        new = set(jpegs) - self._taken
        size = sum(map(len, new))
        if self._taken and size > self._left:
            return False
        self._left -= size
        self._taken |= new
        return True


def before_and_after(
    title: str,
    size: Sequence[int],
    jpegs: Sequence[bytes],
    found: Sequence[Detections],
    class_names: Sequence[str],
    *,
    changed: str = "Attacked",
    moved: Detections | None = None,
    largest_change: float = 0,
    most: int = 20,
) -> BeforeAndAfter:
    """`jpegs` are the clean image, the attacked one, and perhaps the change with its `largest_change` at full range.

    `found` are the confident detections in the first two. `moved` has the clean ones where an attack moved them to.
    """
    height, width = (max(1, round(side * _SIDE / max(size))) for side in size)
    clean, after = (each.best(len(each)) for each in found)
    before = clean if moved is None else moved.best(len(moved))

    def name(among: Detections, index: int) -> str:
        return shown(class_names[int(among.labels[index])])[:24]

    def scored(among: Detections, index: int) -> str:
        return f"{name(among, index)} {float(among.scores[index]):.2f}"

    def corners(among: Detections, index: int) -> list[float]:
        return rescale(among.boxes[index][None], size, (height, width))[0].tolist()

    boxes = []
    for fate, old, new in box_fates(before, after):
        if fate == "lost":
            boxes.append(_Box(fate, f"lost {name(before, old)}", corners(before, old)))
        elif fate == "relabelled":
            boxes.append(_Box(fate, f"{name(before, old)} → {scored(after, new)}", corners(after, new)))
        else:
            boxes.append(_Box(fate, f"{fate} {scored(after, new)}", corners(after, new)))
    # New ones can number a hundred, and would bury the rest.
    drawn = [box for box in boxes if box.fate != "new"][:most]
    drawn += [box for box in boxes if box.fate == "new"][: max(3, most // 2 - len(drawn) // 4)]
    plain = [_Box("clean", scored(clean, index), corners(clean, index)) for index in range(min(len(clean), most))]
    fates = Counter(box.fate for box in boxes)
    panes = [
        Pane("Clean", f"{len(clean)} detected{_cut(plain, len(clean))}", jpegs[0], _placed(plain, width, height)),
        Pane(changed, _summary(fates) + _cut(drawn, len(boxes)), jpegs[1], _placed(drawn, width, height)),
    ]
    if len(jpegs) > 2:
        times = f"multiplied by {127.5 / max(largest_change, 1):.3g}, on grey"
        panes.append(Pane("Change", f"{times}; its largest value is {largest_change:g} levels", jpegs[2]))
    return BeforeAndAfter(title, width, height, panes, fates)


class Scene(NamedTuple):
    """One image, set against its objects."""

    name: str
    jpeg: bytes
    found: Detections
    missed: Detections
    false: Detections


def against_objects(
    title: str, size: Sequence[int], scenes: Sequence[Scene], class_names: Sequence[str], most: int = 12
) -> BeforeAndAfter:
    """A pane for each scene, with up to `most` boxes of each kind."""
    height, width = (max(1, round(side * _SIDE / max(size))) for side in size)
    panes = []
    for scene in scenes:
        kinds = [("lost", "missed", scene.missed), ("new", "false", scene.false), ("kept", "found", scene.found)]
        boxes = []
        for fate, word, among in kinds:
            corners = rescale(among.boxes[:most], size, (height, width)).tolist()
            for label, own in zip(among.labels.tolist(), corners, strict=False):
                boxes.append(_Box(fate, f"{word} {shown(class_names[label])[:24]}", own))
        caption = ", ".join(f"{len(among)} {word}" for _, word, among in kinds if len(among)) or "nothing to find"
        if len(boxes) < sum(len(among) for _, _, among in kinds):
            caption += f"; {len(boxes)} are drawn"
        panes.append(Pane(scene.name, caption, scene.jpeg, _placed(boxes, width, height)))
    return BeforeAndAfter(title, width, height, panes, Counter())


def _summary(fates: Counter[str]) -> str:
    return ", ".join(f"{fates[fate]} {fate}" for fate in FATES if fates[fate]) or "nothing detected"


def _cut(drawn: Sequence[_Box], count: int) -> str:
    return f"; the surest {len(drawn)} are drawn" if len(drawn) < count else ""


def _placed(boxes: Sequence[_Box], width: int, height: int) -> list[Mark]:
    """The boxes with their labels, each in the free place that is nearest to its box's top left corner."""
    marks: list[Mark] = []
    for fate, text, corners in boxes:
        x1, y1, x2, y2 = (round(_within(each, side)) for each, side in zip(corners, (width, height) * 2, strict=True))
        length = min(width, round(_LETTER * len(text)) + 6)
        places = [
            (_within(x1 + across * length // 2, width - length), _within(y1 + down * _LINE, height - _LINE))
            for across in range(-2, 3)
            for down in range(-8, 9)
        ]
        places.sort(key=lambda place: math.dist(place, (x1, y1 - _LINE / 2 - 1)))
        labels = [Rectangle(int(left), int(top), length, _LINE) for left, top in places]
        free = (label for label in labels if not any(label.touches(mark.label) for mark in marks))
        marks.append(Mark(fate, text, Rectangle(x1, y1, max(x2 - x1, 1), max(y2 - y1, 1)), next(free, labels[0])))
    return marks


def _within(value: float, most: float) -> float:
    return min(max(value, 0), most)


def small_picture(caption: str, picture: Image.Image) -> Picture:
    """Of something that is a small picture itself, such as a patch."""
    kind = "png" if picture.mode == "RGBA" else "jpeg"
    picture = picture.copy()
    picture.thumbnail((400, 400))
    buffer = io.BytesIO()
    picture.save(buffer, kind)
    return Picture(caption, f"image/{kind}", buffer.getvalue())
