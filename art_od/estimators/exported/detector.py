"""A detector made of a network, a layout and a preparation."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import batched_nms, clip_boxes_to_image

from art_od.core.batching import Size
from art_od.core.detections import Detections, moved
from art_od.core.devices import sent
from art_od.core.errors import UsageError
from art_od.estimators.capabilities import NEVER, Candidates, Pass
from art_od.estimators.detector import Detector
from art_od.estimators.exported.layouts.base import Layout
from art_od.estimators.exported.network import Network, Trace
from art_od.estimators.exported.preparation import Placement, Preparation
from art_od.estimators.frames import Frame
from art_od.estimators.norm_gradients import straighten_norm_gradients
from art_od.estimators.query import usable

_BEFORE_NMS = (2_000, 30_000)  # The last is the limit of Ultralytics' validation.


class ExportedPass(Pass):
    @classmethod
    def frame(cls, detector: Any, size: Size) -> Frame:
        frame = detector.preparation.frame(size)
        return frame if detector.layout.clips else replace(frame, clips=())

    @cached_property
    def placement(self) -> Placement:
        return self.detector.preparation.apply(self.images)

    @cached_property
    def traces(self) -> list[Trace]:
        traces = self.model.traces(self.placement.pixels, only_before_nms=self.detector.reads_before_nms)
        if self.model.has_norms:
            straighten_norm_gradients(each for trace in traces for each in (*trace.outputs, *trace.before_nms))
        return traces

    @cached_property
    def shipped(self) -> list[Candidates | Detections]:
        if self.model.is_traced_apart:
            return _for_each(self._decoded, self.model.shipped_to_host(self.placement.pixels))
        return _for_each(self._decoded, [[each.detach() for each in trace.outputs] for trace in self.traces])

    def predictions(self) -> list[Detections]:
        found = [each if isinstance(each, Detections) else self._chosen(each) for each in self.shipped]
        return moved([self._clipped(each) for each in found], self.images.device)

    def candidates(self) -> list[Candidates]:
        # Where no gradient is wanted, the run that gave the predictions may serve.
        if "shipped" in vars(self) and not torch.is_grad_enabled() and isinstance(self.shipped[0], Candidates):
            return [_sent(self._clipped(each), self.images.device) for each in self.shipped]
        outputs = [trace.before_nms if self.detector.reads_before_nms else trace.outputs for trace in self.traces]
        found = _for_each(lambda own: self._clipped(self._decoded(own)), outputs)
        return [each if isinstance(each, Candidates) else self._spread(each) for each in found]

    def features(self) -> list[list[Tensor]]:
        return [trace.stages for trace in self.traces]

    def _clipped(self, found: Any) -> Any:
        if not self.detector.layout.clips:
            return found
        return replace(found, boxes=clip_boxes_to_image(found.boxes, self.size))

    def _decoded(self, outputs: list[Tensor]) -> Candidates | Detections:
        height, width = self.placement.pixels.shape[-2:]
        found = self.detector.layout.read(outputs, (height, width))
        return replace(found, boxes=self.placement.back(found.boxes))

    def _chosen(self, candidates: Candidates) -> Detections:
        detector, scores = self.detector, candidates.scores
        if scores.isnan().any():
            raise UsageError("the detector gave a score that is NaN")
        is_reported = scores > detector.score_threshold
        if not detector.layout.every_label:
            is_reported &= torch.arange(scores.shape[1], device=scores.device) == scores.argmax(1, keepdim=True)
        index, labels = is_reported.nonzero(as_tuple=True)
        found = Detections(boxes=candidates.boxes[index], labels=labels, scores=scores[index, labels])
        if detector.nms_threshold is None:
            return found
        for count in _BEFORE_NMS:  # Worse boxes cannot change the best, so a few mostly suffice.
            best = found.best(count)
            best = best[batched_nms(best.boxes, best.scores, best.labels, detector.nms_threshold)]
            if len(best) >= detector.max_detections or len(found) <= count:
                break
        return best

    def _spread(self, rows: Detections) -> Candidates:
        """Rows that have a score for one label only, as candidates."""
        classes = len(self.detector.class_names)
        own = Candidates.from_scores(
            rows.boxes, (rows if torch.is_grad_enabled() else usable(rows, classes)).scores[:, None]
        )
        is_own = torch.arange(classes, device=rows.labels.device) == rows.labels[:, None]
        return replace(own, logits=own.logits.where(is_own, NEVER))


def _for_each(decode: Callable[[list[Tensor]], Any], outputs: list[list[Tensor]]) -> list[Any]:
    """`decode` of each image's outputs. A device does all at once, unless that has to read their values."""
    if len(outputs) == 1 or outputs[0][0].is_cpu:
        return list(map(decode, outputs))
    decoded = []

    def tensors(*own: Tensor) -> dict[str, Tensor]:
        decoded.append(decode(list(own)))
        return _tensors_of(decoded[0])

    try:
        stacks = torch.vmap(tensors)(*(torch.stack(own) for own in zip(*outputs, strict=True)))
    except RuntimeError:
        return list(map(decode, outputs))
    of_images = zip(*(each.unbind() for each in stacks.values()), strict=True)
    return [replace(decoded[0], **dict(zip(stacks, own, strict=True))) for own in of_images]


def _tensors_of(found: Candidates | Detections) -> dict[str, Tensor]:
    return {name: value for name, value in vars(found).items() if isinstance(value, Tensor)}


def _sent(found: Any, device: torch.device) -> Any:
    return replace(found, **{name: sent(value, device) for name, value in _tensors_of(found).items()})


class ExportedDetector(Detector):
    pass_type = ExportedPass
    twin_difference: float | None = None
    """How far the twin that gives the gradients was from the file, when it was loaded."""

    def __init__(
        self,
        network: Network,
        layout: Layout,
        preparation: Preparation,
        *,
        layout_name: str,
        class_names: Sequence[str],
        nms: float | None,
        reads_before_nms: bool,
    ) -> None:
        super().__init__(network, class_names=class_names)
        self.layout, self.layout_name, self.preparation = layout, layout_name, preparation
        self.reads_before_nms, self.confidence = reads_before_nms, layout.confidence
        self.nms_threshold, self.uses_nms = nms, nms is not None or network.has_nms  # type: ignore[assignment]
        self.has_own_threshold, self._has_stages = network.has_nms, network.has_stages
        self.reports_best_label = not layout.every_label and not network.has_nms
        self.file_suffixes = network.suffixes
        self.lacks_gradients, self.rounds_inside = network.no_gradient, network.precision == "int8"

    @property
    def capabilities(self) -> frozenset[str]:
        if self.lacks_gradients:
            return frozenset({"predictions"})
        return super().capabilities - (set() if self._has_stages else {"features"})

    def settings(self) -> dict[str, Any]:
        return {"layout": self.layout_name, "preparation": self.preparation, "network": self.model.identity()}

    def changing_weights(self) -> AbstractContextManager[None]:
        return self.model.changing_weights()

    def write(self, path: Path) -> None:
        self.model.write(path)
