"""Building a detector from a torchvision builder's name, or from a model in memory."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torchvision.models import detection, get_model, get_model_weights, list_models

from art_od.core.errors import UsageError, one_line, unknown_name
from art_od.estimators.checkpoints import read_checkpoint, read_class_names, weights_in
from art_od.estimators.torchvision.base import TorchvisionDetector
from art_od.estimators.torchvision.one_stage import FcosDetector, RetinaNetDetector, SsdDetector
from art_od.estimators.torchvision.rebuilding import count_labels, rebuild
from art_od.estimators.torchvision.two_stage import RcnnDetector

_BACKGROUND = "__background__"
_UNKNOWN_EPSILON = (
    "the checkpoint does not record its norms' epsilon, so 0 was taken, as after fine-tuning the official weights; "
    "norm_eps=0 confirms that, and norm_eps=1e-5 is right if training began from an ImageNet backbone"
)
# By `forward`, because a subclass that replaces it may no longer be the sum of the parts that the passes call.
_FAMILIES: dict[Any, type[TorchvisionDetector]] = {
    detection.FasterRCNN.forward: RcnnDetector,
    detection.RetinaNet.forward: RetinaNetDetector,
    detection.FCOS.forward: FcosDetector,
    detection.ssd.SSD.forward: SsdDetector,
}


def load(
    target: str,
    *,
    weights: str | Path | None = None,
    classes: str | Path | Sequence[str] | None = None,
    trust_pickle: bool = False,
    min_size: int | None = None,
    max_size: int | None = None,
    norm_eps: float | None = None,
) -> TorchvisionDetector:
    """A torchvision detector by its builder's name, with the official weights or your own checkpoint."""
    if target not in (builders := list_models(detection)):
        raise unknown_name("torchvision detector", target, builders)
    for option, size in (("min_size", min_size), ("max_size", max_size)):
        if size is not None and target.startswith("ssd"):
            raise UsageError(f"{option}: {target} has a fixed input size")
        if size is not None and size < 32:
            raise UsageError(f"{option} must be at least 32 pixels, not {size}")
    if norm_eps is not None and (weights is None or norm_eps < 0):
        raise UsageError("norm_eps goes with weights=FILE, and cannot be negative")
    names = None if classes is None else read_class_names(classes)
    doubts: tuple[str, ...] = ()
    knows_size = True
    if weights is None:
        model, official_names = _official(target)
        names = names or official_names
    else:
        model, doubts, knows_size = _fine_tuned(target, weights, trust_pickle, norm_eps)
    labels = count_labels(model.state_dict())
    if names is None:
        raise UsageError(
            f"{weights}: a checkpoint does not name its {labels} labels; add classes=FILE, one name a line"
        )
    if _FAMILIES[type(model).forward].has_background and len(names) + 1 == labels and _BACKGROUND not in names:
        names = [_BACKGROUND, *names]
    model.transform.min_size = (min_size,) if min_size else model.transform.min_size
    model.transform.max_size = max_size or model.transform.max_size
    notes = []
    if not knows_size and not target.startswith("ssd") and None in (min_size, max_size):
        sizes = f"min_size={model.transform.min_size[-1]},max_size={model.transform.max_size}"
        notes.append(f"a checkpoint does not record its input's size, so {sizes} was assumed; give the deployed ones")
    detector = from_module(model.eval().requires_grad_(False), class_names=names)
    return detector.with_changes(loading_doubts=doubts, loading_notes=tuple(notes))


def _downloads(target: str, *, weights: str | Path | None = None, **options: Any) -> list[str]:
    official = weights is None and target in list_models(detection)
    return [get_model_weights(target)["DEFAULT"].url] if official else []


load.downloads = _downloads  # type: ignore[attr-defined]


def is_supported(model: Any) -> bool:
    return isinstance(model, nn.Module) and type(model).forward in _FAMILIES


def from_module(model: nn.Module, *, class_names: Sequence[str] | None = None) -> TorchvisionDetector:
    """A detector that shares `model` and never changes it. Without `class_names`, labels are named by number."""
    kind = type(model).__name__
    if not is_supported(model):
        raise UsageError(f"{kind} does not use the forward of torchvision's Faster R-CNN, RetinaNet, FCOS or SSD")
    labels = count_labels(model.state_dict())
    if class_names is None:
        if labels is None:
            raise UsageError(f"this {kind} has a head of its own, so it needs class_names")
        class_names = [str(label) for label in range(labels)]
    detector = _FAMILIES[type(model).forward](model, class_names=class_names)
    if labels not in (None, len(class_names)):
        raise UsageError(
            f"this {kind} has {labels} labels, but {len(class_names)} classes are named; "
            f"name every label from 0, with {_BACKGROUND} for one that is not an object"
        )
    return detector


def _official(builder: str) -> tuple[Any, list[str]]:
    weights = get_model_weights(builder)["DEFAULT"]
    try:
        # The builder unpickles without restriction, so the file is first fetched and read as plain tensors.
        weights.get_state_dict(check_hash=True, weights_only=True)
        model = get_model(builder, weights=weights)
    except Exception as error:
        raise UsageError(
            f"torchvision:{builder}: cannot download or read the official weights ({one_line(error)}); "
            f"save {weights.url} in {Path(torch.hub.get_dir(), 'checkpoints')}, or add weights=FILE"
        ) from error
    return model, [_BACKGROUND, *weights.meta["categories"][1:]]


def _fine_tuned(
    builder: str, path: str | Path, trusted: bool, norm_eps: float | None
) -> tuple[Any, tuple[str, ...], bool]:
    """The model, doubts about its norms, and whether the file has its input's size."""
    checkpoint = read_checkpoint(path, trust_pickle=trusted)
    whole: Any = checkpoint.get("model") if isinstance(checkpoint, dict) else checkpoint
    whole = getattr(whole, "module", whole)
    if is_supported(whole) and norm_eps is None:  # It has its own size, anchors, mean and thresholds.
        return whole.float(), (), True
    if is_supported(whole):
        raise UsageError(f"{path}: this whole model has its norms' epsilon already, so leave norm_eps out")
    try:
        model = rebuild(builder, weights_in(checkpoint), norm_eps=norm_eps)
    except UsageError as error:
        raise UsageError(f"{path}: not a checkpoint of {builder}: {error}") from error
    is_guessed = norm_eps is None and any(getattr(layer, "eps", None) == 0 for layer in model.modules())
    return model, (_UNKNOWN_EPSILON,) if is_guessed else (), False
