"""Free adversarial training, after Shafahi et al. (NeurIPS 2019) and Li, Chen and Hu (TIFS 2025)."""

from collections.abc import Iterator
from dataclasses import dataclass

from art_od.attacks.bases.loop import Walk
from art_od.core.draws import Draws
from art_od.defences.hardening.strongest import UnderAttack
from art_od.defences.training_method import Example, training_loss
from art_od.estimators.detector import Detector
from art_od.estimators.frames import MixedPass


@dataclass(frozen=True, kw_only=True)
class Free(UnderAttack):
    """Each batch is replayed, and one backward pass moves both the weights and the attack."""

    updates = 4
    smallest_crop = 0.4
    is_whitened = True

    def steps(self, tuned: Detector, examples: list[Example], draws: Draws) -> Iterator[None]:
        walks = [Walk(self.allowed(each, draws)) for each in examples]
        for walk in walks:
            walk.images = walk.constraint.random_start()
        for _ in range(self.updates):
            images = [walk.images.detach().requires_grad_() for walk in walks]
            training_loss(MixedPass(tuned, images), examples).backward()
            for walk, image in zip(walks, images, strict=True):
                if image.grad is not None:
                    walk.step(-image.grad, 2 * walk.constraint.reach)
            yield
