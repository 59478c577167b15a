"""Thys et al.'s patch that hides people."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.fitting import FittedAttack, objects_in
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.core.detections import Detections
from art_od.core.draws import Draws
from art_od.core.errors import UsageError
from art_od.core.settings import Count, Side, Weight
from art_od.datasets.base import Dataset
from art_od.estimators.detector import Detector, input_gradient
from art_od.patches import losses
from art_od.patches.on_objects import LARGEST_SHARE, Score, centred, of_class, pasted, strongest_on
from art_od.patches.pasting import Pose, Variation

_VARIATION = Variation(angle=20, contrast=0.2, brightness=0.1)
_NOISE = 0.1
_PLATEAU_EPOCHS = 50


class _Pixels(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.pixels = nn.Parameter(torch.full((3, size, size), 0.5))

    def forward(self) -> Tensor:
        self.pixels.data.clamp_(0, 1)
        return self.pixels


@with_options
class PersonPatch(FittedAttack):
    """One printable patch, pasted on every object of one class, at 0.2 of the box's diagonal.

    Source: Thys et al., Fooling Automated Surveillance Cameras: Adversarial Patches to Attack Person Detection, CVPR
        workshops 2019.
    Threat: Patches on 20 % of the pixels; fitted on other images.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        preset="protocol": `paper` takes the paper's own budget and step rule, which is not standard.
        file=None: A file that `save` wrote, in place of `fit`.
        surrogates=None: The detectors to fit on; by default the context's, or else the victim.
        source="person": The class to hide.
        score="objectness": What `fit` lowers: `objectness`, `class` or their `product`.
        size=300: The patch's side in pixels.
        epochs=50: Passes over the training images.
        images_per_step=8: Training images for each step.
        total_variation=2.5: The weight of smoothness.
        non_printability=0.01: The weight of printable colours.

    Example:
        x_adv = PersonPatch(victim, size=32, epochs=1).fit(data).generate(x)
    """

    source: str = "person"
    score: Score = "objectness"
    size: Side = 300
    epochs: Count = 50
    images_per_step: Count = 8
    total_variation: Weight = 2.5
    non_printability: Weight = 0.01

    kind = "person-patch"
    changed_share = LARGEST_SHARE
    info = AttackInfo(
        summary="One printable patch that hides every person who carries it",
        needs=("candidates",),
        trains=True,
        threats=("patch",),
        version="2",
        citation="Thys et al., Fooling Automated Surveillance Cameras: Adversarial Patches to Attack Person Detection, "
        "CVPR workshops 2019",
        taxonomy=Taxonomy(
            outcome="vanishing",
            targeted=True,
            environment="physical",
            components=("objectness",),
            constraints=(),
            specificity="universal",
            region="on-object",
            locality="patch",
        ),
    )

    def painter(self) -> nn.Module:
        """A module whose output is the patch, and whose parameters are what `fit` trains."""
        return _Pixels(self.size)

    def optimiser(self, painter: nn.Module) -> torch.optim.Optimizer:
        return torch.optim.Adam(painter.parameters(), 0.03, amsgrad=True)

    @property
    def patch(self) -> Tensor:
        """(3, size, size) in [0, 1]."""
        return self.network(self.painter, torch.device("cpu"))().detach()

    def learn(self, dataset: Dataset, draws: Draws) -> Mapping[str, Tensor]:
        painter = self.network(self.painter, self.models[0].device, draws)
        optimiser, pending, values = self.optimiser(painter), [], []
        schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, patience=_PLATEAU_EPOCHS)
        for number, (model, image, truth) in enumerate(self.rounds(dataset, self.epochs, draws), 1):
            objects, poses = self._poses(objects_in(model, image, truth), image, model)
            pending += [(model, image, objects, poses)] * bool(poses)
            ends_epoch = number % len(dataset) == 0
            if len(pending) == self.images_per_step or (pending and ends_epoch):
                values.append(self._step(painter, optimiser, pending, draws))
                pending = []
            if ends_epoch:
                if not values:
                    raise UsageError(f"{dataset.name}: no training image shows the class {self.source!r}")
                schedule.step(sum(values) / len(values))
                values = []
        return painter.state_dict()

    def perturb(self, batch: Batch) -> Tensor:
        poses = self._poses(batch.references[0], batch.images, self.estimator)[1]
        return pasted(batch.images, [_median_filtered(self.patch)] * len(poses), poses)

    def _poses(self, objects: Detections, image: Tensor, model: Detector) -> tuple[Detections, list[Pose]]:
        return centred(
            of_class(objects, self.source, model), image, lambda width, height: 0.2 * math.hypot(width, height)
        )

    def _step(self, painter: nn.Module, optimiser: torch.optim.Optimizer, examples: list, draws: Draws) -> float:
        pixels = painter()
        smooth = _median_filtered(pixels)
        seen, gradient, total = smooth.detach().requires_grad_(), torch.zeros_like(smooth), 0.0
        for model, image, objects, poses in examples:
            noisy = seen + (2 * torch.rand(seen.shape, generator=draws.generator).to(seen) - 1) * _NOISE
            query = model.query(pasted(image, [noisy] * len(poses), [_VARIATION.of(pose, draws) for pose in poses]))
            # As a cross-entropy, since a score near 1 has no gradient, and those are the people to hide.
            scores = strongest_on(query.candidates()[0], objects, self.score)
            value = -(1 + 1e-6 - scores.clamp(max=1)).log().mean() / len(examples)
            gradient, total = gradient + input_gradient(value, seen).nan_to_num(), total + value.item()
        penalty = (self.total_variation * losses.total_variation(pixels, isotropic=False)).clamp(min=0.1)
        penalty = penalty + self.non_printability * losses.non_printability(pixels)
        optimiser.zero_grad()
        (penalty + (smooth * gradient).sum()).backward()
        optimiser.step()
        return total + penalty.item()

    def _check_params(self) -> None:
        super()._check_params()
        for model in (self.estimator, *self._surrogates):
            of_class(Detections.empty(), self.source, model)


def _median_filtered(pixels: Tensor) -> Tensor:
    """The window is 7 pixels at the paper's size of 300."""
    reach = pixels.shape[-1] // 100
    windows = pad(pixels, (reach,) * 4, "reflect").unfold(1, 2 * reach + 1, 1).unfold(2, 2 * reach + 1, 1)
    return windows.flatten(3).median(3).values
