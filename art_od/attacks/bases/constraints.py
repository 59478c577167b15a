"""Sets of allowed images. Each says where to start, which way a gradient points within it, and how to get back in."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from art_od.attacks.bases.batch import Batch
from art_od.core.largest import places_of_largest
from art_od.estimators.transforms.base import Rounding

_HALVINGS = 17  # Of the range of multiples, which ends within 0.02 % of the largest.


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

    @property
    def reach(self) -> float:
        """How far a step of `direction` can go."""
        return self.bound

    def on_whole_levels(self, images: Tensor) -> Tensor:
        """`images` as they would be saved in 8 bits. A bound that rounding would swallow leaves them as they are."""
        clean = self.batch.images
        if self.bound < 0.5 / 255:
            return images
        return self.project(clean.add(images.sub(clean).mul_(255).round_(), alpha=1 / 255))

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
class Rms(_Shrinking):
    """The root mean square of each image's change is also at most `rms`."""

    rms: float

    @property
    def reach(self) -> float:
        return self.rms

    def random_start(self) -> Tensor:
        return self.project(self.batch.images + self.batch.uniform(-2 * self.rms, 2 * self.rms))

    def direction(self, gradient: Tensor) -> Tensor:
        gradient = self._masked(gradient)
        return gradient / self._sizes(gradient)

    def on_whole_levels(self, images: Tensor) -> Tensor:
        """The largest multiple of the change that keeps the bound once it is rounded.

        Below one level that is a sparse choice of the values that moved most. Plain rounding would lose all of a faint
        change, and break the bound with another. An image that needs no such choice stays as it is.
        """
        clean = self.batch.images
        room = self._room
        change = (self.project(images.detach()) - clean).mul_(self._ties)
        change /= self._sizes(change)
        budget = self.batch._value_counts * ((255 * self.rms) ** 2 * (1 - 1e-5))  # Float32 sums may fall short.

        def levels(exponent: Tensor, values: Tensor, limits: Sequence[Tensor]) -> Tensor:
            return (values * exponent.exp2()).round_().clamp_(*limits)

        largest, *own_room = self._largest(change, *room)
        fitting = torch.full_like(budget, -12)
        for halving in range(_HALVINGS):
            larger = fitting + 12 / 2**halving
            squares = levels(larger, largest, own_room).square_().sum((1, 2, 3), keepdim=True)
            fitting = larger.where(squares <= budget, fitting)
        given = self._masked(images.detach() - clean) * 255
        whole, axes = given.round().clamp_(*room), (1, 2, 3)
        is_whole = (given - whole).abs_().amax(axes, keepdim=True) < 1e-3
        stays = is_whole & (whole.square().sum(axes, keepdim=True) <= budget)
        return clean.add(whole.where(stays, levels(fitting, change, room)), alpha=1 / 255).clamp_(0, 1)

    @cached_property
    def _room(self) -> tuple[Tensor, Tensor]:
        """The whole levels by which each value may fall, as a negative number, and rise."""
        clean = self.batch.images
        lowest, highest = self._limits
        return ((lowest - clean) * 255 - 1e-3).ceil_(), ((highest - clean) * 255 + 1e-3).floor_()

    @cached_property
    def _can_move(self) -> tuple[Tensor, Tensor]:
        """1 where a value may rise, and -1 where it may fall."""
        down, up = self._room
        return up.sign(), down.sign()

    @cached_property
    def _ties(self) -> Tensor:
        return _tie_breaker(self.batch.images)

    def _largest(self, change: Tensor, down: Tensor, up: Tensor) -> list[Tensor]:
        """The three at those values that a faint bound could pay for, since each that moves costs a whole level."""
        count = int(change[0].numel() * (255 * self.rms) ** 2) + 2
        if count > change[0].numel() / 8:
            return [change, down, up]
        may_rise, may_fall = self._can_move
        places = places_of_largest(torch.maximum(change * may_rise, change * may_fall).flatten(1), count)
        return [each.flatten(1).gather(1, places)[:, None, None] for each in (change, down, up)]

    def _sizes(self, values: Tensor) -> Tensor:
        return _lengths(values) * self.batch._value_counts.rsqrt()

    def _shrunk(self, change: Tensor) -> Tensor:
        return change * (self.rms / self._sizes(change)).clamp(max=1)


@dataclass(frozen=True)
class RoundedRms(Rms):
    """`Rms` in front of a defence that rounds. A change says where the defence's result should go, not the image."""

    rounding: Rounding

    def on_whole_levels(self, images: Tensor) -> Tensor:
        clean = self.batch.images
        wanted = self._masked(images.detach() - clean)
        levels = clean * 255
        for place, (height, width) in enumerate(self.batch._own_sizes):
            own = levels[place, :, :height, :width]
            budget = own.numel() * (255 * self.rms) ** 2 * (1 - 1e-4)
            own += self.rounding.cheapest(own, wanted[place, :, :height, :width], budget)
        return (levels / 255).clamp_(0, 1)


def _tie_breaker(images: Tensor) -> Tensor:
    """(3, H, W), a little above 1. Values of equal size would otherwise all round up together, or none."""
    rows, columns = (torch.arange(side, device=images.device) for side in images.shape[2:])
    channels = torch.arange(3, device=images.device)[:, None, None]
    return 1 + 0.05 * ((rows[:, None] * 0.754878).frac() + (columns * 0.569840).frac() + channels * 0.381966).frac()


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
