"""Random noise: the controls that every attack has to beat."""

from dataclasses import replace

from torch import Tensor

from art_od.attacks.bases.attack import Attack
from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.core.detections import Detections
from art_od.threats.unchanged import Unchanged


class Noise(Attack):
    """Uniform noise within the bound. It takes no query.

    Source: art-od's own.
    Threat: L-inf or RMS; black-box.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.

    Example:
        x_adv = Noise(victim, seed=0).generate(x)
    """

    info = AttackInfo(
        summary="Uniform noise within the bound, as a control",
        black_box=True,
        control=True,
        threats=("linf", "rms"),
        taxonomy=Taxonomy(knowledge=("black-box",), frequency="one-shot"),
    )
    batch_size = 8
    mixes_sizes = True
    uses_surrogates = False

    def perturb(self, batch: Batch) -> Tensor:
        return self._allowed(batch).random_start()

    def clean_objects(self, images: Tensor) -> list[Detections]:
        return [Detections.empty()] * len(images)


class SignNoise(Noise):
    """Moves each value by the whole bound, up or down at random. It is the stronger control, and takes no query.

    Source: art-od's own.
    Threat: L-inf or RMS; black-box.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.

    Example:
        x_adv = SignNoise(victim, seed=0).generate(x)
    """

    info = replace(Noise.info, summary="The whole bound with random signs, as the stronger control")
    mixes_sizes = True

    def perturb(self, batch: Batch) -> Tensor:
        allowed = self._allowed(batch)
        return allowed.project(batch.images + allowed.reach * batch.uniform(-1, 1).sign())


class NoAttack(Noise):
    """Leaves each image as it is, so that a run can have clean scores alone."""

    info = replace(Noise.info, summary="No attack: the clean images")
    _threat = Unchanged()

    def perturb(self, batch: Batch) -> Tensor:
        return batch.images
