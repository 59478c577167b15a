"""An Ultralytics model's layers, regrouped as backbone, neck and the one head that reports."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from art_od import UsageError
from art_od_ultralytics.library import loss, modules, tal

# Heads whose boxes are upright. Masks and keypoints are left out.
_HEADS = ("Detect", "v10Detect", "Segment", "Segment26", "Pose", "Pose26", "WorldDetect")


class Layers(nn.Module):
    """Consecutive layers, each of which reads the previous output (-1) or earlier ones by their index."""

    def __init__(self, layers: Iterable[nn.Module], keep: Iterable[int]) -> None:
        super().__init__()
        self.layers: Any = nn.ModuleList(layers)
        self.keep = frozenset(keep)

    def forward(self, earlier: Mapping[int, Any], text: Tensor | None = None) -> dict[int, Any]:
        """The outputs that are in `keep`, by index, and the last one as -1. YOLO-World's layers read `text` too."""
        outputs = dict(earlier)
        for layer in self.layers:
            inputs = _inputs(layer.f, layer.i, outputs)
            if isinstance(layer, modules.ImagePoolingAttn):
                text, outputs[-1] = layer(inputs, text), inputs
            else:
                outputs[-1] = layer(inputs, text) if isinstance(layer, modules.C2fAttn) else layer(inputs)
            if layer.i in self.keep:
                outputs[layer.i] = outputs[-1]
        return {index: output for index, output in outputs.items() if index == -1 or index in self.keep}


class Trunk(nn.Module):
    def __init__(self, model: Mapping[str, Any]) -> None:
        """`model` holds the attributes of an Ultralytics model, whose layers this takes over."""
        super().__init__()
        *layers, head = model["_modules"]["model"]
        if model["yaml"].get("channels", 3) != 3:
            raise UsageError(f"it takes {model['yaml']['channels']} channels, not RGB")
        depth = len(model["yaml"]["backbone"])
        self.stage_ends = _stage_ends(layers[:depth])
        self.head_sources, self.head_index = head.f, head.i
        self.backbone = Layers(layers[:depth], keep=[*model["save"], *self.stage_ends])
        self.neck = Layers(layers[depth:], keep=model["save"])

    def levels(self, backbone_outputs: Mapping[int, Any], text: Tensor | None = None) -> list[Tensor]:
        """What the head reads."""
        return _inputs(self.head_sources, self.head_index, self.neck(backbone_outputs, text))


class Network(Trunk):
    text: Any

    def __init__(self, model: Mapping[str, Any], settings: Mapping[str, Any], *, nms: bool) -> None:
        head = model["_modules"]["model"][-1]
        if not isinstance(head, modules.Detect) or type(head).__name__ not in _HEADS:
            raise UsageError(f"its head is {type(head).__name__}; supported are {', '.join(_HEADS)} and RTDETRDecoder")
        super().__init__(model)
        has_one_to_one = getattr(head, "one2one_cv2", None) is not None
        if not nms and not has_one_to_one:
            raise UsageError("nms=false needs a model with an end-to-end head, such as YOLOv10 or YOLO26")
        # Fusing a model for end-to-end use removes its other head.
        self.end_to_end = has_one_to_one and (not nms or head.cv2 is None)
        self.box_branches = head.one2one_cv2 if self.end_to_end else head.cv2
        self.class_branches = head.one2one_cv3 if self.end_to_end else head.cv3
        self.dfl = head.dfl
        self.register_buffer("stride", head.stride.float())
        self.strides = tuple(head.stride.float().tolist())
        self.register_buffer("class_weights", model.get("class_weights"))
        self.nc, self.reg_max = head.nc, head.reg_max
        self.args = SimpleNamespace(**{gain: settings[gain] for gain in ("box", "cls", "dfl")})
        is_prompted = isinstance(head, modules.WorldDetect)
        # YOLO-World scores each cell against the embeddings of its classes' names, which the model holds.
        self.register_buffer("text", model["txt_feats"].detach().clone() if is_prompted else None)
        if is_prompted:
            self.contrasts, self.nc = head.cv4, self.text.shape[1]

    @property
    def model(self) -> list["Network"]:
        """Ultralytics' loss reads the head's strides and sizes from `model.model[-1]`."""
        return [self]

    def criterion(self) -> Any:
        return loss.E2ELoss(self).one2one if self.end_to_end else loss.v8DetectionLoss(self)

    def head(self, backbone_outputs: Mapping[int, Any]) -> dict[str, Any]:
        """The raw outputs in the form that the loss takes: `boxes` and `scores` as (N, channels, anchors)."""
        text = None if self.text is None else self.text.expand(len(backbone_outputs[-1]), -1, -1)
        levels = self.levels(backbone_outputs, text)
        boxes, scores = (
            [branch(level) for branch, level in zip(branches, levels, strict=True)]
            for branches in (self.box_branches, self.class_branches)
        )
        if text is not None:
            scores = [contrast(level, text) for contrast, level in zip(self.contrasts, scores, strict=True)]
        joined = [torch.cat([level.flatten(2) for level in maps], 2) for maps in (boxes, scores)]
        return {"boxes": joined[0], "scores": joined[1], "feats": levels}

    def decode(self, outputs: Mapping[str, Any]) -> Tensor:
        """(N, anchors, 4): x1, y1, x2, y2 in the pixels of the network's input."""
        levels = outputs["feats"]
        points, strides = _anchors(
            tuple(each.shape[2:] for each in levels), self.strides, levels[0].dtype, levels[0].device
        )
        return tal.dist2bbox(self.dfl(outputs["boxes"]).transpose(1, 2), points, xywh=False) * strides


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def _anchors(
    shapes: tuple[Any, ...], strides: tuple[float, ...], dtype: torch.dtype, device: torch.device
) -> list[Tensor]:
    """Made once, since Ultralytics waits for the device several times on each level."""
    levels = [torch.empty(1, 1, *shape, dtype=dtype) for shape in shapes]
    return [each.to(device) for each in tal.make_anchors(levels, torch.tensor(strides), 0.5)]


def _inputs(sources: int | list[int], reader: int, outputs: Mapping[int, Any]) -> Any:
    """What the layer at index `reader` takes. Negative sources count back from it."""
    if not isinstance(sources, int):
        return [_inputs(source, reader, outputs) for source in sources]
    return outputs[sources if sources >= -1 else reader + sources]


def _stage_ends(backbone: list[Any]) -> list[int]:
    """The last layer at each resolution from a quarter down: those before a strided one, and the very last."""
    strided = [layer.i for layer in backbone if any(_halves(part) for part in layer.modules())]
    return [*(index - 1 for index in strided[2:]), backbone[-1].i]


def _halves(part: nn.Module) -> bool:
    return isinstance(part, nn.Conv2d | nn.MaxPool2d) and part.stride in (2, (2, 2))
