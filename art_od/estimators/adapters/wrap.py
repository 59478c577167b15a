"""Bringing in a model, estimator or function that the user already has."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import torch
from art.estimators.object_detection.object_detector import ObjectDetectorMixin
from torch import nn
from typing_extensions import Unpack

from art_od.core.errors import UsageError, abridged
from art_od.core.maite import is_maite
from art_od.core.plugins.manager import entries, missing_plugin
from art_od.estimators import huggingface, torchvision
from art_od.estimators.adapters import maite
from art_od.estimators.adapters.art_estimator import from_estimator
from art_od.estimators.adapters.predict_function import UNCOUNTED, FunctionDetector
from art_od.estimators.checkpoints import read_class_names
from art_od.estimators.copying import copied
from art_od.estimators.detector import Detector
from art_od.estimators.exported import modules
from art_od.estimators.exported.options import ModuleOptions, Options

PredictFunction = Callable[[np.ndarray], Sequence[Mapping[str, Any]]]
DetectorLike: TypeAlias = Detector | ObjectDetectorMixin | nn.Module | PredictFunction
"""What `as_detector` takes."""


def as_detector(
    obj: DetectorLike, *, class_names: Sequence[str] | None = None, **options: Unpack[ModuleOptions]
) -> Detector:
    """A `Detector` for a torch module, an ART estimator, a predict function, a MAITE model or what a plugin knows.

    Models of torchvision and transformers keep their own loss. Any other module is read through a layout, and takes the
    options of an exported file: `layout`, `size`, `fit`, `pad`, `order`, `mean`, `std`, `nms` and `classes`.
    A function takes NCHW float32 NumPy images in [0, 1], and returns one dict of `boxes`, `labels` and `scores` for
    each. `class_names[i]` names label `i`; where neither it nor `obj` has names, labels are named by their numbers.
    `obj` is shared, and never changed.
    """
    if class_names is not None:
        if isinstance(class_names, str) or not isinstance(class_names, Sequence) or not class_names:
            raise UsageError("class_names must be a list of strings in which class_names[i] names label i")
        if odd := [name for name in class_names if not isinstance(name, str)]:
            raise UsageError(f"class_names must hold strings, not {odd[0]!r}")
    if (classes := options.pop("classes", None)) is not None:
        class_names = class_names or read_class_names(classes)
    settings, obj = replace(Options.of(options), classes=class_names), _unwrapped(obj)
    if isinstance(obj, maite.Model):
        obj = obj.detector
    given = [name for name, value in options.items() if value is not None]
    if given and not isinstance(obj, nn.Module):
        raise UsageError(f"only a torch module takes {abridged(given)}, and this is a {type(obj).__name__}")
    if given:
        return modules.from_module(_in_float32(obj), settings)
    if not isinstance(obj, Detector):
        obj = _adapted(obj) or obj
    if isinstance(obj, Detector):
        return obj if class_names is None else _renamed(obj, tuple(class_names))
    if isinstance(obj, ObjectDetectorMixin):
        return from_estimator(obj, class_names=class_names)
    if is_maite(obj) and callable(obj):
        return maite.from_model(obj, class_names)
    if isinstance(obj, nn.Module):
        return _from_module(_in_float32(obj), settings, class_names)
    if isinstance(obj, str):
        raise UsageError(f"{obj!r} is text, not a detector; load a spec with art_od.load_detector")
    if isinstance(obj, type):
        raise UsageError(f"{obj.__name__} is a class; pass an instance of it")
    if callable(obj):
        return FunctionDetector(obj, class_names=class_names or UNCOUNTED)
    raise UsageError(
        f"cannot use a {type(obj).__name__} as a detector; "
        "pass an ART detector estimator, a torch module, or a predict function"
    )


def _packages(obj: Any) -> set[str]:
    return {str(base.__module__).partition(".")[0] for base in type(obj).__mro__}


def _unwrapped(obj: Any) -> Any:
    """The module inside `torch.compile` and the parallel wrappers."""
    if isinstance(obj, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(obj.module)
    return _unwrapped(obj._orig_mod) if isinstance(obj, nn.Module) and hasattr(obj, "_orig_mod") else obj


def _in_float32(model: nn.Module) -> nn.Module:
    """Fewer bits would round away part of the perturbation."""
    types = {each.dtype for each in model.parameters() if each.is_floating_point()}
    return model if types <= {torch.float32} else copied(model).float()


def _adapted(obj: Any) -> Detector | None:
    packages = _packages(obj)
    adapters = [entry for entry in entries("adapters") if entry.name in packages]
    if "ultralytics" in packages and not adapters:
        raise missing_plugin("ultralytics", f"a {type(obj).__name__} of Ultralytics")
    return next(filter(None, (entry.load()(obj) for entry in adapters)), None)


def _from_module(model: nn.Module, options: Options, class_names: Sequence[str] | None) -> Detector:
    if torchvision.is_supported(model):
        return torchvision.from_module(model, class_names=class_names)
    if "transformers" in _packages(model):
        return huggingface.from_module(model, class_names=class_names)
    try:
        return modules.from_module(model, options)
    except UsageError as error:
        raise UsageError(
            f"{error}. In Python that is as_detector(module, layout=..., size=..., class_names=...)"
        ) from error


def _renamed(detector: Detector, class_names: tuple[str, ...]) -> Detector:
    count = len(detector.class_names)
    if len(class_names) != count and detector.class_names != UNCOUNTED:
        raise UsageError(f"{detector.name} has {count} labels, but class_names has {len(class_names)} names")
    return detector.with_changes(class_names=class_names)
