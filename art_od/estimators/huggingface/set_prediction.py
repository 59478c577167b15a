"""A pass through any model that transformers trains with a matched set loss, which is then taken image by image."""

from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor

from art_od.core.boxes import to_centre_form
from art_od.core.detections import Detections
from art_od.estimators.huggingface.base import TransformersPass
from art_od.estimators.huggingface.rewiring import WholeGradient, stand_in


class SetPredictionPass(TransformersPass):
    backbone_path: ClassVar[str] = "model.backbone"
    cuts_gradients: ClassVar[bool] = False
    """Whether the model or its loss detaches values that depend on the image."""
    layers_first: ClassVar[bool] = True
    """Whether the decoder layers' outputs reach the loss as (layers, N, ...) rather than (N, layers, ...)."""

    @cached_property
    def stages(self) -> list[tuple[Tensor, Tensor]]:
        """The backbone's maps, each with its mask."""
        with self._gradient_mode():
            return self.model.get_submodule(self.backbone_path)(self.inputs.pixels, self.inputs.mask)

    def rewiring(self) -> dict[str, Any]:
        """The parts of the model to replace in this pass."""
        stages = self.stages
        return {self.backbone_path: lambda *_, **__: stages}

    def arguments(self) -> dict[str, Any]:
        return {"pixel_values": self.inputs.pixels, "pixel_mask": self.inputs.mask}

    @cached_property
    def loss_call(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments that the model gives its loss function: logits, labels, device, boxes and the family's own.

        Noting them, in place of computing a loss, lets one pass serve any targets and keeps the images apart.
        """
        calls = []

        def note(*args: Any, **kwargs: Any) -> tuple[None, None, None]:
            calls.append((args, kwargs))
            return None, None, None

        model = stand_in(self.model, {**self.rewiring(), "_loss_function": note})
        with self._gradient_mode():
            model(**self.arguments(), labels=[])
        return calls[0]

    def queries(self) -> tuple[Tensor, Tensor]:
        logits, _, _, boxes, *_ = self.loss_call[0]
        return logits, boxes

    def loss_weights(self) -> dict[str, float]:
        config = self.model.config
        return {"loss_ce": 1, "loss_bbox": config.bbox_loss_coefficient, "loss_giou": config.giou_loss_coefficient}

    def loss(self, targets: list[Detections]) -> list[dict[str, Tensor]]:
        return [self._loss_of_image(index, target) for index, target in enumerate(targets)]

    def features(self) -> list[list[Tensor]]:
        return [list(maps) for maps in zip(*(stage for stage, _ in self.stages), strict=True)]

    def _loss_of_image(self, index: int, target: Detections) -> dict[str, Tensor]:
        def own(value: Any) -> Any:
            if isinstance(value, Tensor) and value.ndim == 4 and self.layers_first:
                return value[:, index : index + 1]
            return value[index : index + 1] if isinstance(value, Tensor | tuple) else value

        (logits, _, *args), kwargs = self.loss_call
        labels = [{"class_labels": target.labels, "boxes": to_centre_form(target.boxes, self.inputs.frame)}]
        with self._gradient_mode():
            _, parts, _ = self.model.loss_function(
                own(logits), labels, *map(own, args), **{name: own(value) for name, value in kwargs.items()}
            )
        # Auxiliary terms, such as loss_bbox_0 and loss_bbox_enc, count towards the component that they repeat.
        return {
            name: weight * torch.stack([value for key, value in parts.items() if key.startswith(name)]).sum()
            for name, weight in self.loss_weights().items()
        }

    def _gradient_mode(self) -> AbstractContextManager[Any]:
        return WholeGradient() if self.cuts_gradients and self.images.requires_grad else nullcontext()
