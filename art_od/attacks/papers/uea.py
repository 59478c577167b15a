"""UEA: a unified and efficient adversary, which is a trained generator."""

import itertools
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.constraints import LInf
from art_od.attacks.bases.fitting import FittedAttack, objects_in
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.core.boxes import coverage
from art_od.core.detections import Detections
from art_od.core.draws import Draws
from art_od.core.settings import Count, Positive, Side
from art_od.datasets.base import Dataset
from art_od.estimators.capabilities import Proposals
from art_od.estimators.detector import Detector
from art_od.estimators.resizing import resize

_PROPOSALS = 300
_FEATURE_WEIGHTS = (1e-4, 2e-4)
_LENGTH_WEIGHT = 0.05


@with_options
class UEA(FittedAttack):
    """One pass of a generator gives the change, weighted by where the proposals of the clean image lie.

    Those come from the first surrogate, or else from the victim, for one query.

    Source: Wei et al., Transferable Adversarial Attacks for Image and Video Object Detection, IJCAI 2019.
    Threat: L-inf; fitted on other images, with a two-stage detector.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        preset="protocol": `paper` takes the paper's own budget and step rule, which is not standard.
        file=None: A file that `save` wrote, in place of `fit`.
        surrogates=None: The detectors to fit on; by default the context's, or else the victim.
        size=300: The side at which the generator sees the image.
        width=100: The generator's channels.
        epochs=6: Passes over the training images.
        steps=20: On each training image.
        learning_rate=0.0001: Adam's.

    Example:
        x_adv = UEA(victim, size=32, width=4, epochs=1, steps=1).fit(data).generate(x)
    """

    size: Side = 300
    width: Count = 100
    epochs: Count = 6
    steps: Count = 20
    learning_rate: Positive = 1e-4

    kind = "uea"
    info = AttackInfo(
        summary="A trained generator that perturbs an image in one pass",
        needs=("proposals", "regions", "features"),
        trains=True,
        citation="Wei et al., Transferable Adversarial Attacks for Image and Video Object Detection, IJCAI 2019",
        taxonomy=Taxonomy(
            components=("class confidence", "features"), constraints=(), frequency="one-shot", region="on-object"
        ),
    )

    def generator(self) -> nn.Module:
        layers = _convolutions([3, *[self.width] * 6], stride=1)
        return nn.Sequential(
            *layers, nn.Conv2d(self.width, self.width, 1), nn.LeakyReLU(0.2), nn.Conv2d(self.width, 3, 1), nn.Tanh()
        )

    def learn(self, dataset: Dataset, draws: Draws) -> Mapping[str, Tensor]:
        device = self.models[0].device
        generator, critic = self.network(self.generator, device, draws), self.network(_critic, device, draws)
        generating = torch.optim.Adam(generator.parameters(), self.learning_rate)
        judging = torch.optim.Adam(critic.parameters(), 2e-4, (0.5, 0.999))
        for model, clean, truth in self.rounds(dataset, self.epochs, draws):
            objects, (boxes, attention) = objects_in(model, clean, truth), _look(model, clean)
            fake = self._changed(generator, clean, attention).detach()
            judging.zero_grad()
            (softplus(-critic(clean)).mean() + softplus(critic(fake)).mean()).backward()
            judging.step()
            for _ in range(self.steps):
                attacked = self._changed(generator, clean, attention)
                loss = softplus(-critic(attacked)).mean() + _LENGTH_WEIGHT * (2 * (attacked - clean)).square().mean()
                generating.zero_grad()
                (loss + _detector_loss(model, attacked, boxes, attention, objects)).backward()
                generating.step()
        return generator.state_dict()

    @torch.no_grad()
    def perturb(self, batch: Batch) -> Tensor:
        attention = _look(self.models[0], batch.images)[1].to(batch.images.device)
        generator = self.network(self.generator, batch.images.device)
        return LInf(batch, self.bound).project(self._changed(generator, batch.images, attention))

    def clean_objects(self, images: Tensor) -> list[Detections]:
        return [Detections.empty()] * len(images)

    def _changed(self, generator: nn.Module, images: Tensor, attention: Tensor) -> Tensor:
        change = generator(2 * resize(images, (self.size, self.size), antialias=True) - 1)
        # The paper's images reach from -1 to 1. Scaling to a bound keeps the gradient that clipping would lose.
        return (images + min(self.bound, 0.5) * attention * resize(change, images.shape[-2:], antialias=True)).clamp(
            0, 1
        )

    def _check_params(self) -> None:
        super()._check_params()
        self.models[0].require("proposals", needed_by=self.kind)
        self.info = replace(self.info, black_box=bool(self._surrogates))
        if self._surrogates:
            self.info = replace(self.info, surrogate_needs=self.info.surrogate_needs or ("proposals",))


def _convolutions(channels: list[int], stride: int) -> list[nn.Module]:
    convolutions = [nn.Conv2d(before, after, 3, stride, 1) for before, after in itertools.pairwise(channels)]
    for convolution in convolutions:
        nn.init.kaiming_normal_(convolution.weight, 0.2)
    return [layer for convolution in convolutions for layer in (convolution, nn.LeakyReLU(0.2))]


def _critic() -> nn.Module:
    return nn.Sequential(*_convolutions([3, 16, 32, 64], stride=2), nn.Conv2d(64, 1, 1))


@torch.no_grad()
def _look(model: Detector, image: Tensor) -> tuple[Tensor, Tensor]:
    """The boxes that reach the second stage, and a map (1, 1, H, W) of the best proposals' scores, from 0 to 1."""
    anchors: Proposals = model.query(image).proposals()[0]
    scores, best = anchors.objectness.sigmoid().topk(min(_PROPOSALS, len(anchors.boxes)))
    summed = coverage(anchors.boxes[best], image.shape[-2:], scores)[None, None]
    return anchors.kept[:_PROPOSALS], (summed - summed.min()) / (summed.max() - summed.min()).clamp(min=1e-12)


def _detector_loss(model: Detector, attacked: Tensor, boxes: Tensor, attention: Tensor, objects: Detections) -> Tensor:
    query = model.query(attacked)
    (regions,) = query.regions([boxes])
    top, labels = torch.cat([regions.logits, regions.background[:, None]], 1).topk(2)
    loss = (top[:, 0] - top[:, 1])[torch.isin(labels[:, 0], objects.labels.to(labels.device))].sum()
    for weight, maps in zip(_FEATURE_WEIGHTS, query.features()[0], strict=False):
        # One fixed random value a channel, so that the target is the same at every image size.
        target = torch.randn(len(maps), 1, 1, generator=torch.Generator().manual_seed(0)).to(maps)
        loss = loss + weight * (resize(attention, maps.shape[-2:], antialias=True)[0] * (maps - target)).square().sum()
    return loss
