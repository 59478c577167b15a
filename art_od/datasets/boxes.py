"""The boxes of every format: how four numbers become one, and when they cannot be believed."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from art_od.core.errors import UsageError, unknown_name

Form = Literal["xyxy", "xywh", "cxcywh", "yxyx"]
Rotated = Literal["refuse", "enclose"]
Sized = tuple[np.ndarray, Sequence[int]]
"""An image's corners (K, 4), and its height and width."""

ONE_OBJECT = -1
"""The area of an ignored box that is one object, and not a crowd."""
FARTHEST = 1e9
FIFTH_NUMBER = "a fifth number is a score or the angle of a rotated box, and only upright annotations can be scored"
_MEANINGS = {
    "xyxy": "corners (x1, y1, x2, y2)",
    "xywh": "a corner and a size (x, y, width, height)",
    "cxcywh": "a centre and a size (x, y, width, height)",
    "yxyx": "corners with y first (y1, x1, y2, x2)",
}
_SLIGHT_TURN = 1  # Degrees.
_SLACK, _SLACK_SHARE = 2, 0.01
_FEWEST_MISFITS, _SUSPECT_SHARE, _NOTED_SHARE, _STRAY_SHARE = 3, 0.15, 0.05, 0.02


class Box(NamedTuple):
    """In pixels."""

    x1: float
    y1: float
    x2: float
    y2: float
    name: str | None
    """Its class's id as text; `None` for a region that concerns every class."""
    ignored: bool = False
    area: float | None = None
    is_turned: bool = False
    """Whether it only encloses a rotated box."""
    track: str | None = None


def number(text: Any, where: str) -> float:
    try:
        value = float(text)
    except (TypeError, ValueError):
        value = math.nan
    if not math.isfinite(value):
        raise UsageError(f"{where}: {str(text)[:40]!r} is not a number")
    return value


def corners(values: Any, form: str) -> tuple[Any, Any, Any, Any]:
    """Of four numbers, or of four arrays."""
    a, b, c, d = values
    if form == "xywh":
        return a, b, a + c, b + d
    if form == "cxcywh":
        return a - c / 2, b - d / 2, a + c / 2, b + d / 2
    return (b, a, d, c) if form == "yxyx" else (a, b, c, d)


def turned(box: Box, degrees: float) -> Box:
    """What encloses `box` once it is turned about its centre."""
    if not degrees % 180 or box.x2 < box.x1 or box.y2 < box.y1:
        return box
    cos, sin = (abs(ratio(math.radians(degrees))) for ratio in (math.cos, math.sin))
    x, y, width, height = (box.x1 + box.x2) / 2, (box.y1 + box.y2) / 2, box.x2 - box.x1, box.y2 - box.y1
    edges = corners((x, y, cos * width + sin * height, sin * width + cos * height), "cxcywh")
    return Box(*edges, box.name, box.ignored, box.area, _is_oblique(degrees), box.track)


def around(points: Sequence[Sequence[float]], name: str) -> Box:
    """What encloses an outline. An oblique parallelogram is a rotated box, perhaps in a stretched image."""
    xs, ys = zip(*points, strict=True)
    is_turned = False
    if len(points) == 4:
        a, b, c, d = (complex(*point) for point in points)
        has_parallel_sides = abs(a + c - b - d) < 0.02 * abs(a - c)
        is_turned = has_parallel_sides and any(_is_oblique(np.angle(side, deg=True)) for side in (b - a, c - b))
    return Box(min(xs), min(ys), max(xs), max(ys), name, is_turned=is_turned)


def ellipse(values: Sequence[float], degrees: float, name: str) -> Box:
    """What encloses the ellipse with this centre and these radii, once it is turned."""
    x, y, across, down = values
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    width, height = 2 * math.hypot(across * cos, down * sin), 2 * math.hypot(across * sin, down * cos)
    return Box(*corners((x, y, width, height), "cxcywh"), name)


def whole_objects(parts: Iterable[tuple[Box, Any, bool]]) -> list[Box]:
    """Each part has its box, its group if any, and whether it is an outline.

    Outlines of one class and group are pieces of one object. A box in that group stands for them.
    """
    parts = list(parts)
    boxes = [box for box, group, is_outline in parts if group is None or not is_outline]
    drawn = {(box.name, group) for box, group, is_outline in parts if not is_outline}
    pieces: dict[Any, Box] = {}
    for box, group, is_outline in parts:
        if is_outline and group is not None and (key := (box.name, group)) not in drawn:
            other = pieces.setdefault(key, box)
            pieces[key] = box._replace(
                x1=min(box.x1, other.x1), y1=min(box.y1, other.y1), x2=max(box.x2, other.x2), y2=max(box.y2, other.y2)
            )
    return [*boxes, *pieces.values()]


def boxless_note(counts: Mapping[str, int]) -> list[str]:
    """For the shapes of each kind that a file has, and that enclose nothing."""
    kinds = ", ".join(f"{kind} ({count})" for kind, count in counts.items() if count)
    return [f"passed over the shapes that are no box or outline: {kinds}"] * bool(kinds)


@dataclass(frozen=True)
class BoxValidator:
    """The rules for one data set's boxes."""

    usual: Form = "xyxy"
    stated: Form | None = None
    """The form that the user or the format vouches for, so that no other is suspected."""
    rotated: Rotated = "refuse"

    def __post_init__(self) -> None:
        if self.form not in _MEANINGS:
            raise unknown_name("form of boxes", self.form, _MEANINGS)
        if self.rotated not in get_args(Rotated):
            raise unknown_name("value of rotated", self.rotated, get_args(Rotated))

    @property
    def form(self) -> Form:
        return self.stated or self.usual

    def box(self, values: Iterable[float], name: str | None, ignored: bool = False, area: float | None = None) -> Box:
        return Box(*corners(values, self.form), name, ignored, area)

    def fault(self, boxes: Iterable[Box]) -> str | None:
        """What makes one image's boxes unusable."""
        for box in boxes:
            if not (-FARTHEST < box.x1 <= box.x2 < FARTHEST and -FARTHEST < box.y1 <= box.y2 < FARTHEST):
                return f"{_described(box)} has a negative or absurd size"
            if box.is_turned and self.rotated == "refuse":
                return (
                    "it has rotated boxes, and only upright ones can be scored; "
                    "add ,rotated=enclose to the path to use the upright box around each"
                )
        return None

    def notes(self, images: Sequence[Sized], source: object) -> list[str]:
        """Notes on the boxes of many images. It raises if they are plainly in another form."""
        boxes, limits = _table(images)
        check_in_pixels(boxes, source)
        misfits = _misfits(boxes, limits)
        share = f"{misfits.any(1).sum()} of {len(boxes)} boxes"
        if self.stated is None and _are_many(misfits):
            for form in _fitting_forms(_written(boxes, self.form), limits):
                # A shift by half their size also takes in true boxes that leave the picture on one side.
                if misfits.any(0).all() or {form, self.form} != {"xywh", "cxcywh"}:
                    raise UsageError(
                        f"{source}: {share} do not fit their images as {_MEANINGS[self.form]}, and would as "
                        f"{_MEANINGS[form]}; add ,boxes={form} to the path, or ,boxes={self.form} if they are meant so"
                    )
        is_noted = int(misfits.any(1).sum()) > _NOTED_SHARE * len(boxes)
        return [f"{share} that were checked reach beyond their image, and are scored as they are written"] * is_noted


def only_form(images: Sequence[Sized]) -> Form | None:
    """For numbers of unknown form: the one in which they fit their images, if they plainly do in no other."""
    values, limits = _table(images)
    possible = [form for form in get_args(Form) if not _are_many(_misfits(_read(values, form), limits))]
    return possible[0] if len(possible) == 1 and possible[0] in _fitting_forms(values, limits) else None


def all_fit(boxes: Iterable[Box], size: Sequence[int]) -> bool:
    """Whether none overhangs to the right or below, by more than rounding explains."""
    bottom, right = (side + max(_SLACK, _SLACK_SHARE * side) for side in size)
    return all(box.x2 <= right and box.y2 <= bottom for box in boxes)


def are_shares(boxes: np.ndarray) -> bool:
    return bool(len(boxes) and boxes.max() <= 1 and (boxes % 1).any())


def check_in_pixels(boxes: np.ndarray, source: object) -> None:
    """Shares of the image would score zero with no sign of the cause."""
    if are_shares(boxes):
        raise UsageError(
            f"{source}: every box lies within the first pixel; give them in pixels, not shares of the image"
        )


def check_inside(boxes: Iterable[Sequence[float]], size: Sequence[int], source: object) -> None:
    """A box may overhang the image, but one that misses it was made for another picture."""
    for box in boxes:
        if box[0] > size[1] or box[1] > size[0] or box[2] < 0 or box[3] < 0:
            raise UsageError(f"{source}: {_described(box)} lies outside the image of {size[1]}x{size[0]}")


def _described(box: Sequence[Any]) -> str:
    return f"the box from ({box[0]:g}, {box[1]:g}) to ({box[2]:g}, {box[3]:g})"


def _is_oblique(degrees: float) -> bool:
    return bool(_SLIGHT_TURN < degrees % 90 < 90 - _SLIGHT_TURN)


def _table(images: Sequence[Sized]) -> tuple[np.ndarray, np.ndarray]:
    """All boxes, and for each the width and height of its image."""
    rows = [[*box, size[1], size[0]] for boxes, size in images for box in boxes.tolist()]
    table = np.array(rows, float).reshape(-1, 6)
    return table[:, :4], table[:, 4:]


def _read(values: np.ndarray, form: str) -> np.ndarray:
    return np.stack(corners(values.T, form), 1)


def _written(boxes: np.ndarray, form: str) -> np.ndarray:
    """The inverse of `_read`, which is linear."""
    return boxes @ np.linalg.inv(_read(np.eye(4), form))


def _misfits(boxes: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """(K, 2): whether each box is reversed or overhangs, across and down."""
    slack = np.maximum(_SLACK, _SLACK_SHARE * limits)
    return (boxes[:, 2:] < boxes[:, :2]) | (boxes[:, :2] < -slack) | (boxes[:, 2:] > limits + slack)


def _are_many(misfits: np.ndarray) -> bool:
    return bool(misfits.any(1).sum() >= max(_FEWEST_MISFITS, _SUSPECT_SHARE * len(misfits)))


def _fitting_forms(values: np.ndarray, limits: np.ndarray) -> Iterator[Form]:
    for form in get_args(Form):
        if _misfits(_read(values, form), limits).any(1).sum() <= _STRAY_SHARE * len(values):
            yield form
