"""Objects in one image: predictions, annotations and attack targets alike."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from art_od.core.batching import stacked
from art_od.core.devices import sent
from art_od.core.errors import UsageError

_DTYPES = {
    "boxes": torch.float32,
    "labels": torch.int64,
    "scores": torch.float32,
    "class_scores": torch.float32,
    "iscrowd": torch.bool,
    "area": torch.float32,
}


@dataclass(frozen=True, kw_only=True, eq=False)
class Detections:
    """K objects in one image. Index it like a tensor to select some of them.

    Args:
        boxes: (K, 4): x1, y1, x2, y2 in the pixels of the image as it was passed.
        labels: (K,): indices into the class names of the detector or data set that they came from.
        scores: (K,): confidences; ones for annotations.
        class_scores=None: (K, C): the score of every class, where the detector gave it.
        iscrowd=None: (K,): regions that scoring ignores. Annotations only.
        area=None: (K,): the area that decides the size group, where it is not the box's. Annotations only. An ignored
            region with a negative area is one object, which excuses only a detection that matches it.

    Example:
        found = Detections.from_dict(victim.predict(x)[0])
        confident = found.above(0.5)
    """

    boxes: Tensor
    labels: Tensor
    scores: Tensor
    class_scores: Tensor | None = None
    iscrowd: Tensor | None = None
    area: Tensor | None = None

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Detections:
        """Copy ART's or torchvision's dict of arrays, tensors or lists. `scores` may be missing."""
        if not isinstance(fields, Mapping) or not {"boxes", "labels"} <= fields.keys():
            raise UsageError("the objects of each image must be a dict with 'boxes' and 'labels'")
        given = {key: _copy(fields[key]).to(dtype) for key, dtype in _DTYPES.items() if fields.get(key) is not None}
        boxes, labels = given.pop("boxes"), given.pop("labels").reshape(-1)
        if boxes.numel() != 4 * len(labels) or (len(labels) and boxes.shape[-1] != 4):
            raise UsageError(f"{len(labels)} labels need boxes shaped ({len(labels)}, 4), not {tuple(boxes.shape)}")
        if not boxes.isfinite().all():
            raise UsageError("boxes contain NaN or infinity")
        scores = given.pop("scores", boxes.new_ones(len(labels))).reshape(-1)
        if len(scores) != len(labels):
            raise UsageError(f"{len(labels)} labels need as many scores, not {len(scores)}")
        return cls(boxes=boxes.reshape(-1, 4), labels=labels, scores=scores, **given)

    @classmethod
    def empty(cls) -> Detections:
        return cls.from_dict({"boxes": [], "labels": []})

    def to_dict(self) -> dict[str, np.ndarray]:
        """ART's form: a dict of new NumPy arrays."""
        return {key: value.detach().cpu().numpy().copy() for key, value in vars(self).items() if value is not None}

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Tensor | slice | list[int]) -> Detections:
        return self._map(lambda value: value[index])

    def to(self, device: torch.device | str) -> Detections:
        """The same objects on `device`, cut from any graph."""
        return self._map(lambda value: sent(value.detach(), device))

    def above(self, score: float) -> Detections:
        return self[self.scores > score]

    def best(self, count: int) -> Detections:
        """The `count` highest scores, in falling order."""
        return self[self.scores.argsort(descending=True, stable=True)[:count]]

    def without_crowds(self) -> Detections:
        return self if self.iscrowd is None else self[~self.iscrowd]

    def relabelled(self, table: Tensor) -> Detections:
        """Label `i` becomes `table[i]`; objects whose new label is negative are dropped."""
        labels = sent(table, self.labels.device)[self.labels]
        renamed = replace(self, labels=labels, class_scores=None)
        # Picking by a mask waits for a device.
        return renamed if not labels.is_cpu and table.is_cpu and (table >= 0).all() else renamed[labels >= 0]

    def _map(self, change: Callable[[Tensor], Tensor]) -> Detections:
        return Detections(**{key: change(value) for key, value in vars(self).items() if value is not None})


def joined(parts: Sequence[Detections]) -> Detections:
    """The boxes, labels and scores of all `parts`."""
    return Detections(
        **{key: torch.cat([getattr(each, key) for each in parts]) for key in ("boxes", "labels", "scores")}
    )


def moved(batch: Sequence[Detections], device: torch.device | str) -> list[Detections]:
    """`to` for the objects of several images, with one copy for each field."""
    fields: list[dict[str, Tensor]] = [{} for _ in batch]
    for name in _DTYPES:
        groups: dict[Any, dict[int, Tensor]] = defaultdict(dict)
        for index, each in enumerate(batch):
            if (value := getattr(each, name)) is not None:
                groups[value.device, value.dtype, value.shape[1:]][index] = value.detach()
        for (source, *_), values in groups.items():
            parts: Sequence[Tensor] = list(values.values())
            if source != torch.device(device):
                parts = sent(torch.cat(list(parts)), device).split([len(part) for part in parts])
            for index, part in zip(values, parts, strict=True):
                fields[index][name] = part
    return [Detections(**own) for own in fields]


def stacked_objects(batch: Sequence[Detections]) -> Detections:
    """With an axis of images in front. Rows that only fill up have the label -1, no area and a score of 0."""
    has_crowds = any(each.iscrowd is not None for each in batch)
    return Detections(
        boxes=stacked([each.boxes for each in batch]),
        labels=stacked([each.labels for each in batch], -1),
        scores=stacked([each.scores for each in batch]),
        iscrowd=stacked([each.labels < 0 if each.iscrowd is None else each.iscrowd for each in batch])
        if has_crowds
        else None,
    )


def _copy(value: Any) -> Tensor:
    return value.detach().clone() if isinstance(value, Tensor) else torch.from_numpy(np.array(value))
