"""COCO-C's corruptions, in the form of an attack, so that the evaluator scores them like any other."""

import numpy as np
import torch
from torch import Tensor

from art_od.attacks.bases.attack import Attack
from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.core.detections import Detections
from art_od.core.errors import UsageError, import_extra
from art_od.core.identity import seeded
from art_od.threats.base import Threat
from art_od.threats.corruption import CorruptionThreat, OwnCorruptionThreat

_SMALLEST_SIDE = 32
_WITH_THEIR_OWN_GENERATOR = ("impulse_noise", "glass_blur")


@with_options
class Corruption(Attack):
    """Corrupts each image with the `imagecorruptions` library, under that image's own seed. It takes no query.

    Source: Michaelis et al., Benchmarking Robustness in Object Detection: Autonomous Driving when Winter is Coming,
        2019.
    Threat: A corruption.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        name="gaussian_noise": One of COCO-C's 15.
        severity=3: From 1 to 5.

    Example:
        x_adv = Corruption(victim, name="fog", severity=2).generate(x)
    """

    name: str = "gaussian_noise"
    severity: int = 3

    info = AttackInfo(
        summary="Noise, blur, weather or compression from COCO-C; --corruption runs many",
        black_box=True,
        threats=("corruption",),
        citation="Michaelis et al., Benchmarking Robustness in Object Detection: Autonomous Driving when Winter is "
        "Coming, 2019",
        taxonomy=Taxonomy(knowledge=("black-box",), constraints=("corruption",), frequency="one-shot"),
    )
    uses_surrogates = False

    def perturb(self, batch: Batch) -> Tensor:
        if min(batch.images.shape[2:]) < _SMALLEST_SIDE:
            raise UsageError(f"corruptions need images of at least {_SMALLEST_SIDE}x{_SMALLEST_SIDE} pixels")
        corrupt = import_extra("imagecorruptions", extra="corruptions").corrupt
        levels = np.ascontiguousarray((batch.images[0] * 255).round().byte().permute(1, 2, 0).cpu())
        seed = int(torch.randint(2**31, (), generator=batch.generators[0]))
        own = {"seed": seed} if self.name in _WITH_THEIR_OWN_GENERATOR else {}
        with seeded(seed, torch.device("cpu")):
            corrupted = corrupt(levels, self.severity, self.name, **own)
        return torch.tensor(corrupted).to(batch.images.device).permute(2, 0, 1)[None] / 255

    def clean_objects(self, images: Tensor) -> list[Detections]:
        return [Detections.empty()] * len(images)

    @property
    def row_name(self) -> str:
        return self.name if self._is_the_librarys else type(self).__name__

    @property
    def _threat(self) -> Threat:
        if self._is_the_librarys:
            return CorruptionThreat(self.name, self.severity)
        return OwnCorruptionThreat(type(self).__name__)

    @property
    def _is_the_librarys(self) -> bool:
        """Whether the code that makes its images is still this class's. A subclass may only set other defaults."""
        steps = ("generate", "_attacked", "perturb")
        return all(getattr(getattr(self, name), "__func__", None) is getattr(Corruption, name) for name in steps)

    def _check_params(self) -> None:
        super()._check_params()
        CorruptionThreat(self.name, self.severity)  # It checks both.
        import_extra("imagecorruptions", extra="corruptions")
