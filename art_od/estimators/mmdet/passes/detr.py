"""DETR and its descendants: a fixed set of queries, and no NMS."""

from functools import cached_property
from typing import Any

from mmdet.models import DABDETR, DETR, DINO, ConditionalDETR, DeformableDETR
from torch import Tensor

from art_od.core.boxes import from_centre_form
from art_od.core.constants import constant
from art_od.core.errors import UsageError
from art_od.estimators.capabilities import Candidates
from art_od.estimators.mmdet.passes.base import TrainablePass
from art_od.estimators.mmdet.variants import only_image, returning, variant


class DetrPass(TrainablePass):
    @staticmethod
    def suits(model: Any) -> bool:
        return type(model) in (DETR, ConditionalDETR, DABDETR, DeformableDETR, DINO)

    @cached_property
    def maps(self) -> Any:
        maps, (height, width) = super().maps, self.resized
        places = sum(each.shape[2] * each.shape[3] for each in maps)
        # Two-stage variants start each query from another place in the maps.
        if getattr(self.model, "as_two_stage", False) and places < self.model.num_queries:
            raise UsageError(
                f"{self.detector.name}: at {width}x{height} pixels an image has {places} places "
                f"for {self.model.num_queries} queries; raise size="
            )
        return maps

    @property
    def denoises(self) -> bool:
        """Whether training adds queries made from the targets, so that the loss must run the transformer itself."""
        return hasattr(self.model, "dn_query_generator")

    def run_transformer(self, samples: list[Any]) -> dict[str, Any]:
        # Without denoising, training mode only adds the encoder's proposals, as `enc_outputs_*`.
        return variant(self.model, training=not self.denoises).forward_transformer(self.maps, samples)

    @cached_property
    def states(self) -> dict[str, Any]:
        return self.run_transformer([self.sample() for _ in self.images])

    @property
    def decoder_states(self) -> dict[str, Any]:
        return {name: value for name, value in self.states.items() if not name.startswith("enc_outputs")}

    @cached_property
    def outputs(self) -> tuple[Tensor, Tensor]:
        """Logits and boxes, each (layers, N, queries, ...)."""
        return self.model.bbox_head(**self.decoder_states)

    def replay(self, index: int, *, training: bool) -> Any:
        model, head = super().replay(index, training=training), self.model.bbox_head
        if training and self.denoises:
            return variant(model, bbox_head=self.head(head, training=True))
        # The replayed head ignores the decoder's states, so only the encoder's need cutting down.
        states = self.decoder_states
        if training:
            states |= only_image({name: value for name, value in self.states.items() if name not in states}, index)
        head = self.head(head, training=training, forward=returning(only_image(self.outputs, index, dim=1)))
        return variant(model, forward_transformer=returning(states), bbox_head=head)

    def thresholds(self, test_cfg: Any) -> Any:
        """The head takes the best `max_per_img` of its scores, and fails if there are fewer."""
        wanted, queries = super().thresholds(test_cfg), self.outputs[0].shape[2]
        scores = queries * (len(self.detector.class_names) if self.model.bbox_head.loss_cls.use_sigmoid else 1)
        wanted.max_per_img = min(wanted.get("max_per_img", queries), scores)
        return wanted

    def class_logits(self) -> Tensor:
        return self.outputs[0][-1]

    def candidates(self) -> list[Candidates]:
        height, width = limits = self.meta["img_shape"]
        corners = from_centre_form(self.outputs[1][-1], limits)
        boxes = self.restored(corners.clamp(min=0).minimum(constant([width, height, width, height], corners)))
        logits = self.class_logits()
        if self.model.bbox_head.loss_cls.use_sigmoid:
            return list(map(Candidates.from_sigmoid, boxes, logits))
        return list(map(Candidates.from_softmax, boxes, logits[..., :-1], logits[..., -1]))
