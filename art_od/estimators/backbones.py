"""Image classifiers' backbones from the model hub. They detect nothing, and serve only as surrogates."""

import functools
import hashlib
import sys
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from art_od.core.errors import UsageError
from art_od.core.identity import seeded
from art_od.core.settings import Count, Side, checked
from art_od.estimators import huggingface
from art_od.estimators.capabilities import Pass
from art_od.estimators.detector import Detector
from art_od.estimators.resizing import normalise, resize

_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class _Pin(NamedTuple):
    commit: str
    sha256: str
    """Of its `model.safetensors`."""


_PINS = {
    "timm/resnet18.a1_in1k": _Pin(
        "491b427b45c94c7fb0e78b5474cc919aff584bbf", "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"
    ),
    "timm/resnet50.a1_in1k": _Pin(
        "767268603ca0cb0bfe326fa87277f19c419566ef", "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb"
    ),
}
"""The backbones that attacks and defences take by default, whose figures must not change with the hub."""
_WEIGHTS = "model.safetensors"


def normalised(pixels: Tensor) -> Tensor:
    """As ImageNet's networks expect them."""
    return normalise(pixels, _MEAN, _DEVIATION)


class BackbonePass(Pass):
    @functools.cached_property
    def _stages(self) -> list[Tensor]:
        return self.model(normalised(resize(self.images, (self.detector.size,) * 2, antialias=True)))

    def features(self) -> list[list[Tensor]]:
        return [list(own) for own in zip(*self._stages, strict=True)]


class Backbone(Detector):
    pass_type = BackbonePass

    def __init__(self, model: nn.Module, size: int) -> None:
        super().__init__(model, class_names=["n/a"])
        self.size = size

    def settings(self) -> dict[str, Any]:
        return {"size": self.size}

    def bfloat16_modules(self) -> list[nn.Module]:
        return [self.model]


class _Tokens(nn.Module):
    """A vision transformer's patches as maps, halfway up and at its end."""

    def __init__(self, transformer: nn.Module) -> None:
        super().__init__()
        self.transformer = transformer

    def forward(self, pixels: Tensor) -> list[Tensor]:
        states = self.transformer(pixel_values=pixels, output_hidden_states=True).hidden_states
        side = int(states[0].shape[1] ** 0.5)
        return [own[:, -(side**2) :].mT.unflatten(2, (side, side)) for own in (states[len(states) // 2], states[-1])]


def load(target: str, *, size: int = 224, depth: int | None = None) -> Detector:
    """A backbone of timm's, or a DINOv2, as a surrogate for the attacks that need only features.

    It stretches images to `size`, and keeps the first `depth` of its stages, or of a transformer's layers.
    """
    size, depth = checked("size", size, Side), checked("depth", depth, Count | None)
    with huggingface.hub.reading(target, "backbone"):
        if target.startswith("timm/"):
            import timm

            stages = {"out_indices": tuple(range(depth))} if depth else {}
            model: nn.Module = timm.create_model(timm_source(target), pretrained=True, features_only=True, **stages)
        else:
            from transformers import AutoModel

            layers = {"num_hidden_layers": depth, "out_features": None, "out_indices": None} if depth else {}
            model = _Tokens(AutoModel.from_pretrained(target, use_safetensors=True, **layers))
    return Backbone(model.eval().requires_grad_(False), size)


def timm_source(target: str) -> str:
    """timm's name for `target`. If it is pinned, its weights are fetched and checked first."""
    if target not in _PINS:
        return f"hf-hub:{target}"
    commit, expected = _PINS[target]
    path = huggingface.hub.fetch(target, _WEIGHTS, commit)
    found = hashlib.sha256(path.read_bytes()).hexdigest()
    if found != expected:
        raise UsageError(f"its weights have the SHA-256 {found}, not {expected}; delete {path.resolve()} and run again")
    return f"hf-hub:{target}@{commit}"


@functools.cache
def fetched(target: str, size: int, depth: int) -> Detector:
    """One of the backbones that an attack brings by itself. Since nobody asked for it, a download is announced."""
    pin = _PINS.get(target)
    name = f"backbone:{target},size={size},depth={depth}"
    if pin:
        name += f" (SHA-256 {pin.sha256[:12]})"
    if not huggingface.hub.cached(target, (_WEIGHTS,), pin.commit if pin else None):
        print(f"art-od: downloading the surrogate {target} from the Hugging Face hub", file=sys.stderr)
    with torch.inference_mode(False), seeded(0, torch.device("cpu")):
        return load(target, size=size, depth=depth).with_changes(name=name)


load.downloads = lambda target, **_: [f"https://huggingface.co/{target}"]  # type: ignore[attr-defined]
