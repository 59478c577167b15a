"""Adam, in coordinates that make one learning rate suit every layer of every network.

An exported file has its norms folded into its weights, so the scales of its layers, and of the channels within one,
differ by orders of magnitude. Here each convolution steps as if its inputs were whitened and its outputs had a
deviation of 1. Whitening also lets it move fastest along what photographs hardly vary in, which is where attacks hide.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import unfold
from torch.utils._python_dispatch import TorchDispatchMode

_CONVOLUTIONS = (torch.ops.aten.convolution.default, torch.ops.aten._convolution.default)
_PATCHES = 1500  # Of each image, for each convolution.
_MOST_WHITENED = 1200  # Inputs of one filter. Beyond that only their scales are evened out.
_DAMPING = 1e-3
_LEAST_VARIANCE = 0.02  # Of the layer's mean, so that a channel that happens to be silent takes no huge steps.
_OF_OWN_SIZE = 0.1


@dataclass(frozen=True, eq=False)
class Basis:
    """A step changes the weights by `(scale * step) @ whitening`."""

    scale: Tensor | float = 1
    whitening: Tensor | None = None
    """(groups, inputs, inputs), for a convolution's filters as (groups, outputs, inputs)."""

    def inward(self, gradient: Tensor) -> Tensor:
        if self.whitening is not None:
            gradient = (self._filters(gradient) @ self.whitening.mT).reshape(gradient.shape)
        return gradient * self.scale

    def outward(self, step: Tensor) -> Tensor:
        step = step * self.scale
        return step if self.whitening is None else (self._filters(step) @ self.whitening).reshape(step.shape)

    def _filters(self, values: Tensor) -> Tensor:
        assert self.whitening is not None
        return values.reshape(len(self.whitening), -1, self.whitening.shape[1])


class Stepper:
    def __init__(self, weights: Sequence[Tensor], bases: Sequence[Basis] | None = None) -> None:
        """Without `bases` this is plain Adam."""
        self._weights = weights
        self._bases = bases or [Basis()] * len(weights)
        self._steps = [torch.zeros_like(each, memory_format=torch.contiguous_format) for each in weights]
        self._adam = torch.optim.Adam(self._steps, betas=(0.9, 0.99 if bases else 0.999))

    @torch.no_grad()
    def step(self, rate: float) -> bool:
        """Use up the weights' gradients. It does nothing, and says so, if one is not finite."""
        for weight, basis, step in zip(self._weights, self._bases, self._steps, strict=True):
            step.grad = None if weight.grad is None else basis.inward(weight.grad).contiguous()
            weight.grad = None
        if not torch.nn.utils.clip_grad_norm_(self._steps, 1).isfinite():
            return False
        self._adam.param_groups[0]["lr"] = rate
        self._adam.step()
        for weight, basis, step in zip(self._weights, self._bases, self._steps, strict=True):
            weight += basis.outward(step)
            step.zero_()
        return True

    def forget(self) -> None:
        self._adam.state.clear()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{place}/{name}": value
            for place, step in enumerate(self._steps)
            for name, value in self._adam.state.get(step, {}).items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        for key, value in state.items():
            place, _, name = key.partition("/")
            step = self._steps[int(place)]
            self._adam.state[step][name] = value if name == "step" else torch.empty_like(step).copy_(value)


@torch.no_grad()
def measured_bases(weights: Sequence[Tensor], run: Callable[[], object]) -> list[Basis]:
    """One for each of `weights`, from what the convolutions read while `run` passes some photographs through them."""
    with _Watcher(weights) as watcher:
        run()
    bases: dict[Tensor, Basis] = {}
    for weight, seen in watcher.seen.items():
        bases[weight], deviations = _of_convolution(weight, seen)
        if seen.bias is not None:
            bases[seen.bias] = Basis(deviations)
    return [bases.get(each) or Basis(_OF_OWN_SIZE * each.square().mean().sqrt()) for each in weights]


@dataclass
class _Seen:
    bias: Tensor | None
    patches: list[Tensor]
    """Each is (groups, inputs, count), on the host."""


class _Watcher(TorchDispatchMode):
    """It sees convolutions where hooks would not, as inside TorchScript."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        super().__init__()
        self._known = {id(each): each for each in weights}
        self._generator = torch.Generator().manual_seed(0)
        self.seen: dict[Tensor, _Seen] = {}

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _CONVOLUTIONS and id(args[1]) in self._known and args[1].ndim == 4 and not args[6]:
            maps, weight, bias, stride, padding, dilation, _, _, groups = args[:9]
            patches = unfold(maps.cpu(), weight.shape[2:], dilation, padding, stride).transpose(0, 1).flatten(1)
            chosen = torch.randperm(patches.shape[1], generator=self._generator)[:_PATCHES]
            own = self.seen.setdefault(weight, _Seen(self._known.get(id(bias)), []))
            own.patches.append(patches[:, chosen].unflatten(0, (groups, -1)))
        return function(*args, **(kwargs or {}))


def _of_convolution(weight: Tensor, seen: _Seen) -> tuple[Basis, Tensor]:
    """The basis of its filters, and the scale of each of its biases."""
    patches = torch.cat(seen.patches, 2).double()
    groups, inputs, count = patches.shape
    filters = weight.cpu().double().reshape(groups, -1, inputs)
    # An image tells a layer with few places little, so its steps are mostly noise, and are kept short.
    trust = (count / len(seen.patches) / _PATCHES) ** 0.5
    deviations = trust * (filters @ patches).std(2, correction=0).flatten()
    variances = patches.var(2, correction=0)
    spreads = (variances + _LEAST_VARIANCE * variances.mean() + 1e-20).sqrt()
    scale = deviations.view(-1, 1, 1, 1) / inputs**0.5
    if inputs > _MOST_WHITENED:
        sizes = (spreads**2 + patches.mean(2) ** 2).sqrt()[:, None].expand_as(filters).reshape(weight.shape)
        return Basis((scale / sizes).to(weight)), deviations.to(weight)
    # The moments are about zero, so that no step shifts an output through the mean of its inputs.
    patches /= spreads[..., None]
    strengths, directions = torch.linalg.eigh(patches @ patches.mT / count)
    damping = max(_DAMPING, inputs / count)  # Few patches make some directions look quieter than they are.
    whitening = (directions * (strengths.clamp(min=0) + damping).rsqrt()[:, None]) @ directions.mT / spreads[:, None]
    return Basis(scale.to(weight), whitening.to(weight)), deviations.to(weight)
