"""The detector interface: a true ART estimator outside, tensors inside."""

from __future__ import annotations

import contextlib
import copy
import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from art.estimators.object_detection.object_detector import ObjectDetectorMixin
from art.estimators.pytorch import PyTorchEstimator
from torch import Tensor, nn

from art_od.core.batching import Size
from art_od.core.detections import Detections
from art_od.core.devices import copies_ahead, has_bfloat16, sent
from art_od.core.errors import UsageError, one_line, unknown_name
from art_od.core.identity import digest
from art_od.estimators.acceleration.shortcuts import allowing_shortcuts
from art_od.estimators.capabilities import CAPABILITIES, Pass, offered_by
from art_od.estimators.conventions import Convention, Images, joined_like, spans
from art_od.estimators.copying import copied
from art_od.estimators.excerpts import Excerpt
from art_od.estimators.meter import Meter
from art_od.estimators.preprocessing import FeatureDefence, declared
from art_od.estimators.query import Query

PRECISIONS = ("auto", "float32")
_LARGEST_BATCH = 8  # ART asks for 128 at a time, which no detector's activations fit.

Targets = Sequence[Mapping[str, Any] | Detections]
"""ART's `y`: for each image its `boxes` and `labels`."""

D = TypeVar("D", bound="Detector")


class Detector(ObjectDetectorMixin, PyTorchEstimator):
    """An object detector that takes RGB images at their own size, by default as NCHW in [0, 1].

    Change the layout, range or defences with ART's `set_params`. A back end subclasses this, names its `Pass` in
    `pass_type`, and reaches the network only through `self.model`, which the accelerated path replaces by a copy.

    Args:
        model: The network.
        class_names: `class_names[i]` names label `i`.
        name=None: What rows call it; by default the model's class.

    Example:
        victim.set_params(clip_values=(0, 255))
        (found,) = victim.predict(255 * x)
        names = [victim.class_names[label] for label in found["labels"]]
    """

    pass_type: ClassVar[type[Pass]] = Pass

    confidence = 0.5
    """The score above which this family's detections count as found: what attacks aim at."""
    score_threshold = 0.005
    """The score above which a detection is reported."""
    nms_threshold = 0.45
    max_detections = 100
    uses_nms = True
    """Whether non-maximum suppression chooses the predictions among the candidates."""

    _load_model: Callable[[], nn.Module] | None = None
    """Set on a view whose network is loaded only if someone asks for it."""
    not_accelerated: str | None = None
    """Why `accelerated` gave the plain model."""
    trained_on: frozenset[str] = frozenset()
    """The content keys of the images that it was fine-tuned on here."""
    file_sha256: str | None = None
    """Of the file that it was loaded from, if that one holds all of it."""
    file_suffixes: tuple[str, ...] = ()
    """Of the kind of file that it was loaded from, if it can `write` one."""
    file_option: str | None = None
    """The option of its spec that names that file, unless the spec's target does."""
    loading_notes: tuple[str, ...] = ()
    """What its rows should say about how it was loaded."""
    loading_doubts: tuple[str, ...] = ()
    """What had to be guessed to load it, and may be wrong."""
    guessed: frozenset[str] = frozenset()
    """The settings of an exported detector's preparation that are only its layout's usual ones."""
    has_own_threshold = False
    """Whether it leaves out low scores, whatever `score_threshold` is."""
    reports_best_label = False
    """Whether a candidate is reported with no label but its best."""
    rounds_inside = False
    """Whether it is quantised, so that another order of sums moves its outputs by whole levels."""
    lacks_gradients: str | None = None
    """Why it offers only predictions."""
    _keeps_its_layers = False
    """Whether its passes reach into the network's modules, which an accelerated copy would replace."""
    excerpt: Excerpt | None = None
    """Set while the images of its queries stand for a large photograph."""

    def __init__(self, model: nn.Module, *, class_names: Sequence[str], name: str | None = None) -> None:
        if isinstance(class_names, str) or not len(class_names) or not all(isinstance(n, str) for n in class_names):
            raise UsageError("class_names must be a list of strings in which class_names[i] names label i")
        self.meter: Meter | None = None
        """Counts its queries, and refuses those that a protocol forbids."""
        self._input_shape: tuple[int, ...] | None = None
        super().__init__(model=model, clip_values=(0, 1), channels_first=True, device_type="cpu", preprocessing=None)
        self.class_names = tuple(class_names)
        self.name = name or type(model).__name__
        self._note_device(next(itertools.chain(model.parameters(), model.buffers()), torch.empty(0)).device)

    # What a back end may override.

    @property
    def capabilities(self) -> frozenset[str]:
        return offered_by(self.pass_type)

    def settings(self) -> dict[str, Any]:
        """Whatever changes the outputs besides the weights and class names, such as the input size."""
        return {}

    def bfloat16_modules(self) -> list[nn.Module]:
        """The parts of `self.model` that may run in bfloat16 during an attack. None, unless a back end knows."""
        return []

    def replayable_modules(self) -> list[nn.Module]:
        """The parts of `self.model` that may run as CUDA graphs during an attack. None, unless a back end knows.

        Each takes one tensor and returns tensors that depend on it. It draws no random numbers and has no side effect.
        """
        return []

    def prompted(self: D, class_names: Sequence[str]) -> D:
        """An open-vocabulary detector that has no prompt of the user's returns a copy that looks for these classes."""
        return self

    def changing_weights(self) -> contextlib.AbstractContextManager[None]:
        """Training and loading change `self.model` inside this, for a back end that keeps its weights elsewhere too."""
        return contextlib.nullcontext()

    def write(self, path: Path) -> None:
        """Write the file that it was loaded from anew, with its present weights. Any further ones go beside it."""
        raise NotImplementedError

    # The tensor interface.

    def query(self, images: Tensor, sizes: Sequence[Size] | None = None) -> Query:
        """One pass of `images`, (N, 3, H, W) in [0, 1] whatever the ART layout and range. It costs N queries.

        With `sizes`, each image is only the top left corner of its entry that has this height and width.
        """
        images = sent(images, self.device)
        return Query(self, images if self.meter is None else self.meter.charge(images), sizes)

    def require(self, *capabilities: str, needed_by: str = "this call") -> None:
        """Raise unless the detector offers all of `capabilities`."""
        for capability in capabilities:
            if capability not in CAPABILITIES:
                raise unknown_name("capability", capability, CAPABILITIES)
            if self.meter is not None and self.meter.black_box and capability != "predictions":
                self.meter.refuse(f"a black-box attack gets predictions only, and no gradient or {capability}")
            if capability not in self.capabilities:
                offered = ", ".join(name for name in CAPABILITIES if name in self.capabilities)
                why = f", since {self.lacks_gradients}" if self.lacks_gradients else ""
                raise UsageError(f"{needed_by} needs {capability!r}, but {self.name} offers only: {offered}{why}")

    def require_nms(self, needed_by: str) -> None:
        if not self.uses_nms:
            raise UsageError(f"{needed_by} attacks non-maximum suppression, which {self.name} does not use")

    def accelerated(self: D, precision: str = "auto") -> D:
        """A private copy that is rewritten for fast input gradients. `auto` adds bfloat16 where the hardware has it.

        If the copy differs from the model in outputs or gradient, or cannot be made, this warns and gives a plain one.
        """
        if precision not in PRECISIONS:
            raise unknown_name("precision", precision, PRECISIONS)
        if self._keeps_its_layers or any(isinstance(step, FeatureDefence) for step in self.preprocessing_operations):
            return self.with_changes(model=self.copied_model())
        try:
            # Imported here, since it rests on private parts of torch, which a release may drop.
            from art_od.estimators.acceleration.rewriting import accelerated_model

            model = accelerated_model(self, bfloat16=precision == "auto" and has_bfloat16(self.device))
        except Exception as error:
            cause = one_line(error).removeprefix("ArithmeticError: ")
            note = f"{self.name} runs without acceleration, since its accelerated copy was given up: {cause}"
            warnings.warn(note, stacklevel=2)
            plain = self.with_changes(not_accelerated=note)
            with contextlib.suppress(Exception):  # Still private if it can be, since a subclass may go on to change it.
                plain.use_model(self.copied_model())
            return plain
        return self.with_changes(model=model)

    def to(self: D, device: torch.device | str) -> D:
        """This detector if it is on `device`, and otherwise a copy that is."""
        device = torch.empty(0, device=device).device
        if device == self.device:
            return self
        moved = self.with_changes(model=self.copied_model().to(device, non_blocking=copies_ahead(device)))
        moved._note_device(device)
        return moved

    def with_changes(
        self: D, *, model: nn.Module | None = None, load_model: Callable[[], nn.Module] | None = None, **changes: object
    ) -> D:
        """A detector of the same class with other attributes, such as `name` or `meter`. This one stays as it is.

        It shares the network, unless it is given another `model`, or `load_model` to load one on first use. It is a
        shallow copy because ART refuses forwarding proxies.
        """
        changed = copy.copy(self)
        changed.preprocessing_operations = list(self.preprocessing_operations)
        if model is not None:
            changed.use_model(model)
        if load_model is not None:
            changed._load_model = load_model
        for name, value in changes.items():
            setattr(changed, name, value)
        return changed

    def use_model(self, model: nn.Module) -> None:
        """Swap the network in place, so that whatever holds this detector runs the new one."""
        self._model = model
        self._load_model = None

    def copied_model(self) -> Any:
        """A deep copy of the network."""
        return copied(self.model)

    @property
    def has_generic_loss(self) -> bool:
        """Whether its loss is the one that is built from candidates, since the back end has none of its own."""
        return "loss" in self.capabilities and self.pass_type.loss is Pass.loss

    @property
    def convention(self) -> Convention:
        return Convention(self.channels_first, float(self.clip_values[0]), float(self.clip_values[1]))

    @property
    def fingerprint(self) -> str:
        """A digest of the weights, the settings and the defences' declared parameters."""
        thresholds = (self.confidence, self.score_threshold, self.nms_threshold, self.max_detections)
        pipeline = ([*map(declared, self.preprocessing_operations)], vars(self.convention))
        return digest(self.model, self.class_names, self.settings(), thresholds, pipeline)

    # The ART interface.

    @property
    def model(self) -> Any:
        if self._load_model is not None:
            self.use_model(self._load_model())
        return self._model

    @property
    def native_label_is_pytorch_format(self) -> bool:
        return True

    @property
    def device(self) -> torch.device:
        return self._device

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Any size, unless one is set for the ART attacks and defences that need it."""
        return self._input_shape or ((3, -1, -1) if self.channels_first else (-1, -1, 3))

    estimator_params: ClassVar[list[str]] = [*PyTorchEstimator.estimator_params, "input_shape"]

    def predict(self, x: Images, batch_size: int = 128, **kwargs: object) -> list[dict[str, np.ndarray]]:
        """One dict of `boxes`, `labels` and `scores` per image, best first."""
        with torch.no_grad():
            queries = (self._query_outer(batch) for _, batch in self._spans(x, batch_size))
            return [found.to_dict() for query in queries for found in query.predictions()]

    def loss_gradient(self, x: Images, y: Targets, *, components: Sequence[str] | None = None, **kwargs: object) -> Any:
        """The gradient of each image's own loss, or of its named `components`, shaped like `x`."""
        self.require("loss", needed_by="a gradient")
        targets, gradients = as_targets(y, len(x)), []
        with torch.inference_mode(False), torch.enable_grad(), allowing_shortcuts():
            for place, batch in self._spans(x):
                images = self.convention.checked(batch, self.device).detach().clone().requires_grad_()
                losses = self.query(self.convention.to_inner(images)).losses(targets[place])
                gradients.append(input_gradient(_total(losses, components), images))
        return joined_like(x, gradients)

    def compute_losses(self, x: Images, y: Targets) -> dict[str, Any]:
        """The loss by component, summed over the batch."""
        return {name: _like(x, loss.sum()) for name, loss in self._losses(x, y).items()}

    def compute_loss(
        self,
        x: Images,
        y: Targets,
        *,
        reduction: str = "sum",
        components: Sequence[str] | None = None,
        **kwargs: object,
    ) -> Any:
        """The loss summed over the batch, or per image with `reduction="none"`. A tensor keeps its graph."""
        if reduction not in ("sum", "mean", "none"):
            raise unknown_name("reduction", reduction, ("sum", "mean", "none"))
        loss = _total(self._losses(x, y), components)
        return _like(x, loss if reduction == "none" else getattr(loss, reduction)())

    def get_activations(self, *args: object, **kwargs: object) -> np.ndarray:
        raise NotImplementedError("use detector.query(images).features()")

    def fit(self, *args: object, **kwargs: object) -> None:
        raise NotImplementedError("use art_od.defences.adversarial_fine_tuning")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, {len(self.class_names)} classes, device={self.device})"

    def _use_fast_layers(self) -> None:
        """A back end's own rewriting of the accelerated copy, which `self.model` is."""

    def _losses(self, x: Images, y: Targets) -> dict[str, Tensor]:
        self.require("loss")
        targets = as_targets(y, len(x))
        parts = [self._query_outer(batch).losses(targets[place]) for place, batch in self._spans(x)]
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def _spans(self, x: Any, batch_size: int = _LARGEST_BATCH) -> list[tuple[slice, Any]]:
        return spans(x, min(batch_size, _LARGEST_BATCH))

    def _query_outer(self, batch: Any) -> Query:
        return self.query(self.convention.to_inner(self.convention.checked(batch, self.device)))

    def _note_device(self, device: torch.device) -> None:
        self._device, self._device_type = device, "cpu" if device.type == "cpu" else "gpu"

    def _check_params(self) -> None:
        if self._clip_values is None:
            raise UsageError("a detector needs clip_values, the range of its images")
        if self.postprocessing_defences is not None:
            raise UsageError("ART's postprocessing defences work on class scores, not on detections")
        super()._check_params()


def mixes_sizes(*detectors: Detector) -> bool:
    """Whether they can be given images on a canvas, or excerpts. A `query` of their own may need whole images."""
    return all(type(each).query is Detector.query and "query" not in vars(each) for each in detectors)


def as_targets(y: Any, count: int) -> list[Detections]:
    """ART's `y` for `count` images, copied so that the caller's labels stay as they are."""
    if y is None or isinstance(y, Mapping) or len(y) != count:
        raise UsageError(f"y must be a list of {count} dicts with 'boxes' and 'labels', one for each image")
    return [each if isinstance(each, Detections) else Detections.from_dict(each) for each in y]


def input_gradient(values: Tensor, images: Tensor) -> Tensor:
    """The gradient of `values.sum()`; zero where it does not depend on `images`, as some losses do with no target."""
    if not values.requires_grad:
        return torch.zeros_like(images)
    return torch.autograd.grad(values.sum(), images, materialize_grads=True)[0]


def _total(losses: dict[str, Tensor], components: Sequence[str] | None) -> Tensor:
    for name in components or ():
        if name not in losses:
            raise unknown_name("loss component", name, losses)
    return torch.stack([losses[name] for name in components or losses]).sum(0)


def _like(x: Any, value: Tensor) -> Any:
    return value if isinstance(x, Tensor) else value.detach().cpu().numpy()
