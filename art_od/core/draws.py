"""Random numbers from one generator, so that no other work changes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, TypeVar

import torch
from pydantic import Field
from torch import Tensor

from art_od.core.devices import sent
from art_od.core.settings import checked

T = TypeVar("T")
_TorchSeed = Annotated[int, Field(ge=-(2**63), lt=2**64)]


@dataclass(frozen=True)
class Draws:
    generator: torch.Generator

    @classmethod
    def seeded(cls, seed: int) -> "Draws":
        return cls(torch.Generator().manual_seed(checked("seed", int(seed), _TorchSeed)))

    def within(self, reach: float) -> float:
        return self.uniform(-reach, reach)

    def order(self, count: int) -> list[int]:
        return torch.randperm(count, generator=self.generator).tolist()

    def uniform(self, low: float, high: float) -> float:
        return low + (high - low) * float(torch.rand((), generator=self.generator))

    def choice(self, options: Sequence[T], weights: Tensor | None = None) -> T:
        weights = torch.ones(len(options)) if weights is None else weights
        return options[int(weights.multinomial(1, generator=self.generator))]

    def noise(self, images: Tensor, deviation: float) -> Tensor:
        return sent(torch.empty(images.shape).normal_(std=deviation, generator=self.generator), images.device)
