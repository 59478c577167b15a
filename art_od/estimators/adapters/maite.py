"""MAITE's models as detectors, and detectors as MAITE's models."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import torch

from art_od.core.detections import Detections
from art_od.core.errors import UsageError, one_line
from art_od.core.maite import Target, as_array, in_unit_range, names_of, objects_of
from art_od.core.settings import checked
from art_od.datasets.images import read_picture
from art_od.estimators.adapters.predict_function import UNCOUNTED, FunctionDetector
from art_od.estimators.detector import Detector
from art_od.metrics.outcomes import match

Pixels = Literal["unit", "uint8", "levels"]
_DESCRIBED = {"unit": "floats from 0 to 1", "uint8": "uint8 values", "levels": "floats from 0 to 255"}
_SURE = 0.3


class Model:
    """A detector in the form of MAITE's `Model`."""

    def __init__(self, detector: Detector) -> None:
        self.detector = detector
        self.metadata = {"id": detector.name, "index2label": dict(enumerate(detector.class_names))}

    @torch.no_grad()
    def __call__(self, images: Sequence[Any]) -> list[Target]:
        targets = []
        for image in images:
            batch = torch.from_numpy(in_unit_range(image))[None]
            found = self.detector.query(batch.to(self.detector.device)).predictions()[0].to("cpu")
            targets.append(Target(found.boxes.numpy(), found.labels.numpy(), found.scores.numpy()))
        return targets


def from_model(model: Any, class_names: Sequence[str] | None, pixels: Pixels | None = None) -> Detector:
    named = names_of(model)
    names = class_names or [named.get(label, "N/A") for label in range(max(named, default=-1) + 1)] or UNCOUNTED
    chosen = _pixels_of(model) if pixels is None else checked("pixels", pixels, Pixels)
    detector = FunctionDetector(_Predict(model, chosen), class_names=names)
    notes = () if pixels else (f"it is given {_DESCRIBED[chosen]}, as a trial on a photograph suggested",)
    return detector.with_changes(name=str(model.metadata["id"]), loading_notes=notes)


class _Predict:
    def __init__(self, model: Any, pixels: Pixels) -> None:
        self._model = model
        self._pixels = pixels

    def __call__(self, images: np.ndarray) -> list[dict[str, np.ndarray]]:
        if self._pixels != "unit":
            images = images * 255
        if self._pixels == "uint8":
            images = images.round().astype(np.uint8)
        return [_detections(target) for target in self._model(list(images))]


def _detections(target: Any) -> dict[str, np.ndarray]:
    found = objects_of(target)
    scores = as_array(target.scores)
    if scores.ndim == 2:  # One for each class.
        scores = scores[np.arange(len(scores)), found["labels"].astype(int)]
    return {**found, "scores": scores}


def _pixels_of(model: Any) -> Pixels:
    """The first form in which it finds something in a photograph that it does not find in the dark.

    Floats up to 1 come first. To a model that wants levels they are black, whereas levels can dazzle any other.
    """
    photograph = read_picture(Path(str(files("skimage.data"))) / "astronaut.png").numpy()[None] / np.float32(255)
    accepted = []
    failure = None
    for pixels in get_args(Pixels):
        try:
            seen, in_the_dark = (_sure(_Predict(model, pixels), each) for each in (photograph, 0 * photograph))
        except Exception as error:  # The user's model may raise anything for the wrong type.
            failure = failure or error
            continue
        if not match(in_the_dark, seen)[0].all():
            return pixels
        accepted.append(pixels)
    name = model.metadata["id"]
    if failure and not accepted:
        raise UsageError(f"{name} fails on a list with one image, (3, H, W): {one_line(failure)}") from failure
    if accepted in (["unit"], ["uint8"]):
        return accepted[0]
    raise UsageError(
        f"MAITE leaves the range of an image open, and a trial did not show that of {name}; "
        'say it with art_od.maite.from_model(model, pixels="unit"), or "uint8" or "levels"'
    )


def _sure(predict: _Predict, images: np.ndarray) -> Detections:
    return Detections.from_dict(predict(images)[0]).above(_SURE)
