"""Finding out the conditions in which a run's images were taken."""

import os
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

from art_od.core.identity import sha256_of
from art_od.datasets.base import Dataset
from art_od.datasets.images import to_picture
from art_od.datasets.tag_table import KnownImage, TagTable, read_tag_table
from art_od.datasets.tags import in_one_spelling
from art_od.results.conditions import Looks, StoredTags
from art_od.run.selection import Selection

_VIDEO = "video"
_SIDE = 320  # Pictures are looked at about as small as detectors see them.


class DataTags:
    """The tags of all images of a data set: its own, and those of the table in `file`, which take precedence."""

    def __init__(self, data: Dataset, file: str | os.PathLike[str] | None) -> None:
        clips = [record.moment.clip if record.moment else None for record in data.records]
        self._table = TagTable([{}] * len(data), [])
        self._sha256 = None
        if file is not None:
            images = [
                KnownImage(record.id, record.path, clip) for record, clip in zip(data.records, clips, strict=True)
            ]
            self._table = read_tag_table(Path(file), images)
            self._sha256 = sha256_of(Path(file))
        together = in_one_spelling(
            {_VIDEO: clip or "", **(record.tags or {}), **given}
            for record, clip, given in zip(data.records, clips, self._table.tags, strict=True)
        )
        self.by_id = {record.id: tags for record, tags in zip(data.records, together, strict=True) if tags}

    def of(self, selection: Selection) -> StoredTags:
        images = {each.key: self.by_id[each.record.id] for each in selection.images if each.record.id in self.by_id}
        return StoredTags(images, self._sha256, self._table.notes)


def look_at(image: Tensor) -> Looks:
    picture = to_picture(image).convert("L")
    picture.thumbnail((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    grey = np.asarray(picture, float)
    steps = np.abs(np.diff(grey, axis=0)).sum() + np.abs(np.diff(grey, axis=1)).sum()
    contrast = float(grey.std())
    return Looks(float(grey.mean()), contrast, float(100 * steps / (2 * grey.size) / max(contrast, 1)))
