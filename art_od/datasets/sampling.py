"""Drawing training images, and their objects in a detector's labels."""

from collections.abc import Iterator, Sequence

from torch import Tensor

from art_od.core.classes import match_classes
from art_od.core.detections import Detections
from art_od.core.draws import Draws
from art_od.datasets.base import Dataset
from art_od.datasets.spellings import as_spelled


def shuffled(dataset: Dataset, draws: Draws) -> Iterator[int]:
    """Indices without end, each once in every epoch."""
    while True:
        yield from draws.order(len(dataset))


def example(dataset: Dataset, index: int, class_names: Sequence[str]) -> tuple[Tensor, Detections | None]:
    """An image as (1, 3, H, W) in [0, 1], and its annotations without crowds, labelled by `class_names`."""
    image, (truth, names) = dataset[index].image, as_spelled(dataset, dataset.records[index])
    if truth is not None:
        truth = truth.without_crowds().relabelled(match_classes(names, class_names))
        truth = truth[(truth.boxes[:, 2:] > truth.boxes[:, :2]).all(1)]
    return image[None] / 255, truth
