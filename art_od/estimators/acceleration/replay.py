"""CUDA graphs. On a GPU a small network's time goes into launching kernels, which a graph saves."""

import gc
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.overrides import _get_current_function_mode_stack as function_modes
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from art_od.core.errors import one_line
from art_od.estimators.acceleration.shortcuts import shortcuts_allowed

Network = Callable[[Tensor], Any]

_CALLS_BEFORE_RECORDING = 10  # Recording and checking run about as many passes, so a short run at most doubles.
_LARGEST_INPUT = 2**22  # Values. Larger maps keep the GPU busy while the next kernels are launched.
_MOST_BYTES = 2**32  # For all that one network's recordings keep: inputs, outputs, gradients and activations.


class Replayed:
    """A `forward` of one tensor, whose two passes are replayed once the same kind of call has come often enough.

    A recording works in buffers of its own, and all share their scratch memory. So results are copied out, and a
    backward pass repeats its forward pass if any other has run since.
    """

    def __init__(self, forward: Network, device: torch.device, layers: Sequence[nn.Module] = ()) -> None:
        self.forward, self.device, self.layers = forward, device, layers
        self.recordings: dict[Any, Network] = {}
        self.latest: object = None
        """The call whose activations are in the scratch memory."""
        self._calls: Counter[Any] = Counter()
        self._room = _MOST_BYTES
        self._pool: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.forward, self.device, self.layers)  # Graphs cannot be copied.

    def __call__(self, images: Tensor) -> Any:
        is_step = shortcuts_allowed.get() and images.requires_grad and torch.is_grad_enabled()
        fits = images.device == self.device and images.numel() <= _LARGEST_INPUT
        is_watched = any(layer._forward_hooks for layer in self.layers)  # A replay runs no hooks.
        if not (is_step and fits) or is_watched or torch.is_autocast_enabled(self.device.type):
            return self.forward(images)
        # A mode, such as the soft backward pass, changes which kernels run and with what constants.
        modes = tuple((type(mode), repr(vars(mode))) for mode in function_modes())
        kind = images.shape, images.stride(), images.dtype, modes
        self._calls[kind] += 1
        if self._calls[kind] == _CALLS_BEFORE_RECORDING + 1 and self._room > 0:
            self._try_recording(kind, images)
        if kind not in self.recordings:
            return self.forward(images)
        call = _Call(self, self.recordings[kind])
        results = _Replay.apply(images, call)
        return tree_unflatten(results, call.layout)

    def record(self, sample: Tensor) -> Network:
        with torch.cuda.device(self.device):
            # A network that waits for the GPU cannot be recorded, and a failed capture is hard to recover from.
            before = torch.cuda.get_sync_debug_mode()
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Synchronization debug mode")
                torch.cuda.set_sync_debug_mode("error")
            try:
                _results_and_gradient(self.forward, sample)
            finally:
                torch.cuda.set_sync_debug_mode(before)
            self._pool = self._pool or torch.cuda.graph_pool_handle()
            torch.cuda.empty_cache()
            reserved = torch.cuda.memory_reserved()
            recording = torch.cuda.make_graphed_callables(self.forward, (sample,), pool=self._pool)
            torch.cuda.empty_cache()
            self._room -= max(0, torch.cuda.memory_reserved() - reserved)
            return recording

    def _try_recording(self, kind: Any, images: Tensor) -> None:
        self.latest = None
        try:
            # Checked on another input than it was made with, so that a value fixed by mistake shows.
            with _without_collection():
                recording = self.record(images.detach().clone().mul_(0.5).requires_grad_())
            exact = _results_and_gradient(self.forward, images)
            for ours, theirs in zip(_results_and_gradient(recording, images), exact, strict=True):
                if not (ours - theirs).norm() <= 0.02 * theirs.norm():
                    raise RuntimeError("a replay gave other values than the network")
        except RuntimeError as error:
            self._room = 0
            warnings.warn(f"no further CUDA graphs are recorded for this model: {one_line(error)}", stacklevel=2)
        else:
            self.recordings[kind] = recording
            self._room -= 2 * sum(each.nbytes for each in exact)


@contextmanager
def _without_collection() -> Iterator[None]:
    """Freeing an old graph during a capture would invalidate that."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class _Call:
    """One use of a recording."""

    def __init__(self, owner: Replayed, recording: Network) -> None:
        self.owner, self.recording = owner, recording

    def forward(self, images: Tensor) -> list[Tensor]:
        with torch.enable_grad():
            self.images = images.detach().requires_grad_()
            self.results, self.layout = tree_flatten(self.recording(self.images))
        self.owner.latest = self
        return self.results

    def backward(self, images: Tensor, gradients: Sequence[Tensor]) -> Tensor:
        if self.owner.latest is not self:
            self.forward(images)
        self.owner.latest = None
        return torch.autograd.grad(self.results, self.images, gradients)[0].clone()


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, call: _Call) -> tuple[Tensor, ...]:
        ctx.call = call
        ctx.save_for_backward(images)
        return tuple(each.clone() for each in call.forward(images))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return ctx.call.backward(ctx.saved_tensors[0], gradients), None


def _results_and_gradient(network: Network, images: Tensor) -> list[Tensor]:
    images = images.detach().requires_grad_()
    results = tree_leaves(network(images))
    copies = [each.detach().clone() for each in results]
    return [*copies, torch.autograd.grad(results, images, copies)[0]]
