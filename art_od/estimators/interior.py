"""Reaching inside a detector's network, for defences that change its features or its layers."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from art_od.estimators.capabilities import CAPABILITIES, Pass
from art_od.estimators.detector import Detector

_PROBES, _PROBE_SIDE = 3, 320


class Convolution(NamedTuple):
    name: str
    module: nn.Conv2d
    rows: int
    """Of its input, for an image of 320x320."""


def convolutions(detector: Detector) -> list[Convolution]:
    """The convolution modules that read whole images or their feature maps, in the order in which they first run.

    A network that is a graph, as an exported one is, has none.
    """
    found: dict[str, Convolution] = {}
    modules = {name: each for name, each in detector.model.named_modules() if isinstance(each, nn.Conv2d)}

    def noting(name: str) -> Callable[[Tensor], Tensor]:
        def note(maps: Tensor) -> Tensor:
            if len(maps) == _PROBES:  # A second stage's batch is one of regions.
                found.setdefault(name, Convolution(name, modules[name], maps.shape[2]))
            return maps

        return note

    if modules:
        probes = torch.full((_PROBES, 3, _PROBE_SIDE, _PROBE_SIDE), 0.5, device=detector.device)
        with torch.no_grad(), changing_inputs(detector.model, {name: noting(name) for name in modules}):
            detector.with_changes(preprocessing_operations=[], meter=None).query(probes).predictions()
    return list(found.values())


@contextmanager
def changing_inputs(model: nn.Module, changes: Mapping[str, Callable[[Tensor], Tensor]]) -> Iterator[None]:
    """For the duration, the input of each named module goes through its function first."""
    with ExitStack() as hooks:
        for name, change in changes.items():
            hook = lambda _, inputs, change=change: (change(inputs[0]), *inputs[1:])  # noqa: E731
            hooks.enter_context(model.get_submodule(name).register_forward_pre_hook(hook))
        yield


def running_inside(detector: Detector, scope: Callable[[Pass], AbstractContextManager[Any]]) -> Detector:
    """A view whose network runs only inside `scope`, which is given the pass. It cannot be accelerated."""
    base = detector.pass_type

    def scoped(name: str) -> Callable[..., Any]:
        def method(self: Any, *arguments: Any) -> Any:
            if getattr(self, "_is_inside", False):  # One method may call another.
                return getattr(base, name)(self, *arguments)
            self._is_inside = True
            try:
                with scope(self):
                    return getattr(base, name)(self, *arguments)
            finally:
                self._is_inside = False

        return method

    own = {name: scoped(name) for name in CAPABILITIES if getattr(base, name) is not getattr(Pass, name)}
    return detector.with_changes(pass_type=type(base.__name__, (base,), own), _keeps_its_layers=True)
