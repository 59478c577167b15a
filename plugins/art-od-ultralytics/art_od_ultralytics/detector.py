"""The detector: Ultralytics' letterbox, post-processing and training loss, differentiable in the image."""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torchvision.ops import batched_nms, box_convert, clip_boxes_to_image

from art_od import Candidates, Detections, Detector, Frame, Pass
from art_od_ultralytics.network import Trunk

_GREY = 114 / 255
_MOST_BEFORE_NMS = 30_000


def beside(boxes: Tensor, values: tuple[float, ...]) -> Tensor:
    """`values` on the device of `boxes`, copied there once, since each copy waits for that device."""
    return _on_device(values, boxes.dtype, boxes.device)


@lru_cache(maxsize=1024)
@torch.inference_mode(False)
def _on_device(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=dtype, device=device)


class Letterbox:
    """Scaling an image to fit `limit`, then padding it evenly to a multiple of `stride`. Sizes are (height, width)."""

    def __init__(self, size: tuple[int, int], limit: tuple[int, int], stride: int) -> None:
        scale = min(limit[0] / size[0], limit[1] / size[1])
        height, width = (max(round(side * scale), 1) for side in size)
        extra_rows, extra_columns = -height % stride, -width % stride
        left, top = extra_columns // 2, extra_rows // 2
        margins = (left, extra_columns - left, top, extra_rows - top)
        self.frame = Frame(
            inner=(height, width),
            border=margins,
            fill=(_GREY,) * 3,
            interpolation="linear",
            clips=("predictions", "candidates"),
        )
        self._offset, self._gain = (left, top) * 2, (width / size[1], height / size[0]) * 2

    def __call__(self, images: Tensor) -> Tensor:
        return self.frame.apply(images)

    def into(self, boxes: Tensor) -> Tensor:
        return boxes * beside(boxes, self._gain) + beside(boxes, self._offset)

    def out_of(self, boxes: Tensor) -> Tensor:
        return (boxes - beside(boxes, self._offset)) / beside(boxes, self._gain)


class TrunkPass(Pass):
    pixels: Any

    @cached_property
    def stages(self) -> dict[int, Any]:
        return self.model.backbone({-1: self.pixels})

    @cached_property
    def outputs(self) -> Any:
        return self.model.head(self.stages)

    def features(self) -> list[list[Tensor]]:
        return [list(maps) for maps in zip(*(self.stages[index] for index in self.model.stage_ends), strict=True)]


class YoloPass(TrunkPass):
    @classmethod
    def frame(cls, detector: Any, size: tuple[int, int]) -> Frame:
        return Letterbox(size, detector.size, detector.stride).frame

    @cached_property
    def letterbox(self) -> Letterbox:
        return Letterbox(self.size, self.detector.size, self.detector.stride)

    @cached_property
    def pixels(self) -> Tensor:
        return self.letterbox(self.images)

    @cached_property
    def boxes(self) -> Tensor:
        return self.model.decode(self.outputs)

    def candidates(self) -> list[Candidates]:
        return Candidates.from_sigmoid(self._in_image(self.boxes), self.outputs["scores"].mT).unbind()

    def predictions(self) -> list[Detections]:
        select = self._top_pairs if self.model.end_to_end else self._after_nms
        found = []
        for boxes, scores in zip(self.boxes.detach(), self.outputs["scores"].detach().sigmoid(), strict=True):
            labels, anchors = select(boxes, scores)
            found.append(
                Detections(boxes=self._in_image(boxes[anchors]), labels=labels, scores=scores[labels, anchors])
            )
        return found

    def loss(self, targets: list[Detections]) -> list[dict[str, Tensor]]:
        criterion, losses = self.model.criterion(), []
        height, width = self.pixels.shape[-2:]
        for index, target in enumerate(targets):
            alone = {name: self.outputs[name][index : index + 1] for name in ("boxes", "scores")}
            shares = self.letterbox.into(target.boxes) / beside(target.boxes, (width, height) * 2)
            batch = {
                "batch_idx": torch.zeros_like(target.scores),
                "cls": target.labels.float(),
                "bboxes": box_convert(shares, "xyxy", "cxcywh"),
            }
            parts, _ = criterion({**self.outputs, **alone}, batch)
            losses.append(dict(zip(criterion.loss_names, parts, strict=True)))
        return losses

    def _after_nms(self, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        """The labels and anchors to report. As in Ultralytics' validation, an anchor may stand for several classes."""
        anchors, labels = (self.detector.score_threshold < scores.T).nonzero(as_tuple=True)
        best = scores[labels, anchors].argsort(descending=True, stable=True)[:_MOST_BEFORE_NMS]
        anchors, labels = anchors[best], labels[best]
        kept = batched_nms(boxes[anchors] - boxes.min(), scores[labels, anchors], labels, self.detector.nms_threshold)
        return labels[kept], anchors[kept]

    def _top_pairs(self, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        pairs = scores.flatten().topk(min(self.detector.max_detections, len(boxes))).indices
        return pairs // len(boxes), pairs % len(boxes)

    def _in_image(self, boxes: Tensor) -> Tensor:
        return clip_boxes_to_image(self.letterbox.out_of(boxes), self.size)


class YoloDetector(Detector):
    pass_type: ClassVar[type[Pass]] = YoloPass
    # The defaults of Ultralytics' `predict`.
    confidence = score_threshold = 0.25
    nms_threshold = 0.7
    max_detections = 300

    def __init__(self, model: Trunk, *, class_names: Sequence[str], size: int | Sequence[int], name: str) -> None:
        super().__init__(model, class_names=class_names, name=name)
        self.uses_nms = not model.end_to_end
        self.stride = max(int(model.get_buffer("stride").max()), 32)
        sides = [size] if isinstance(size, int) else size
        self.size = tuple(math.ceil(side / self.stride) * self.stride for side in (sides[0], sides[-1]))

    def settings(self) -> dict[str, Any]:
        network = self.model
        return {"size": self.size, "end_to_end": network.end_to_end, "gains": network.args, "layers": str(network)}

    def bfloat16_modules(self) -> list[nn.Module]:
        network = self.model
        towers = [block for branch in (*network.box_branches, *network.class_branches) for block in branch[:-1]]
        return [network.backbone, network.neck, *towers]
