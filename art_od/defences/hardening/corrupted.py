"""Learning to give, for a corrupted image, the original's answers for the clean one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from art_od.attacks.corruption import corrupted, corruption_named
from art_od.core.devices import sent
from art_od.core.draws import Draws
from art_od.defences.hardening.free import Free
from art_od.defences.training_method import Example, TrainingMethod, training_loss
from art_od.estimators.detector import Detector
from art_od.estimators.frames import MixedPass

TRAINED = ("gaussian_noise", "defocus_blur", "fog", "contrast", "jpeg_compression", "low_light", "rain")
"""By default. The others are left to show whether what was learnt carries over."""


@dataclass(frozen=True, kw_only=True)
class Corrupted(TrainingMethod):
    """Each batch is shown under three of the `corruptions`, each a name and a severity, and then as it is."""

    corruptions: tuple[tuple[str, int], ...]
    attack: Free | None = None
    """If given, it takes every second batch."""

    updates = Free.updates
    smallest_crop = 0.5
    is_whitened = True

    def eased(self) -> "Corrupted":
        return replace(self, attack=self.attack and self.attack.eased())

    def steps(self, tuned: Detector, examples: list[Example], draws: Draws) -> Iterator[None]:
        if self.attack and draws.uniform(0, 1) < 0.5:
            yield from self.attack.steps(tuned, examples, draws)
            return
        for number in range(1, self.updates + 1):
            images = [each.image if number == self.updates else self._changed(each.image, draws) for each in examples]
            training_loss(MixedPass(tuned, images), examples).backward()
            yield

    def _changed(self, image: Tensor, draws: Draws) -> Tensor:
        name, severity = draws.choice(self.corruptions)
        levels = (image[0] * 255).round().byte().permute(1, 2, 0).contiguous().cpu().numpy()
        result = corrupted(corruption_named(name), levels, severity, int(draws.uniform(0, 2**31)))
        return sent(torch.tensor(result).permute(2, 0, 1)[None] / 255, image.device)
