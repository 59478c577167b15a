"""RobustDet's architecture: each convolution mixes four kernels, as a router chooses for the image."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, conv2d, interpolate

from art_od.core.errors import UsageError, one_line
from art_od.core.identity import seeded
from art_od.estimators.backbones import normalised, timm_source
from art_od.estimators.capabilities import Pass
from art_od.estimators.detector import Detector
from art_od.estimators.interior import convolutions, running_inside

_KERNELS = 4
_BACKBONE = "timm/resnet18.a1_in1k"
_ROUTER_SIDE = 112
_DETAIL_GAIN = 32

_mixture: ContextVar[Tensor | None] = ContextVar("mixture", default=None)


class Router(nn.Module):
    """Images to the weights of the kernels, (N, 4).

    An ImageNet network has learnt to overlook noise, and a short training does not undo that. So it is shown only how
    each pixel differs from its neighbours.
    """

    def __init__(self, *, pretrained: bool) -> None:
        super().__init__()
        import timm  # It takes seconds, which no other defence should cost.

        try:
            name = timm_source(_BACKBONE) if pretrained else "resnet18"
            with seeded(0, torch.device("cpu")):
                self.network = timm.create_model(name, pretrained=pretrained, num_classes=_KERNELS)
        except Exception as error:
            raise UsageError(f"cannot load the router's backbone {_BACKBONE}: {one_line(error)}") from error

    def forward(self, images: Tensor) -> Tensor:
        detail = (_DETAIL_GAIN * (images - avg_pool2d(images, 3, 1, 1, count_include_pad=False))).sigmoid()
        # Without a filter, which would remove the very noise that it has to notice.
        pixels = interpolate(detail, (_ROUTER_SIDE, _ROUTER_SIDE), mode="nearest-exact")
        return self.network(normalised(pixels)).softmax(1)


class RoutedConvolution(nn.Module):
    def __init__(self, plain: nn.Conv2d) -> None:
        super().__init__()
        self.kernels, self.biases = (
            None if own is None else nn.Parameter(torch.stack([own.detach()] * _KERNELS), requires_grad=False)
            for own in (plain.weight, plain.bias)
        )
        self._geometry: tuple[Any, ...] = plain.stride, plain.padding, plain.dilation, plain.groups

    def forward(self, maps: Tensor) -> Tensor:
        mixture = _mixture.get()
        assert mixture is not None and self.kernels is not None, "only a pass of the detector can run its network"
        kernels = torch.tensordot(mixture, self.kernels, 1)
        biases: Any = [None] * len(maps) if self.biases is None else mixture @ self.biases
        return torch.cat([conv2d(*own, *self._geometry) for own in zip(maps.split(1), kernels, biases, strict=True)])


def routed(detector: Detector, *, pretrained: bool, frozen: bool = False) -> Detector:
    """Changes the detector's model in place. With `frozen`, no gradient goes through the router."""
    plain = [each for each in convolutions(detector) if type(each.module) is nn.Conv2d]
    if not (plain := [each for each in plain if each.module.padding_mode == "zeros"]):
        raise UsageError(f"robustdet needs a network with convolution modules, unlike {detector.name}")
    for name, module, _ in plain:
        detector.model.set_submodule(name, RoutedConvolution(module))
    # It is stored with the weights, in a layer that will not take it for a step of its own.
    first = detector.model.get_submodule(plain[0].name)
    first.router = Router(pretrained=pretrained).eval().requires_grad_(False).to(detector.device)
    return running_inside(detector, partial(_routing, frozen))


def router_of(model: nn.Module) -> Router | None:
    return next((each for each in model.modules() if isinstance(each, Router)), None)


@contextmanager
def mixing(mixture: Tensor) -> Iterator[None]:
    """Passes inside this take `mixture` in place of their router's."""
    token = _mixture.set(mixture)
    try:
        yield
    finally:
        _mixture.reset(token)


@contextmanager
def _routing(frozen: bool, shown: Pass) -> Iterator[None]:
    if (mixture := _mixture.get()) is None and (mixture := vars(shown).get("_mixture")) is None:
        router: Any = router_of(shown.model)
        mixture = vars(shown)["_mixture"] = router(shown.images.detach() if frozen else shown.images)
    with mixing(mixture):
        yield
