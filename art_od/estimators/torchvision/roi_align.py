"""RoIAlign for the accelerated path on the CPU, where torchvision's kernel walks the maps one channel at a time."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag
from torchvision.ops import MultiScaleRoIAlign


class RoIAlignByRows(MultiScaleRoIAlign):
    """The same pooling, with each bin as a weighted sum of whole pixels of channels-last maps."""

    @staticmethod
    def suits(pooler: Any) -> bool:
        return type(pooler) is MultiScaleRoIAlign and pooler.sampling_ratio > 0

    def forward(self, x: Mapping[str, Tensor], boxes: list[Tensor], image_shapes: list[tuple[int, int]]) -> Tensor:
        # Pooling no boxes makes the parent work out each level's scale.
        super().forward({name: level[:, :1].detach() for name, level in x.items()}, [boxes[0][:0]], image_shapes)
        maps = [level for name, level in x.items() if name in self.featmap_names]
        owners = torch.repeat_interleave(torch.tensor([len(each) for each in boxes]))
        all_boxes, levels = torch.cat(boxes), self.map_levels(boxes)
        pooled = [
            self._pool(level, all_boxes[levels == index] * scale, owners[levels == index])
            for index, (level, scale) in enumerate(zip(maps, self.scales, strict=True))
        ]
        return torch.cat(pooled).index_select(0, levels.argsort(stable=True).argsort()).permute(0, 3, 1, 2)

    def _pool(self, maps: Tensor, boxes: Tensor, owners: Tensor) -> Tensor:
        """(R, bins down, bins across, channels), for boxes in the pixels of `maps`."""
        _, channels, height, width = maps.shape
        rows, row_weights = self._taps(boxes[:, 1], boxes[:, 3], self.output_size[0], height)
        columns, column_weights = self._taps(boxes[:, 0], boxes[:, 2], self.output_size[1], width)
        rows = rows + height * owners[:, None, None]
        pixels = width * rows[:, :, None, :, None] + columns[:, None, :, None, :]
        weights = row_weights[:, :, None, :, None] * column_weights[:, None, :, None, :]
        sums = embedding_bag(
            pixels.flatten(3).flatten(0, 2),
            maps.permute(0, 2, 3, 1).reshape(-1, channels),
            per_sample_weights=weights.flatten(3).flatten(0, 2),
            mode="sum",
        )
        return sums.view(len(boxes), *self.output_size, channels)

    def _taps(self, start: Tensor, end: Tensor, bins: int, length: int) -> tuple[Tensor, Tensor]:
        """Along one axis, the pixels that each bin reads and their weights; both (R, bins, 2 * sampling_ratio)."""
        samples = bins * self.sampling_ratio
        places = start[:, None] + (end - start).clamp(min=1)[:, None] * (torch.arange(samples) + 0.5) / samples
        share = ((places >= -1) & (places <= length)) / self.sampling_ratio
        places = places.clamp(0, length - 1)
        low, fraction = places.long(), places.frac()
        pixels = torch.stack([low, (low + 1).clamp(max=length - 1)], -1)
        weights = torch.stack([share * (1 - fraction), share * fraction], -1)
        shape = (len(start), bins, 2 * self.sampling_ratio)
        return pixels.view(shape), weights.view(shape)
