"""Building a detector from a config and a checkpoint."""

import copy
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_url, try_to_load_from_cache
from mmdet.models import BaseDetector
from mmdet.registry import DATASETS, MODELS
from mmengine import Config, ConfigDict, DefaultScope

from art_od.core.errors import UsageError, one_line
from art_od.core.identity import seeded
from art_od.estimators.checkpoints import read_class_names
from art_od.estimators.detector import Detector
from art_od.estimators.mmdet import seeding
from art_od.estimators.mmdet import weights as checkpoints
from art_od.estimators.mmdet.catalogue import Model, find_model
from art_od.estimators.mmdet.compat import applied
from art_od.estimators.mmdet.compat.bert import without_pretrained_weights
from art_od.estimators.mmdet.compat.configs import repair_config, repair_model, sections, type_of
from art_od.estimators.mmdet.detector import GroundedDetector, MMDetector
from art_od.estimators.mmdet.geometry import Geometry

_SEEDED = "seeded"
_SMALLEST_SIZE = 32


@applied()
def load(
    target: str,
    *,
    weights: str | Path | None = None,
    classes: str | Sequence[str] | None = None,
    size: int | None = None,
    trust_pickle: bool = False,
) -> Detector:
    """An MMDetection model, by short name, name in mmdet's model index, or config file.

    `weights` is a checkpoint file, or `seeded` for untrained weights; the default is the official checkpoint.
    `classes` names the labels, or is the prompt of a text model. `size` is the shorter side of the test resize.
    """
    source = find_model(target)
    config = _read_config(source.config)
    try:
        _check_kind(config.model)
        geometry = _geometry(config, size)
    except UsageError as error:
        raise UsageError(f"mmdet:{target}: {error}") from error
    names = None if classes is None else read_class_names(classes)
    path = None if weights == _SEEDED else weights or checkpoints.fetch(_official_url(target, source))
    checkpoint = None if path is None else checkpoints.read(path, trust_pickle=trust_pickle)
    repair_config(config.model)
    names = _fit_classes(target, config, names or checkpoints.class_names_in(checkpoint), checkpoint)
    # Seeded either way: a checkpoint may lack layers that only the loss uses.
    with seeded(0, torch.device("cpu")):
        model = _build(target, config)
        if path is None:
            seeding.initialise(model)
        else:
            checkpoints.fill(model, checkpoint, path)
        model.eval()  # Some of mmdet's modules return None from this.
        model.requires_grad_(False)
        family: Any = partial(GroundedDetector, keep_prompt=bool(classes)) if _reads_text(config) else MMDetector
        detector = family(model, config.model, geometry, class_names=names, name=f"mmdet:{target}")
        if path is None:
            seeding.calibrate(detector)
    return detector


@applied()
def downloads(target: str, *, weights: str | Path | None = None, **_: Any) -> list[str]:
    """What `load` would fetch with the same arguments. Files that are already in a cache are left out."""
    source, wanted = find_model(target), []
    if weights is None and not checkpoints.cache_path(url := _official_url(target, source)).is_file():
        wanted.append(url)
    if language_model := _read_config(source.config).model.get("language_model"):
        name = language_model.get("name", "bert-base-uncased")
        files = () if Path(name).is_dir() else ("config.json", "tokenizer.json")
        wanted += [hf_hub_url(name, file) for file in files if try_to_load_from_cache(name, file) is None]
    return wanted


load.downloads = downloads


def _official_url(target: str, source: Model) -> str:
    if source.checkpoint_url is None:
        raise UsageError(f"mmdet:{target}: mmdet's model index has no checkpoint for this config; add weights=FILE")
    return source.checkpoint_url


def _read_config(path: Path) -> Any:
    try:
        config = ConfigDict(Config.fromfile(path).to_dict())
    except Exception as error:
        raise UsageError(f"{path}: cannot read this config: {one_line(error)}") from error
    if not isinstance(config.get("model"), dict):
        raise UsageError(f"{path}: this config has no `model`")
    return config


def _reads_text(config: Any) -> bool:
    return "language_model" in config.model


def _check_kind(model: Any) -> None:
    is_two_stage = "rpn_head" in model and "roi_head" in model and "panoptic_fusion_head" not in model
    if not (is_two_stage or "bbox_head" in model):
        raise UsageError(f"{type_of(model)} is not supported: it has no head that gives one image's labelled boxes")
    if any(key.startswith("teacher_") for key in model):
        raise UsageError("this config distils from a teacher; give the student's own config, and weights=FILE")


def _test_dataset(config: Any) -> Any:
    """The innermost one, where the config wraps or joins data sets."""
    loader = config.get("test_dataloader") or config.get("val_dataloader")
    return next((section for section in sections(loader) if section.get("pipeline")), {})


def _geometry(config: Any, size: int | None) -> Geometry:
    pipeline = _test_dataset(config).get("pipeline") or config.get("test_pipeline")
    if not pipeline:
        raise UsageError("this config has no test pipeline, which says how to resize images")
    geometry = Geometry.of(pipeline)
    if size is None:
        return geometry
    # SSD's last layers have no padding, and run out of pixels below its own size.
    is_ssd = "SSDNeck" in map(type_of, sections(config.model))
    if size < (smallest := min(geometry.scale) if is_ssd and geometry.scale else _SMALLEST_SIZE):
        raise UsageError(f"size={size} is too small; this model needs at least {smallest}")
    return geometry.with_size(size)


def _fit_classes(target: str, config: Any, names: list[str] | None, checkpoint: Any) -> list[str]:
    """A name for each output, with the config's heads resized to the names if the checkpoint's are."""
    model = config.model
    heads = [] if _reads_text(config) else [model.get("bbox_head"), model.get("roi_head"), model.get("mask_head")]
    counted = [section for section in sections(heads) if "num_classes" in section]
    outputs, own = counted[0]["num_classes"] if counted else 0, names or _names_in_config(config)
    # A fine-tune often names its few classes and keeps COCO's 80 outputs, of which it then trains only the first.
    if own and checkpoint is not None and len(own) < outputs:
        with seeded(0, torch.device("cpu")):
            if checkpoints.fits(_build(target, config), checkpoint):
                return [*own, *["N/A"] * (outputs - len(own))]
    if not own or (not names and counted and outputs != len(own)):
        raise UsageError(f"mmdet:{target}: neither the config nor the checkpoint names its classes; add classes=")
    for section in counted if names else ():
        section["num_classes"] = len(own)
    return own


def _names_in_config(config: Any) -> list[str] | None:
    dataset = _test_dataset(config)
    with DefaultScope.overwrite_default_scope("mmdet"):
        kind = DATASETS.get(type_of(dataset))
    return checkpoints.as_names({**getattr(kind, "METAINFO", {}), **(dataset.get("metainfo") or {})}.get("classes"))


def _build(target: str, config: Any) -> Any:
    try:
        with DefaultScope.overwrite_default_scope(config.get("default_scope") or "mmdet"), without_pretrained_weights():
            model = MODELS.build(copy.deepcopy(config.model))
    except Exception as error:
        raise UsageError(f"mmdet:{target}: cannot build this model: {one_line(error)}") from error
    if not isinstance(model, BaseDetector):
        raise UsageError(f"mmdet:{target}: {type(model).__name__} is not one of mmdet's detectors")
    repair_model(model)
    return model
