"""Which way up the boxes of a photograph were drawn, where EXIF turns it and its record gives the stored size.

Most such records come from tools that ignore EXIF. Others only took the size from the file, and showed it upright.
"""

from collections.abc import Sequence

from art_od.core.errors import UsageError, abridged
from art_od.datasets.base import spread
from art_od.datasets.boxes import all_fit
from art_od.datasets.images import Picture
from art_od.datasets.reading.image_annotation import ImageAnnotation


def is_sideways(annotation: ImageAnnotation) -> bool:
    """Whether the upright image has its recorded width and height swapped."""
    if annotation.size is None or annotation.size[0] == annotation.size[1] or annotation.moment:
        return False
    source = annotation.source or Picture(annotation.path)
    try:
        return source.size() == annotation.size[::-1] and source.size(annotation.size) == annotation.size
    except UsageError:  # It is raised again when the image is used.
        return False


def set_upright(annotation: ImageAnnotation) -> None:
    assert annotation.size is not None
    annotation.size = (annotation.size[1], annotation.size[0])


def settle_orientation(annotations: Sequence[ImageAnnotation]) -> list[str]:
    """Sets such images upright if their boxes show that they were drawn so, and returns the note.

    One tool wrote them all, so a box that fits only one way decides for all.
    """
    misfits = [each for each in annotations if not _fits(each)]
    if not any(map(is_sideways, (*spread(annotations), *misfits))):
        return []
    sideways = list(filter(is_sideways, annotations))
    only_upright = sum(_fits(each, upright=True) and not _fits(each) for each in sideways)
    only_stored = sum(_fits(each) and not _fits(each, upright=True) for each in sideways)
    names = abridged([each.path.name for each in sideways], 3)
    if only_upright <= only_stored:
        return [
            f"the EXIF orientation of these images is not applied, since their records give the stored size: {names}"
        ]
    for each in sideways:
        set_upright(each)
    return [f"the boxes of these images fit only once their EXIF orientation is applied, so it is: {names}"]


def _fits(annotation: ImageAnnotation, *, upright: bool = False) -> bool:
    size = annotation.size
    return size is None or all_fit(annotation.boxes, size[::-1] if upright else size)
