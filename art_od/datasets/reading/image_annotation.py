"""What a reader finds written about one image."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from art_od.core.batching import Size
from art_od.core.errors import abridged
from art_od.datasets.base import Moment
from art_od.datasets.boxes import Box
from art_od.datasets.images import Source
from art_od.datasets.tags import Tags


@dataclass(kw_only=True, slots=True)
class ImageAnnotation:
    """All that is written about one image. Most fields are `Record`'s."""

    id: int | str
    path: Path
    where: object = ""
    """The place of its annotations, for messages."""
    boxes: list[Box] = field(default_factory=list)
    size: Size | None = None
    fault: str | None = None
    source: Source | None = None
    moment: Moment | None = None
    tags: Tags = field(default_factory=dict)


def once_each(annotations: Sequence[ImageAnnotation], *, are_opinions: bool) -> tuple[list[ImageAnnotation], list[str]]:
    """One for each image file, and a note on those that are listed again.

    If repeats `are_opinions`, each is a whole annotation by another person. Otherwise those that differ may as well be
    parts of one, and so make their image faulty.
    """
    kept: dict[object, ImageAnnotation] = {}
    repeated = {}
    for each in annotations:
        key = id(each) if each.fault else each.path
        first = kept.setdefault(key, each)
        if first is each:
            continue
        repeated[key] = each.path.name
        if not first.boxes:
            kept[key] = each
        elif each.boxes and not are_opinions and set(each.boxes) != set(first.boxes):
            first.fault = f"{first.where}: {each.path.name} is listed again as {each.id}, with other boxes; keep one"
    names = abridged([name for key, name in repeated.items() if not kept[key].fault], 3)
    note = f"images that are annotated more than once are scored once, with their first boxes: {names}"
    return list(kept.values()), [note] * bool(names)
