"""What the families share: a processor's settings, and queries that each give class logits and one box."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

from torch import Tensor, nn

from art_od.core.batching import Size
from art_od.core.boxes import from_centre_form
from art_od.core.detections import Detections
from art_od.core.identity import digest
from art_od.estimators.capabilities import Candidates, Pass
from art_od.estimators.detector import Detector
from art_od.estimators.frames import Frame
from art_od.estimators.huggingface.inputs import Inputs, check_processor, picture_frame, resized_then_padded

_PROVENANCE = {"_name_or_path", "transformers_version", "architectures", "dtype"}


class TransformersPass(Pass):
    multiple: ClassVar[int] = 1
    """What a size that is given by its shortest edge is rounded down to."""

    @classmethod
    def frame(cls, detector: Any, size: Size) -> Frame:
        return picture_frame(size, detector.processor, cls.multiple)

    @cached_property
    def inputs(self) -> Inputs:
        return resized_then_padded(self.images, self.detector.processor, self.frame(self.detector, self.size))

    def queries(self) -> tuple[Tensor, Tensor]:
        """Logits (N, Q, C) by label, and boxes (N, Q, 4) in centre form as shares of `inputs.frame`."""
        raise NotImplementedError

    def candidates(self) -> list[Candidates]:
        logits, boxes = self.queries()
        return self.scored(from_centre_form(boxes, self.inputs.frame), logits).unbind()

    def scored(self, boxes: Tensor, logits: Tensor) -> Candidates:
        return Candidates.from_sigmoid(boxes, logits)

    def predictions(self) -> list[Detections]:
        return [self.reported(each) for each in self.candidates()]

    def reported(self, candidates: Candidates) -> Detections:
        """Each box with its best label. No family uses NMS."""
        scores, labels = candidates.scores.max(-1)
        return Detections(boxes=candidates.boxes, labels=labels, scores=scores)


class TransformersDetector(Detector):
    uses_nms = False
    processor_class: ClassVar[str]
    """The name in transformers of the family's image processor."""
    bfloat16_paths: ClassVar[tuple[str, ...]]
    """The decoder and heads, whose outputs decide the matching in the loss, stay in float32."""

    def __init__(self, model: nn.Module, processor: Any, *, class_names: Sequence[str]) -> None:
        super().__init__(model, class_names=class_names)
        check_processor(processor)
        self.processor = processor

    @property
    def reports_best_label(self) -> bool:  # type: ignore[override]
        return getattr(self.pass_type, "reported", None) is TransformersPass.reported

    @classmethod
    def default_processor_settings(cls, config: Any) -> dict[str, Any]:
        """What a model that comes without processor settings needs beyond the family's defaults."""
        return {}

    def settings(self) -> dict[str, Any]:
        return {"processor": self.processor.to_dict(), "config": digest(_essentials(self.model.config.to_dict()))}

    def bfloat16_modules(self) -> list[nn.Module]:
        parts = [self.model.get_submodule(path) for path in self.bfloat16_paths]
        return [module for part in parts for module in (part if isinstance(part, nn.ModuleList) else [part])]


def _essentials(config: Any) -> Any:
    """A configuration without the entries that tell only where it came from."""
    if not isinstance(config, dict):
        return config
    return {key: _essentials(value) for key, value in config.items() if key not in _PROVENANCE}


def patch_maps(layer_outputs: list[Tensor], pixels: Tensor, patch_size: int) -> list[list[Tensor]]:
    """A vision transformer has no stages: its patch tokens after each quarter of its layers stand for them."""
    rows, columns = (side // patch_size for side in pixels.shape[-2:])
    depths = sorted({(len(layer_outputs) * quarter - 1) // 4 for quarter in range(1, 5)})
    stages = [layer_outputs[depth][:, 1 : 1 + rows * columns].mT.unflatten(-1, (rows, columns)) for depth in depths]
    return [list(maps) for maps in zip(*stages, strict=True)]
