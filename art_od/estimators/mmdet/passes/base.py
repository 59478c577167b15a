"""What all families share: mmdet's own preprocessing, `predict` and `loss`, run on work that is done once."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from mmdet.structures import DetDataSample
from mmengine import ConfigDict
from mmengine.structures import InstanceData
from torch import Tensor, nn

from art_od.core.batching import Size
from art_od.core.boxes import rescale
from art_od.core.detections import Detections
from art_od.core.identity import seeded
from art_od.estimators.capabilities import CAPABILITIES, Pass
from art_od.estimators.frames import Frame
from art_od.estimators.mmdet.compat import applied
from art_od.estimators.mmdet.variants import only_image, returning, variant


class MMDetPass(Pass):
    """The network runs on the whole batch. `predict` and `loss` then run per image, on variants that replay it."""

    def __init_subclass__(cls) -> None:
        for name in CAPABILITIES:
            if getattr(cls, name) is not getattr(Pass, name):
                setattr(cls, name, applied()(getattr(cls, name)))

    @staticmethod
    def suits(model: Any) -> bool:
        raise NotImplementedError

    @classmethod
    def frame(cls, detector: Any, size: Size) -> Frame:
        return detector.geometry.frame(size)

    @cached_property
    def resized(self) -> tuple[int, int]:
        return self.detector.geometry.resized_size(self.size)

    @cached_property
    def _prepared(self) -> dict[str, Any]:
        pixels = self.detector.geometry.apply(self.images)
        factors = (self.resized[1] / self.size[1], self.resized[0] / self.size[0])
        meta = {"ori_shape": self.size, "img_shape": tuple(pixels.shape[-2:]), "scale_factor": factors}
        return self.model.data_preprocessor({"inputs": pixels, "data_samples": [DetDataSample(metainfo=meta)]}, False)

    @property
    def pixels(self) -> Tensor:
        return self._prepared["inputs"]

    @cached_property
    def meta(self) -> dict[str, Any]:
        """The sizes that mmdet's methods ask for. All images of a batch have the same."""
        return self._prepared["data_samples"][0].metainfo

    @cached_property
    def stages(self) -> Any:
        return self.model.backbone(self.pixels)

    @cached_property
    def maps(self) -> Any:
        return variant(self.model, backbone=returning(self.stages)).extract_feat(self.pixels)

    def sample(self, target: Detections | None = None) -> Any:
        """A new one for each call, since mmdet writes into it."""
        sample = DetDataSample(metainfo=self.meta)
        if target is not None:
            boxes = rescale(target.boxes, self.size, self.resized)
            sample.gt_instances = InstanceData(bboxes=boxes, labels=target.labels.clone())
        return sample

    def restored(self, boxes: Tensor) -> Tensor:
        """The network's boxes in the pixels of the image as passed."""
        return rescale(boxes, self.resized, self.size)

    def replay(self, index: int, *, training: bool) -> Any:
        """A variant of the model for image `index` alone, which takes what it can from the batch's results."""
        return variant(self.model, extract_feat=returning(only_image(self.maps, index)), training=training)

    def head(self, head: nn.Module, *, training: bool, **changes: Any) -> Any:
        """A variant of `head` that is in training mode while its layers are not, or has the detector's thresholds."""
        if not training and getattr(head, "test_cfg", None):
            changes["test_cfg"] = self.thresholds(head.test_cfg)
        return variant(head, training=training, **changes)

    def thresholds(self, test_cfg: Any) -> Any:
        """Limits are only ever widened: some heads apply them to a factor of the score, and the query applies them."""
        detector, wanted = self.detector, copy.deepcopy(ConfigDict(test_cfg))
        for name in {"score_thr", "conf_thr"} & wanted.keys():
            wanted[name] = min(wanted[name], detector.score_threshold)
        if 0 < wanted.get("max_per_img", 0) < detector.max_detections:
            wanted.max_per_img = detector.max_detections
        if "iou_threshold" in (wanted.get("nms") or ()):
            wanted.nms.iou_threshold = detector.nms_threshold
        return wanted

    def predictions(self) -> list[Detections]:
        # Made outside `no_grad`, so that a later call can still differentiate what they cache.
        models = [self.replay(index, training=False) for index in range(len(self.images))]
        with torch.no_grad():
            return [
                as_detections(model.predict(pixels[None], [self.sample()])[0].pred_instances)
                for model, pixels in zip(models, self.pixels, strict=True)
            ]

    def features(self) -> list[list[Tensor]]:
        return [list(maps) for maps in zip(*self.stages, strict=True)]


class TrainablePass(MMDetPass):
    def loss(self, targets: list[Detections]) -> list[dict[str, Tensor]]:
        losses = []
        for index, target in enumerate(targets):
            model = self.replay(index, training=True)
            # Two-stage models draw the boxes that they learn from, and the DINO family draws noise.
            with seeded(0, self.images.device), _keeping_loss_statistics(self.model):
                parts = model.loss(self.pixels[index][None], [self.sample(target)])
            losses.append({name: _total(part) for name, part in parts.items() if "loss" in name})
        names = dict.fromkeys(name for parts in losses for name in parts)
        return [{name: parts.get(name, self.images.new_zeros(())) for name in names} for parts in losses]


class _Opaque(MMDetPass):
    """For models whose heads we cannot decode, and whose maps need not have one row for each image."""

    @cached_property
    def maps(self) -> Any:
        return [self.model.extract_feat(pixels[None]) for pixels in self.pixels]

    def replay(self, index: int, *, training: bool) -> Any:
        heads = {
            name: self.head(head, training=training)
            for name, head in self.model.named_children()
            if name in ("bbox_head", "roi_head")
        }
        return variant(self.model, extract_feat=returning(self.maps[index]), training=training, **heads)


class AnyModelPass(_Opaque, TrainablePass):
    """Predictions, loss and features."""


class MaskModelPass(_Opaque):
    """Predictions and features, where the loss cannot do without masks."""

    @staticmethod
    def suits(model: Any) -> bool:
        parts = [getattr(model, "mask_head", None), getattr(getattr(model, "roi_head", None), "semantic_head", None)]
        return any(part is not None for part in parts) or hasattr(getattr(model, "bbox_head", None), "loss_mask")


def as_detections(instances: Any) -> Detections:
    return Detections(boxes=instances.bboxes, labels=instances.labels.long(), scores=instances.scores)


def inherits(instance: Any, base: type, *methods: str) -> bool:
    """Whether `instance` has these methods from `base` unchanged, so that we know what they compute."""
    return all(getattr(type(instance), name, None) is getattr(base, name) for name in methods)


def _total(part: Tensor | list[Tensor]) -> Tensor:
    """A loss term is a tensor, or a list with one for each level."""
    return torch.stack([each.mean() for each in (part if isinstance(part, list | tuple) else [part])]).sum()


@contextmanager
def _keeping_loss_statistics(model: nn.Module) -> Iterator[None]:
    """Some losses, such as GHM and Seesaw, count what they see in buffers, which would change the model."""
    losses = [module for module in model.modules() if type(module).__module__.startswith("mmdet.models.losses")]
    originals = [module._buffers for module in losses]
    for module in losses:
        module._buffers = copy.deepcopy(module._buffers)
    try:
        yield
    finally:
        for module, buffers in zip(losses, originals, strict=True):
            module._buffers = buffers
