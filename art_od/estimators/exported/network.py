"""What every kind of exported network offers to a layout."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from torch import Tensor, nn


class Trace(NamedTuple):
    """A differentiable run on one image."""

    outputs: list[Tensor]
    before_nms: list[Tensor]
    """The boxes and scores that the network's own last NMS took, if it has one."""
    stages: list[Tensor]
    """The backbone's maps, each (channels, height, width), if they are known."""


class Network(nn.Module):
    """`forward` and `shipped` take one prepared image, as (1, 3, H, W), since most exports fix their batch."""

    fixed_size: tuple[int | None, int | None] = (None, None)
    """The height and width that the file demands, if any."""
    metadata: Mapping[str, Any] = MappingProxyType({})
    black_level: int | None = None
    """If its input is whole numbers, and so cannot have been normalised: the one that stands for black."""
    precision = "float32"
    """The coarsest type that it computes in."""
    is_one_file = True
    has_nms = False
    has_stages = False
    has_norms = True
    """Whether it may have batch norms."""
    no_gradient: str | None = None
    """Why it cannot be traced."""
    is_traced_apart = False
    """Whether `shipped` runs other code than `forward`."""
    suffixes: tuple[str, ...] = ()
    """Of the files that `write` writes."""

    def forward(self, pixels: Tensor) -> Trace:
        raise NotImplementedError

    def shipped(self, pixels: Tensor) -> list[Tensor]:
        """The outputs as a deployment gets them."""
        return self(pixels).outputs

    def traces(self, pixels: Tensor, *, only_before_nms: bool = False) -> list[Trace]:
        """One for each image of a batch. With `only_before_nms`, they may lack their outputs."""
        return [self(each) for each in pixels.split(1)]

    def shipped_to_host(self, pixels: Tensor) -> list[list[Tensor]]:
        """`shipped` for each image of a batch. Only a network that `is_traced_apart` has it."""
        raise NotImplementedError

    def identity(self) -> Any:
        """What changes the outputs besides the weights."""

    def changing_weights(self) -> AbstractContextManager[None]:
        return nullcontext()

    def write(self, path: Path) -> None:
        raise NotImplementedError
