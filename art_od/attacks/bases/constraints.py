"""Sets of allowed images. Each says where to start, which way a gradient points within it, and how to get back in."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from art_od.attacks.bases.attack import Batch


@dataclass(frozen=True)
class LInf:
    """No value moves further than `bound` from the clean batch, and none outside the batch's mask moves at all."""

    batch: Batch
    bound: float

    def random_start(self) -> Tensor:
        return self.project(self.batch.images + self.batch.uniform(-self.bound, self.bound))

    def direction(self, gradient: Tensor) -> Tensor:
        """The steepest step whose values are 1 in size, on average."""
        return gradient.sign()

    def project(self, images: Tensor) -> Tensor:
        return images.clamp(*self._limits)

    @cached_property
    def _limits(self) -> tuple[Tensor, Tensor]:
        clean = self.batch.images
        reach = self.bound if self.batch.mask is None else self.bound * self.batch.mask
        return (clean - reach).clamp_(0, 1), (clean + reach).clamp_(0, 1)

    def _masked(self, values: Tensor) -> Tensor:
        return values if self.batch.mask is None else values * self.batch.mask


class _Shrinking(LInf):
    """A further limit, which is met by making the change smaller."""

    def project(self, images: Tensor) -> Tensor:
        clean = self.batch.images
        return (clean + self._shrunk(super().project(images) - clean)).clamp(0, 1)

    def _shrunk(self, change: Tensor) -> Tensor:
        raise NotImplementedError


@dataclass(frozen=True)
class L2(_Shrinking):
    """Each image's change also has a length of at most `radius`."""

    radius: float

    def direction(self, gradient: Tensor) -> Tensor:
        gradient = self._masked(gradient)
        return gradient / _lengths(gradient) * gradient[0].numel() ** 0.5

    def _shrunk(self, change: Tensor) -> Tensor:
        return change * (self.radius / _lengths(change)).clamp(max=1)


@dataclass(frozen=True)
class L0(_Shrinking):
    """At most `pixels` pixels of each image change."""

    pixels: int

    def random_start(self) -> Tensor:
        # Noise would claim the few pixels before any gradient had chosen them.
        return self.batch.images

    def direction(self, gradient: Tensor) -> Tensor:
        return self._shrunk(self._masked(gradient)).sign()

    def _shrunk(self, change: Tensor) -> Tensor:
        sizes = change.abs().sum(1).flatten(1)
        largest = sizes.topk(min(self.pixels, sizes.shape[1])).indices
        return change * torch.zeros_like(sizes).scatter_(1, largest, 1).view_as(change[:, :1])


def _lengths(images: Tensor) -> Tensor:
    return torch.linalg.vector_norm(images, dim=(1, 2, 3), keepdim=True).clamp(min=1e-30)


def unit(gradient: Tensor, order: float, axes: tuple[int, ...] = (1, 2, 3)) -> Tensor:
    """`gradient` with a norm of 1 over `axes`: a step direction that keeps its shape, as its sign does not."""
    return gradient / torch.linalg.vector_norm(gradient, order, axes, keepdim=True).clamp(min=1e-30)


def psnr(images: Tensor, clean: Tensor, mask: Tensor | None = None) -> float:
    """In decibels, over the pixels of `mask`."""
    errors = (images - clean).square()
    return float(-10 * (errors if mask is None else errors[mask.expand_as(errors)]).mean().log10())
