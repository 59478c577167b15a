"""Turning a user's ART detector estimator into a `Detector` that predicts as it does."""

import copy
import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from art.estimators.estimator import BaseEstimator
from art.estimators.object_detection import PyTorchFasterRCNN, PyTorchObjectDetector, PyTorchYolo
from torch import Tensor, nn
from torchvision.ops import batched_nms

from art_od.core.boxes import rescale
from art_od.core.detections import Detections
from art_od.core.errors import UsageError, unknown_name
from art_od.core.identity import seeded
from art_od.estimators import torchvision
from art_od.estimators.adapters.pinned_steps import pinned
from art_od.estimators.adapters.predict_function import UNCOUNTED, OpaqueDetector
from art_od.estimators.capabilities import Pass
from art_od.estimators.conventions import Convention
from art_od.estimators.detector import PRECISIONS, Detector
from art_od.estimators.preprocessing import declared
from art_od.estimators.resizing import resize

_DEFAULT_LOSSES = inspect.signature(PyTorchObjectDetector).parameters["attack_losses"].default
_MOST_AFTER_NMS = 1000  # No YOLO reports more, and each has more cells.
_YOLO_NMS = 0.6


def from_estimator(estimator: Any, *, class_names: Sequence[str] | None = None) -> Detector:
    """A detector with `estimator`'s layout, range, input shape, losses and defences."""
    detector: Detector
    if type(estimator) in (PyTorchObjectDetector, PyTorchFasterRCNN) and torchvision.is_supported(estimator.model):
        detector = torchvision.from_module(estimator.model, class_names=class_names)
        detector.components = _chosen_losses(estimator.attack_losses, detector.loss_names)
    else:
        detector = ArtDetector(_undefended(estimator), class_names=class_names or UNCOUNTED)
    outer = _convention(estimator)
    detector.set_params(
        channels_first=outer.channels_first, clip_values=(outer.low, outer.high), input_shape=estimator.input_shape
    )
    if _is_stock(estimator):
        # ART hands NCHW in [0, 1] to a chain of torch steps, and the caller's images to any other chain.
        seen = Convention() if estimator.all_framework_preprocessing else outer
        detector.set_params(
            preprocessing_defences=[pinned(step, seen) for step in estimator.preprocessing_defences or ()] or None,
            preprocessing=estimator.preprocessing and pinned(estimator.preprocessing, seen),
        )
    return detector


def _chosen_losses(attack_losses: Sequence[str], offered: tuple[str, ...]) -> tuple[str, ...]:
    # ART's default names Faster R-CNN's losses whatever the model is.
    if tuple(attack_losses) == _DEFAULT_LOSSES:
        return offered
    for name in attack_losses:
        if name not in offered:
            raise unknown_name("entry of attack_losses", name, offered)
    return tuple(attack_losses) or offered


def _convention(estimator: Any) -> Convention:
    low, high = (0, 1) if estimator.clip_values is None else estimator.clip_values
    return Convention(bool(getattr(estimator, "channels_first", False)), float(np.min(low)), float(np.max(high)))


def _is_stock(estimator: Any) -> bool:
    """Whether it preprocesses and differentiates as `PyTorchObjectDetector` does."""
    methods = ("predict", "loss_gradient", "compute_loss", "_get_losses", "_preprocess_and_convert_inputs")
    return all(getattr(type(estimator), name, None) is getattr(PyTorchObjectDetector, name) for name in methods)


def _undefended(estimator: Any) -> Any:
    """A stock estimator's gradient stops at its torch preprocessors' output, so our chain runs them instead.

    The copy takes NCHW in [0, 1], as the chain leaves it.
    """
    if not _is_stock(estimator):
        return estimator
    bare = copy.copy(estimator)
    bare.preprocessing_operations = []
    bare.set_params(preprocessing_defences=None, preprocessing=None, clip_values=(0, 1), channels_first=True)
    if not estimator.channels_first:
        height, width, channels = estimator.input_shape
        bare.set_params(input_shape=(channels, height, width))
    return bare


class ArtPass(Pass):
    @cached_property
    def input_size(self) -> tuple[int, int]:
        """The size that the estimator declares, by which ART's own scale their boxes; or else the image's."""
        estimator = self.detector.estimator
        shape = tuple(estimator.input_shape or ())
        size = shape[1:] if _convention(estimator).channels_first else shape[:2]
        return size if len(shape) == 3 and all(side and side > 0 for side in size) else self.size

    @cached_property
    def inputs(self) -> Tensor:
        return _convention(self.detector.estimator).from_inner(resize(self.images, self.input_size, antialias=True))

    def predictions(self) -> list[Detections]:
        with _left_as_found(self.model):
            results = self.detector.estimator.predict(_array(self.inputs), standardise_output=True)
        return [
            Detections(boxes=rescale(each.boxes, self.input_size, self.size), labels=each.labels, scores=each.scores)
            for each in map(self._suppressed, self.detector.parsed(results, len(self.images)))
        ]

    def _suppressed(self, found: Detections) -> Detections:
        """`PyTorchYolo` passes a raw output on, and leaves NMS to its caller. Duplicates must not fill a cap."""
        detector = self.detector
        is_raw = isinstance(detector.estimator, PyTorchYolo) and len(found) > _MOST_AFTER_NMS
        if not is_raw or detector.max_detections == OpaqueDetector.max_detections:
            return found
        found = found.above(detector.score_threshold)
        return found[batched_nms(found.boxes, found.scores, found.labels, _YOLO_NMS)]

    def loss(self, targets: list[Detections]) -> list[dict[str, Tensor]]:
        estimator, losses = self.detector.estimator, []
        loss_of = _stock_loss if _is_stock(estimator) else _Loss.apply
        for image, target in zip(self.inputs.split(1), targets, strict=True):
            boxes = rescale(target.boxes, self.size, self.input_size)
            y = [Detections(boxes=boxes, labels=target.labels, scores=target.scores).to_dict()]
            # Training mode may sample; one image at a time with fixed draws, its loss is its own and repeats.
            with _left_as_found(self.model), seeded(0, image.device):
                losses.append({"loss": loss_of(image, estimator, y)})
        return losses


def _stock_loss(image: Tensor, estimator: Any, y: list[dict[str, np.ndarray]]) -> Tensor:
    """Given a tensor, `compute_loss` keeps the graph, so the value and the gradient cost one pass."""
    try:
        loss = estimator.compute_loss(image, y)
    except AssertionError as error:
        if error.args:  # ART's own assertion, on a sum of no losses, has no message.
            raise
        raise UsageError(
            f"the model returns none of the estimator's attack_losses {estimator.attack_losses}"
        ) from error
    return loss.sum() if image.requires_grad else loss.detach().sum()


class _Loss(torch.autograd.Function):
    """An estimator's loss for one image as a node of the graph, through the NumPy interface."""

    @staticmethod
    def forward(ctx: Any, image: Tensor, estimator: Any, y: list[dict[str, np.ndarray]]) -> Tensor:
        def ask(method: Any) -> Tensor:
            with torch.enable_grad(), seeded(0, image.device):
                answer = method(_array(image), copy.deepcopy(y), standardise_output=True)
            return torch.from_numpy(np.array(answer, np.float32)).to(image.device)

        if ctx.needs_input_grad[0]:
            ctx.gradient = ask(estimator.loss_gradient)
        return ask(estimator.compute_loss).sum()

    @staticmethod
    def backward(ctx: Any, weight: Tensor) -> tuple[Tensor, None, None]:
        return weight * ctx.gradient, None, None


class ArtDetector(OpaqueDetector):
    """Any ART detector estimator, through its public methods."""

    pass_type = ArtPass

    def __init__(self, estimator: Any, *, class_names: Sequence[str]) -> None:
        model = estimator.model if isinstance(estimator.model, nn.Module) else nn.Module()
        super().__init__(model, class_names=class_names, name=type(estimator).__name__)
        self.estimator = estimator

    @property
    def capabilities(self) -> frozenset[str]:
        computes_loss = type(self.estimator).compute_loss is not BaseEstimator.compute_loss
        has_loss = computes_loss and hasattr(self.estimator, "loss_gradient")
        return frozenset({"predictions", "loss"} if has_loss else {"predictions"})

    def settings(self) -> dict[str, Any]:
        estimator = self.estimator
        names = set(estimator.estimator_params) - {"optimizer", "device_type"}
        steps = [*map(declared, getattr(estimator, "preprocessing_operations", ()))]
        return {"class": type(estimator), "steps": steps, **{name: getattr(estimator, name, None) for name in names}}

    def accelerated(self, precision: str = "auto") -> "ArtDetector":
        """The same detector: only the estimator knows how its model runs."""
        if precision not in PRECISIONS:
            raise unknown_name("precision", precision, PRECISIONS)
        return self.with_changes()

    def to(self, device: torch.device | str) -> "ArtDetector":
        """The same detector: the estimator has chosen its device."""
        return self


def _array(images: Tensor) -> np.ndarray:
    return images.detach().cpu().numpy().copy()


@contextmanager
def _left_as_found(model: nn.Module) -> Iterator[None]:
    """ART's detectors switch the model's mode, and clear or fill its weights' gradients."""
    modes = {module: module.training for module in model.modules()}
    gradients = [(parameter, parameter.grad) for parameter in model.parameters()]
    model.zero_grad()
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training
        for parameter, gradient in gradients:
            parameter.grad = gradient
