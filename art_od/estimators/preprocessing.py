"""Running ART preprocessors as one differentiable chain."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from art.defences.preprocessor.preprocessor import Preprocessor, PreprocessorPyTorch
from torch import Tensor

from art_od.core.detections import Detections
from art_od.core.errors import UsageError
from art_od.estimators.conventions import Convention
from art_od.estimators.transforms.known import transform_of


class Step(PreprocessorPyTorch):
    """A preprocessor of ours. It takes NCHW images in [0, 1], and by default leaves them as they are."""

    channels_first, clip_values = True, (0, 1)

    def __init__(self) -> None:
        super().__init__(device_type="cpu", is_fitted=True, apply_fit=False, apply_predict=True)

    def forward(self, x: Tensor, y: Any = None) -> tuple[Tensor, Any]:
        return x, y


class Vote(Step):
    """A defence that predicts from many views of an image. Gradients go through the few that `forward` gives."""

    def predictions(self, image: Tensor, predict: Callable[[Tensor], list[Detections]]) -> Detections:
        """For one image (3, H, W). `predict` is the rest of the pipeline, for a batch."""
        raise NotImplementedError


class FeatureDefence(Step):
    """A defence that works on the features inside the network, which therefore cannot be accelerated."""

    def inside(self, detector: Any) -> Any:
        """A view of the detector whose passes are defended."""
        raise NotImplementedError


class Repeat(Step):
    """Each image several times, so that a random defence behind it draws anew for each."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def forward(self, x: Tensor, y: Any = None) -> tuple[Tensor, Any]:
        return x.repeat_interleave(self.count, 0), y


class StraightThrough(Step):
    """Another step, whose gradient is that of its result. It serves an attack that deals with the step by itself."""

    def __init__(self, step: Preprocessor, default: Convention) -> None:
        super().__init__()
        self.step = step
        self.default = default

    def forward(self, x: Tensor, y: Any = None) -> tuple[Tensor, Any]:
        return with_gradient_of(x, preprocess(x.detach(), [self.step], self.default)), y


def preprocess(images: Tensor, steps: Sequence[Preprocessor], default: Convention) -> Tensor:
    """Apply `steps` in order to inner images. One that samples may return each image several times in a row.

    A step sees the `channels_first` and `clip_values` that it declares, and `default` where it declares none.
    """
    for step in steps:
        if not step.apply_predict:
            continue
        name = type(step).__name__
        if getattr(step, "label_type", None) == "object_detection" or "EoTImageRotation" in name:
            raise UsageError(f"{name} moves objects, and the detector's boxes could not be mapped back")
        convention = _declared_by(step, default)
        transform = transform_of(step)
        given = images if transform is None else images.detach()
        result = convention.to_inner(_apply(step, convention.from_inner(given)).to(images))
        if transform is not None and images.requires_grad and torch.is_grad_enabled():
            result = with_gradient_of(transform.stand_in(images, result), result)
        if result.shape[1:] != images.shape[1:] or len(result) % len(images):
            raise UsageError(
                f"{name} turned a batch of {tuple(images.shape)} into {tuple(result.shape)}; "
                "a preprocessor must keep the image size, since boxes could not be mapped back"
            )
        images = result
    return images


def with_gradient_of(stand_in: Tensor, values: Tensor) -> Tensor:
    """`values`, through which the gradient goes as if they were `stand_in`."""
    return values.detach() + (stand_in - stand_in.detach())


def declared(step: Preprocessor) -> list[Any]:
    """What identifies a step: its class, the settings in ART's `params`, any weights, and its gradient."""
    settings = {name: getattr(step, name, None) for name in getattr(step, "params", ())}
    if (transform := transform_of(step)) is not None:
        settings["gradient"] = repr(transform)
    return [step, settings, step.apply_predict]


def _declared_by(step: Preprocessor, default: Convention) -> Convention:
    clip_values = getattr(step, "clip_values", None)
    low, high = (default.low, default.high) if clip_values is None else clip_values
    return Convention(getattr(step, "channels_first", default.channels_first), float(low), float(high))


def _apply(step: Preprocessor, images: Tensor) -> Tensor:
    if not isinstance(step, PreprocessorPyTorch):
        return _NumpyStep.apply(images, step)
    result = step.forward(images.clone(), None)[0]
    if not images.requires_grad or not torch.is_grad_enabled():
        return result
    if type(step).estimate_forward is not PreprocessorPyTorch.estimate_forward:
        # The step names a smoother stand-in for its own gradient.
        return with_gradient_of(step.estimate_forward(images.clone(), None), result)
    return result if result.requires_grad or len(result) != len(images) else result + (images - images.detach())


class _NumpyStep(torch.autograd.Function):
    """A NumPy preprocessor in the graph. Its gradient is `estimate_gradient`: by default, straight through."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, step: Preprocessor) -> Tensor:
        ctx.step, ctx.array = step, images.detach().cpu().numpy().copy()
        result = np.array(step(ctx.array.copy(), None)[0], np.float32)
        if len(result) != len(images):
            raise UsageError(f"{type(step).__name__} adds images to the batch; turn its augmentation off")
        return torch.from_numpy(result).to(images.device)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        estimate = ctx.step.estimate_gradient(ctx.array, gradient.cpu().numpy())
        return torch.from_numpy(np.array(estimate, np.float32)).to(gradient.device), None
