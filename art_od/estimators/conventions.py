"""Moving images between a caller's layout and range and the inner ones: NCHW tensors in [0, 1]."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from art_od.core.devices import sent
from art_od.core.errors import UsageError

Images = np.ndarray | Tensor | Sequence[np.ndarray | Tensor]
"""ART's `x`: one dense batch, or single images that may differ in size."""


@dataclass(frozen=True)
class Convention:
    channels_first: bool = True
    low: float = 0.0
    high: float = 1.0

    @property
    def span(self) -> float:
        return self.high - self.low

    def to_inner(self, images: Tensor) -> Tensor:
        images = images if self.channels_first else images.permute(0, 3, 1, 2)
        return images if (self.low, self.high) == (0, 1) else (images - self.low) / self.span

    def from_inner(self, images: Tensor) -> Tensor:
        images = images if (self.low, self.high) == (0, 1) else images * self.span + self.low
        return images if self.channels_first else images.permute(0, 2, 3, 1)

    def checked(self, x: Any, device: torch.device) -> Tensor:
        """A caller's dense batch as float32 on `device`, still in this convention and on its graph."""
        images = sent(as_tensor(x).float(), device)
        if images.ndim != 4 or images.shape[1 if self.channels_first else 3] != 3:
            layout = "(N, 3, H, W)" if self.channels_first else "(N, H, W, 3)"
            raise UsageError(f"with channels_first={self.channels_first}, x is {layout}, not {tuple(images.shape)}")
        if images.numel():
            least, most = torch.stack(images.detach().aminmax()).tolist()
            # The slack lets unclipped noise through, and still catches 0-255 or normalised data.
            if not self.low - self.span / 2 <= least <= most <= self.high + self.span / 2:
                raise UsageError(f"x spans {least:g} to {most:g}, but clip_values is ({self.low:g}, {self.high:g})")
        return images


def as_tensor(x: Any) -> Tensor:
    return x if isinstance(x, Tensor) else torch.from_numpy(np.array(x, np.float32))


def is_ragged(x: Any) -> bool:
    """Whether `x` is a collection of single images, which may differ in size, rather than one dense batch."""
    return isinstance(x, list | tuple) or (isinstance(x, np.ndarray) and x.dtype == object)


def spans(x: Any, batch_size: int) -> list[tuple[slice, Any]]:
    """Dense batches that cover `x` in order, each with its place in `x`."""
    if is_ragged(x):
        return [(slice(index, index + 1), image[None]) for index, image in enumerate(x)]
    if x.ndim != 4:
        raise UsageError(f"x must be a batch with 4 axes, not shaped {tuple(x.shape)}; for one image pass x[None]")
    places = [slice(start, start + batch_size) for start in range(0, len(x), batch_size)]
    return [(place, x[place]) for place in places]


def joined_like(x: Any, batches: list[Tensor]) -> Any:
    """The results for `spans(x)` in the kind of container that `x` is."""
    if is_ragged(x):
        images = [joined_like(image, [batch])[0] for image, batch in zip(x, batches, strict=True)]
        if not isinstance(x, np.ndarray):
            return images
        ragged = np.empty(len(images), object)
        for index, image in enumerate(images):
            ragged[index] = image
        return ragged
    joined = torch.cat(batches).detach().contiguous() if batches else torch.empty(x.shape)
    return joined.to(x.device) if isinstance(x, Tensor) else joined.cpu().numpy()
