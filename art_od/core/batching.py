"""Which images go through a network together, and how many."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from art_od.core.devices import is_out_of_memory, sent

T = TypeVar("T")
Size = tuple[int, int]

LARGE = 2**22
"""The pixels above which an image is a large photograph, of which few copies can be afforded."""
_LARGEST_BATCH = 64
FIRST_BATCH = 8
_LARGEST_CANVAS = 3  # Times the smallest image on it. The rest is memory and work that is wasted.


def largest_batch(asked: int | None, device: torch.device | str) -> int:
    """The CPU gains little from batches, and without them every figure repeats to the last bit."""
    return asked or (1 if str(device) == "cpu" else _LARGEST_BATCH)


def count_together(sizes: Sequence[Size], *, mixed: bool) -> int:
    """How many of the first images can share a batch: those of one size, or with `mixed` those that suit one canvas."""
    (height, width), smallest = sizes[0], sizes[0][0] * sizes[0][1]
    for count, size in enumerate(sizes):
        height, width, smallest = max(height, size[0]), max(width, size[1]), min(smallest, size[0] * size[1])
        if height * width > _LARGEST_CANVAS * smallest if mixed else size != sizes[0]:
            return count
    return len(sizes)


def on_canvas(images: Sequence[Tensor], fill: float = 0) -> tuple[Tensor, list[Size] | None]:
    """Images (3, H, W) in the top left corners of one batch, and their sizes if those differ."""
    sizes = [(image.shape[1], image.shape[2]) for image in images]
    if len(set(sizes)) == 1:
        return (images[0][None] if len(images) == 1 else torch.stack(list(images))).contiguous(), None
    height, width = map(max, zip(*sizes, strict=True))
    grown = [pad(image, (0, width - image.shape[2], 0, height - image.shape[1]), value=fill) for image in images]
    return torch.stack(grown).contiguous(), sizes


def in_unit_range(levels: Tensor) -> Tensor:
    """`levels / 255`, which would make two copies in floats."""
    return levels.to(torch.float32, copy=True).div_(255)


def off_canvas(images: Tensor, sizes: Sequence[Size] | None) -> list[Tensor]:
    """The inverse of `on_canvas`, as views."""
    if sizes is None:
        return list(images.unbind())
    return [image[:, :height, :width] for image, (height, width) in zip(images.unbind(), sizes, strict=True)]


def stacked(rows: Sequence[Tensor], fill: float = 0) -> Tensor:
    """One tensor for each image as one for the batch. Those with fewer rows than the longest are filled up."""
    if len(rows) == 1:
        return rows[0][None]
    if len({len(each) for each in rows}) == 1:
        return torch.stack(list(rows))
    if rows[0].is_cpu:
        return pad_sequence(list(rows), batch_first=True, padding_value=fill)
    # That would launch kernels for each image.
    places = pad_sequence(list(torch.arange(sum(map(len, rows))).split([*map(len, rows)])), True, -1)
    return torch.cat([*rows, rows[0].new_full((1, *rows[0].shape[1:]), fill)])[sent(places, rows[0].device)]


class AdaptiveBatchSize:
    """How many images fit the device. It doubles while memory lasts, and is halved for good when it runs out."""

    def __init__(self, most: int, *, grows: bool = False) -> None:
        self._most, self.size = most, min(most, FIRST_BATCH) if grows else most

    def in_parts(self, sizes: Sequence[Size], work: Callable[[slice], list[T]], *, mixed: bool = True) -> list[T]:
        """`work`'s result for each of the images with these `sizes`."""
        results: list[T] = []
        while (start := len(results)) < len(sizes):
            count = count_together(sizes[start : start + self.size], mixed=mixed)
            try:
                results += work(slice(start, start + count))
            except RuntimeError as error:
                if count == 1 or not is_out_of_memory(error):
                    raise
                self._most = self.size = count // 2
            else:
                self.size = min(self._most, max(self.size, 2 * count))
        return results
