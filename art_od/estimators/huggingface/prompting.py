"""Detectors that look for whatever classes they are asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from art_od.core.classes import is_placeholder, real_classes
from art_od.core.detections import Detections
from art_od.core.devices import sent
from art_od.core.errors import UsageError
from art_od.estimators.capabilities import NEVER
from art_od.estimators.exported.class_names import COCO
from art_od.estimators.huggingface.base import TransformersDetector


@dataclass(frozen=True, eq=False)
class Prompt:
    """Class names as a model takes them. Placeholders, such as `N/A`, keep their label but get no phrase."""

    phrase_of_label: Tensor
    """(C,): an index among the phrases, or -1."""
    tensors: dict[str, Tensor]
    """The family's encoding of the phrases."""

    def by_label(self, logits: Tensor) -> Tensor:
        """Logits (..., phrases) as (..., C)."""
        phrases = sent(self.phrase_of_label, logits.device)
        return logits[..., phrases].masked_fill(phrases < 0, NEVER)

    def by_phrase(self, targets: list[Detections]) -> list[Detections]:
        return [target.relabelled(self.phrase_of_label) for target in targets]


class OpenVocabularyDetector(TransformersDetector):
    """Without `class_names`, it looks for COCO's 80 classes until `prompted` names others."""

    def __init__(
        self, model: nn.Module, processor: Any, tokenizer: Any, *, class_names: Sequence[str] | None = None
    ) -> None:
        super().__init__(model, processor, class_names=COCO if class_names is None else class_names)
        self.tokenizer = tokenizer
        self._has_own_prompt = class_names is not None
        self.prompt = self._prompt_for(self.class_names)

    def encode(self, phrases: list[str]) -> dict[str, Tensor]:
        """All that can be worked out from the text alone, including its `input_ids`."""
        raise NotImplementedError

    def prompted(self, class_names: Sequence[str]) -> "OpenVocabularyDetector":
        if self._has_own_prompt or tuple(class_names) == self.class_names:
            return self
        return self.with_changes(class_names=tuple(class_names), prompt=self._prompt_for(class_names))

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "tokens": self.prompt.tensors["input_ids"].tolist()}

    def _prompt_for(self, class_names: Sequence[str]) -> Prompt:
        phrases = [name.replace("_", " ").strip() for name in class_names if not is_placeholder(name)]
        if not phrases:
            raise UsageError("an open-vocabulary detector needs at least one class name to look for")
        # Every later pass reads these tensors, and one made in inference mode could not take part in a gradient.
        with torch.inference_mode(False), torch.no_grad():
            asked = real_classes(class_names)
            return Prompt(torch.where(asked, asked.cumsum(0) - 1, -1), self.encode(phrases))
