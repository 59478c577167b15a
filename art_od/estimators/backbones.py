"""Image classifiers' backbones from the model hub. They detect nothing, and serve only as surrogates."""

import functools
import sys
from typing import Any

import torch
from torch import Tensor, nn

from art_od.core.identity import seeded
from art_od.core.settings import Count, Side, checked
from art_od.estimators import huggingface
from art_od.estimators.capabilities import Pass
from art_od.estimators.detector import Detector
from art_od.estimators.resizing import normalise, resize

_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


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
            model: nn.Module = timm.create_model(f"hf-hub:{target}", pretrained=True, features_only=True, **stages)
        else:
            from transformers import AutoModel

            layers = {"num_hidden_layers": depth, "out_features": None, "out_indices": None} if depth else {}
            model = _Tokens(AutoModel.from_pretrained(target, use_safetensors=True, **layers))
    return Backbone(model.eval().requires_grad_(False), size)


@functools.cache
def fetched(target: str, size: int, depth: int) -> Detector:
    """One of the backbones that an attack brings by itself. Since nobody asked for it, a download is announced."""
    if not huggingface.hub.cached(target, ("model.safetensors",), None):
        print(f"art-od: downloading the surrogate {target} from the Hugging Face hub", file=sys.stderr)
    with torch.inference_mode(False), seeded(0, torch.device("cpu")):
        return load(target, size=size, depth=depth).with_changes(name=f"backbone:{target},size={size},depth={depth}")


load.downloads = lambda target, **_: [f"https://huggingface.co/{target}"]  # type: ignore[attr-defined]
