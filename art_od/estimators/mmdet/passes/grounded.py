"""GLIP and Grounding DINO, which score each box against the tokens of a caption."""

from typing import Any

from torch import Tensor

from art_od.core.constants import constant
from art_od.core.detections import Detections
from art_od.estimators.capabilities import Candidates
from art_od.estimators.mmdet.passes.base import MMDetPass
from art_od.estimators.mmdet.passes.dense import DensePass, as_rows
from art_od.estimators.mmdet.passes.detr import DetrPass
from art_od.estimators.mmdet.variants import returning, variant


class _Grounded(MMDetPass):
    def text(self, count: int) -> dict[str, Tensor]:
        return self.detector.prompt.encoded_for(count, self.images.device)

    def sample(self, target: Detections | None = None) -> Any:
        sample = super().sample(target)
        sample.set_metainfo({"text": self.detector.class_names, "custom_entities": True})
        return sample

    def replay(self, index: int, *, training: bool) -> Any:
        language_model = variant(self.model.language_model, forward=returning(self.text(1)))
        return variant(super().replay(index, training=training), language_model=language_model)


class GlipPass(_Grounded, DensePass):
    """GLIP counts a box's last pixel as its far corner, so its corners are one less than everyone else's."""

    def run_head(self, head: Any) -> Any:
        return head(self.maps, self.text(len(self.images)))

    def sample(self, target: Detections | None = None) -> Any:
        sample = super().sample(target)
        if target is not None:
            boxes = sample.gt_instances.bboxes
            boxes[:, 2:] = (boxes[:, 2:] - 1).maximum(boxes[:, :2])
        return sample

    def candidates(self) -> list[Candidates]:
        token_logits, box_maps, centerness = self.outputs
        logits = self.detector.prompt.class_logits(token_logits)
        return [
            Candidates.from_sigmoid(boxes + constant([0, 0, 1, 1], boxes), each, factor[:, 0], exponent=0.5)
            for boxes, each, factor in zip(self.boxes(box_maps), logits, as_rows(centerness, 1), strict=True)
        ]


class GroundingDinoPass(_Grounded, DetrPass):
    def run_transformer(self, samples: list[Any]) -> dict[str, Any]:
        text = self.text(len(samples))
        text["embedded"] = self.model.text_feat_map(text["embedded"])
        return self.model.forward_transformer(self.maps, text, samples)

    def replay(self, index: int, *, training: bool) -> Any:
        noise = self.model.dn_query_generator

        def label_queries(labels: Tensor, groups: int) -> Tensor:
            # A prompt may have more classes than the embedding for denoising has rows.
            return noise.generate_dn_label_query(labels % noise.num_classes, groups)

        return variant(
            super().replay(index, training=training),
            dn_query_generator=variant(noise, generate_dn_label_query=label_queries),
        )

    def class_logits(self) -> Tensor:
        return self.detector.prompt.class_logits([super().class_logits()])
