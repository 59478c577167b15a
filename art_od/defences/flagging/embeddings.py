"""What a detector's classifier saw of each detection."""

import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from art_od.core.detections import Detections
from art_od.core.errors import UsageError
from art_od.estimators.detector import Detector
from art_od.estimators.query import source_candidates
from art_od.metrics.fooling import CONFIDENCE

# What torchvision, MMDetection and transformers call the layer that classifies each region or query.
_CLASSIFIER = re.compile(r"(^|\.)(cls_score|fc_cls|class_labels_classifier|(class_embed|cls_branches)\.\d+)$")


@dataclass(frozen=True, eq=False)
class Embedded:
    found: Detections
    embeddings: Tensor
    """(K, D)."""
    classifier: nn.Module
    is_softmax: bool

    def probabilities(self, embeddings: Tensor) -> Tensor:
        logits = self.classifier(embeddings)
        return logits.softmax(-1) if self.is_softmax else logits.sigmoid()


def classifiers(detector: Detector) -> list[nn.Module]:
    named = detector.model.named_modules(remove_duplicate=False)
    found = [module for name, module in named if _CLASSIFIER.search(name) and not isinstance(module, nn.Conv2d)]
    if not found or "candidates" not in detector.capabilities:
        raise UsageError(f"{detector.name} has no embedding for each detection; use a two-stage detector or a DETR")
    return list(dict.fromkeys(found))


@torch.no_grad()
def embed(detector: Detector, image: Tensor) -> Embedded:
    """The detections above 0.3 in an 8-bit image (3, H, W)."""
    calls: list[Any] = []
    hooks = [each.register_forward_pre_hook(lambda *call: calls.append(call)) for each in classifiers(detector)]
    try:
        query = detector.query(image[None] / 255)
        (candidates,) = query.candidates()
    finally:
        for hook in hooks:
            hook.remove()
    found, (classifier, (inputs, *_)) = query.predictions()[0].above(CONFIDENCE), calls[-1]
    # A head that serves several decoder layers at once has the final one last.
    embeddings = inputs.reshape(-1, inputs.shape[-1])[-len(candidates.boxes) :]
    chosen = source_candidates(found, candidates) if len(found) else found.labels
    return Embedded(found.to("cpu"), embeddings[chosen], classifier, candidates.has_background)
