"""Phantom Sponges: a universal perturbation that overloads non-maximum suppression."""

import math
from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad
from torchvision.ops import box_iou

from art_od.attacks.bases.objectives import area_shares, confidence, mean_of, mean_softplus
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.attacks.bases.universal import UniversalAttack
from art_od.core.batching import Size
from art_od.core.classes import find_class
from art_od.core.draws import Draws
from art_od.core.progress import tracked
from art_od.core.settings import Count, Positive, Share, Weight
from art_od.datasets.base import Dataset
from art_od.estimators.capabilities import Candidates
from art_od.estimators.detector import Detector

_THRESHOLD = 0.25
_PATIENCE = 7


@with_options
class PhantomSponges(UniversalAttack):
    """Brightens the image so that many small candidates of one class pass the threshold and enter NMS.

    With a tile it may also darken, and counts candidates by their log-odds, since low scores have almost no gradient.

    Source: Shapira et al., Phantom Sponges: Exploiting Non-Maximum Suppression to Attack Deep Object Detectors, WACV
        2023.
    Threat: RMS; or L-inf; fitted on other images, for detectors with NMS.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        preset="protocol": `paper` takes the paper's own budget and step rule, which is not standard.
        file=None: A file that `save` wrote, in place of `fit`.
        surrogates=None: The detectors to fit on; by default the context's, or else the victim.
        size=320: The perturbation's side; it is stretched to each image.
        epochs=70: Passes over the training images.
        eps_step=None: By default a tenth of the bound for a tile. Otherwise 5e-4 of the range, or more if the steps
            would not add up to five times the bound.
        target="car": That class.
        radius=70: The limit of its L2 length at 640x640, with pixels from 0 to 1, in the paper's form.
        count_weight=1: Below 1, the rest goes to keeping the real detections, in the paper's form.
        area_weight=10: The weight of small boxes, in the paper's form.
        images_per_step=8: Training images for each step.
        tile=None: The side of a tile to repeat, or 0 for the paper's form. By default it is 32, unless there are 1,000
            training images, `preset` is `paper`, or an option of the paper's form is changed.

    Example:
        x_adv = PhantomSponges(victim, epochs=1).fit(data).generate(x)
    """

    target: str = "car"
    radius: Positive = 70
    count_weight: Share = 1
    area_weight: Weight = 10
    epochs: Count = 70
    images_per_step: Count = 8

    kind = "phantom-sponges"
    info = AttackInfo(
        summary="One perturbation that makes NMS slow",
        needs=("candidates",),
        trains=True,
        version="2",
        threats=("linf", "rms"),
        citation="Shapira et al., Phantom Sponges: Exploiting Non-Maximum Suppression to Attack Deep Object Detectors, "
        "WACV 2023",
        taxonomy=Taxonomy(
            outcome="inference latency",
            targeted=True,
            components=("NMS",),
            constraints=("L2",),
            specificity="universal",
        ),
    )

    def tile_for(self, images: int) -> int:
        is_tuned = (self.radius, self.count_weight, self.area_weight) != (70, 1, 10)
        return 0 if is_tuned and self.tile is None else super().tile_for(images)

    def learn(self, dataset: Dataset, draws: Draws) -> Mapping[str, Tensor]:
        if self.tile_for(len(dataset)):
            return super().learn(dataset, draws)
        change, radius = self.start(draws).to(self.models[0].device), self.radius * self.size / 640
        starts = range(0, len(dataset), self.images_per_step)
        step = self.inner_size(self.eps_step, max(5e-4, 5 * min(self.bound, 0.1) / (self.epochs * len(starts))))
        if rms := self._rms_for(change.numel()):
            radius = rms * change.numel() ** 0.5
            step = self.inner_size(self.eps_step, rms * max(0.05, 5 / (self.epochs * len(starts))))
        history, batching = [], self.adaptive_batch_size()
        for _ in tracked(range(self.epochs), f"fitting {self.kind}", self.epochs):
            order, total = draws.order(len(dataset)), 0.0
            for start in starts:
                images = [dataset[index].image for index in order[start : start + self.images_per_step]]
                gradient, value = self.summed_gradient(
                    partial(self._loss, draws.choice(self.models)), images, change, batching
                )
                change, total = (change - step * gradient.sign()).clamp(0, self.bound), total + float(value)
                change = change * (radius / change.norm().clamp(min=radius))
            history.append(total)
            if min(history[-_PATIENCE:]) > min(history[:-_PATIENCE], default=math.inf):
                break
        return {"perturbation": change}

    def term(self, model: Detector, attacked: Tensor, sizes: list[Size] | None = None) -> Tensor:
        label, needed = find_class(self.target, model.class_names), math.log(_THRESHOLD / (1 - _THRESHOLD))
        return model.query(attacked, sizes).mean(
            lambda own: mean_softplus([needed - each.logits[:, label] for each in own.candidates()])
        )

    def _loss(self, model: Detector, clean: list[Tensor], attacked: Tensor, sizes: list[Size] | None) -> Tensor:
        pairs = zip(clean, model.query(attacked, sizes).candidates(), strict=True)
        return torch.stack([self._loss_of_image(model, *pair) for pair in pairs]).sum()

    def _loss_of_image(self, model: Detector, clean: Tensor, candidates: Candidates) -> Tensor:
        passes = confidence(candidates) >= _THRESHOLD
        missing = (_THRESHOLD - candidates.scores[:, find_class(self.target, model.class_names)]) * ~passes
        value = self.count_weight * mean_of(missing)
        value = value + self.area_weight * mean_of(area_shares(candidates.boxes[passes], clean))
        if self.count_weight == 1:
            return value
        with torch.no_grad():
            real = model.query(clean).predictions()[0].above(_THRESHOLD)
        overlaps = box_iou(real.boxes, candidates.boxes) * (candidates.scores[:, real.labels].T > 0.001)
        return value + (1 - self.count_weight) * mean_of(1 - pad(overlaps, (0, 1)).amax(1))

    def _check_params(self) -> None:
        super()._check_params()
        self.estimator.require_nms(self.kind)
        for model in self.models:
            find_class(self.target, model.class_names)
