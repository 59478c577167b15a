"""Changes to a model's config, and to the model built from it, that give it a repeatable loss and an input gradient."""

from collections.abc import Iterator
from typing import Any

from mmengine import Config

from art_od.estimators.mmdet.catalogue import find_model


def sections(config: Any) -> Iterator[dict[str, Any]]:
    """Every dict in `config`, outer ones first."""
    if isinstance(config, dict):
        yield config
    for part in config.values() if isinstance(config, dict) else config if isinstance(config, list | tuple) else ():
        yield from sections(part)


def type_of(section: dict[str, Any]) -> str:
    """A section's `type`, which may be a class, a name, or a name with a scope."""
    kind = section.get("type", "")
    return getattr(kind, "__name__", str(kind)).rpartition(".")[2]


def repair_config(model: Any) -> None:
    for section in sections(model):
        _repair_section(section)
    if "roi_head" in model:
        # Targets have no masks, and these parts have no say in the boxes.
        for name in ("mask_head", "mask_roi_extractor", "mask_iou_head", "point_head"):
            model.roi_head.pop(name, None)
        # Without them the first two are the standard head. The third only adds retuning itself as it sees losses.
        if type_of(model.roi_head) in ("PointRendRoIHead", "MaskScoringRoIHead", "DynamicRoIHead"):
            model.roi_head.type = "StandardRoIHead"
    if type_of(model) == "GLIP" and "loss_bbox" not in model.bbox_head:
        # The zero-shot configs name no losses, and the defaults do not fit the head.
        trained = _model_config("glip_atss_swin-t_a_fpn_dyhead_16xb2_ms-2x_funtune_coco")
        model.bbox_head.update({name: part for name, part in trained.bbox_head.items() if name.startswith("loss_")})
        model.train_cfg = trained.train_cfg
    if type_of(model) == "GroundingDINO" and not model.get("train_cfg"):
        # The zero-shot configs have no matcher.
        model.train_cfg = _model_config("grounding_dino_swin-t_finetune_16xb2_1x_coco").train_cfg


def repair_model(model: Any) -> None:
    head = getattr(model, "bbox_head", None)
    if head is not None and not hasattr(head, "loss_cls"):
        head.loss_cls = None  # SSD's head never sets it, and `predict` reads it.


def _repair_section(section: dict[str, Any]) -> None:
    # Initial weights for training would be downloaded, only to be replaced.
    if section.get("pretrained"):
        section["pretrained"] = None
    if any("checkpoint" in each for each in sections(section.get("init_cfg"))):
        section["init_cfg"] = None
    # Recomputing activations in the backward pass breaks `autograd.grad`, or needs fairscale.
    for name in {"with_cp", "use_checkpoint", "num_cp"} & section.keys():
        section[name] = False
    # In eval mode this is plain batch norm, under the same parameter names, but it insists on a GPU.
    if type_of(section) in ("SyncBN", "MMSyncBN", "SyncBatchNorm"):
        section["type"] = "BN"
    # Libra R-CNN's sampler makes this change itself on first use, so that the first loss differs from the rest.
    if type_of(section) == "IoUBalancedNegSampler":
        section["floor_thr"] = max(section.get("floor_thr", -1), 0)


def _model_config(name: str) -> Any:
    return Config.fromfile(find_model(name).config).model
