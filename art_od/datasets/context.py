"""Which classes appear together, how far apart and how large: statistics of training annotations."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from art_od.core.classes import match_classes
from art_od.core.errors import UsageError
from art_od.datasets.base import Dataset
from art_od.datasets.spellings import merged


@dataclass(frozen=True)
class ContextStatistics:
    """For C classes. Lengths are shares of the image's diagonal, and NaN where nothing was seen."""

    together: Tensor
    """(C, C): row `a` is the distribution of the other objects in images that show an `a`."""
    distance: Tensor
    """(C, C): the mean distance between the centres of such a pair."""
    pair_size: Tensor
    """(C, C, 2): the mean width and height of the second of such a pair."""

    @classmethod
    def of(cls, dataset: Dataset, class_names: Sequence[str]) -> "ContextStatistics":
        """Count in `dataset`, labelled by `class_names`. No image is decoded."""
        dataset = merged(dataset, class_names)
        table, classes = match_classes(dataset.class_names, class_names), len(class_names)
        pairs = torch.zeros(classes, classes, 4, dtype=torch.float64)
        for record in dataset.records:
            if record.truth is None:
                raise UsageError(f"{dataset.name}: context statistics need annotations, and this data has none")
            objects = record.truth.without_crowds().relabelled(table)
            boxes = objects.boxes.double() / torch.tensor(record.size or dataset.inspect(record)[0]).double().norm()
            centres, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
            counted = torch.cat([torch.ones_like(sides[:, :1]), sides], 1)
            first, second = (~torch.eye(len(objects), dtype=torch.bool)).nonzero(as_tuple=True)
            apart = (centres[first] - centres[second]).norm(dim=1, keepdim=True)
            labels = (objects.labels[first], objects.labels[second])
            pairs.index_put_(labels, torch.cat([counted[second], apart], 1), accumulate=True)
        counts = pairs[..., 0]
        if not counts.any():
            raise UsageError(f"{dataset.name}: no image shows two objects of the detector's classes")
        return cls(
            together=(counts / counts.sum(1, keepdim=True).clamp(min=1)).float(),
            distance=(pairs[..., 3] / counts).float(),
            pair_size=(pairs[..., 1:3] / counts[..., None]).float(),
        )
