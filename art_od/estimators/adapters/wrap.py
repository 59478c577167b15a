"""Bringing in a model, estimator or function that the user already has."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from art.estimators.object_detection.object_detector import ObjectDetectorMixin
from torch import nn

from art_od.core.errors import UsageError
from art_od.estimators import torchvision
from art_od.estimators.adapters.art_estimator import from_estimator
from art_od.estimators.adapters.predict_function import UNCOUNTED, FunctionDetector
from art_od.estimators.detector import Detector


def as_detector(obj: Any, *, class_names: Sequence[str] | None = None) -> Detector:
    """A `Detector` for an ART detector estimator, a torchvision or transformers model, or a predict function.

    A function takes NCHW float32 NumPy images in [0, 1], and returns one dict of `boxes`, `labels` and `scores` for
    each. `class_names[i]` names label `i`; where neither it nor `obj` has names, labels are named by their numbers.
    `obj` is shared, and never changed.
    """
    if class_names is not None:
        if isinstance(class_names, str) or not isinstance(class_names, Sequence) or not class_names:
            raise UsageError("class_names must be a list of strings in which class_names[i] names label i")
        if odd := [name for name in class_names if not isinstance(name, str)]:
            raise UsageError(f"class_names must hold strings, not {odd[0]!r}")
    if isinstance(obj, Detector):
        return obj if class_names is None else _renamed(obj, tuple(class_names))
    if isinstance(obj, ObjectDetectorMixin):
        return from_estimator(obj, class_names=class_names)
    if isinstance(obj, nn.Module):
        return _from_module(obj, class_names)
    if isinstance(obj, str):
        raise UsageError(f"{obj!r} is text, not a detector; load a spec with art_od.load_detector")
    if isinstance(obj, type):
        raise UsageError(f"{obj.__name__} is a class; pass an instance of it")
    if callable(obj):
        return FunctionDetector(obj, class_names=class_names or UNCOUNTED)
    raise UsageError(
        f"cannot use a {type(obj).__name__} as a detector; "
        "pass an ART detector estimator, a torchvision or transformers model, or a predict function"
    )


def _from_module(model: nn.Module, class_names: Sequence[str] | None) -> Detector:
    if torchvision.is_supported(model):
        return torchvision.from_module(model, class_names=class_names)
    if any(base.__module__.startswith("transformers.") for base in type(model).__mro__):
        # Importing transformers takes seconds, so only its users wait for it.
        return import_module("art_od.estimators.huggingface").from_module(model, class_names=class_names)
    raise UsageError(
        f"{type(model).__name__} has a forward of its own, whose inputs and outputs are unknown; "
        "wrap it in ART's PyTorchObjectDetector or in a predict function"
    )


def _renamed(detector: Detector, class_names: tuple[str, ...]) -> Detector:
    count = len(detector.class_names)
    if len(class_names) != count and detector.class_names != UNCOUNTED:
        raise UsageError(f"{detector.name} has {count} labels, but class_names has {len(class_names)} names")
    return detector._view(class_names=class_names)
