"""An mmdet model as a detector."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from torch import nn

from art_od.core.classes import is_placeholder
from art_od.core.identity import digest
from art_od.estimators.detector import Detector
from art_od.estimators.mmdet.compat.configs import sections, type_of
from art_od.estimators.mmdet.geometry import Geometry
from art_od.estimators.mmdet.passes import pass_for
from art_od.estimators.mmdet.prompts import Prompt

# The thresholds of EBAD's authors, by a part that tells the family. The first match counts.
_CONFIDENCE = {
    "GridRoIHead": 0.7,
    "BFP": 0.5,  # Libra
    "RPNHead": 0.6,
    "SSDHead": 0.6,
    "FreeAnchorRetinaHead": 0.6,
    "YOLOV3Head": 0.5,
    "RetinaHead": 0.5,
    "DETRHead": 0.4,
    "FoveaHead": 0.4,
    "FCOSHead": 0.3,
    "DeformableDETRHead": 0.3,
}
_OTHERS_CONFIDENCE = 0.2


class MMDetector(Detector):
    """It starts with the thresholds of `config`, the `model` section that `model` was built from."""

    def __init__(
        self, model: nn.Module, config: Any, geometry: Geometry, *, class_names: Sequence[str], name: str
    ) -> None:
        super().__init__(model, class_names=class_names, name=name)
        self.pass_type = pass_for(model)  # type: ignore[misc]
        self.geometry = geometry
        self._config_digest = digest(config)
        parts = set(map(type_of, sections(config)))
        self.confidence = next((score for part, score in _CONFIDENCE.items() if part in parts), _OTHERS_CONFIDENCE)
        test_cfg = config.get("test_cfg") or {}
        test_cfg = test_cfg.get("rcnn", test_cfg)
        self.score_threshold = test_cfg.get("score_thr", 0.0)
        self.uses_nms = "nms" in test_cfg
        self.max_detections = test_cfg.get("max_per_img", self.max_detections)
        self.nms_threshold = (test_cfg.get("nms") or {}).get("iou_threshold", self.nms_threshold)

    def settings(self) -> dict[str, Any]:
        return {"config": self._config_digest, "geometry": asdict(self.geometry)}

    def bfloat16_modules(self) -> list[nn.Module]:
        """The layers that give scores and boxes stay in float32, as does whatever works on proposals or queries."""
        model = self.model
        parts = [getattr(model, name, None) for name in ("backbone", "neck", "encoder")]
        head = getattr(model, "rpn_head", None) or getattr(model, "bbox_head", None)
        if head is not None:
            parts.append(getattr(head, "rpn_conv", None))
            towers = [tower for name, tower in head.named_children() if name.endswith(("_convs", "convs_bridge"))]
            parts += [block for tower in towers for block in tower.modules() if type(block).__name__ == "ConvModule"]
        return [part for part in parts if part is not None]


class GroundedDetector(MMDetector):
    """GLIP or Grounding DINO. With `keep_prompt`, its class names are the user's own choice."""

    def __init__(self, *args: Any, keep_prompt: bool, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.prompt = Prompt(self.model, self.class_names)
        self._keep_prompt = keep_prompt

    def prompted(self, class_names: Sequence[str]) -> GroundedDetector:
        names = tuple(name for name in class_names if not is_placeholder(name))
        if self._keep_prompt or names == self.class_names:
            return self
        return self.with_changes(class_names=names, prompt=Prompt(self.model, names))
