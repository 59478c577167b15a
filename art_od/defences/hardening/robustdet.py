"""RobustDet's training, after Dong, Wei and Lin (ECCV 2022)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import nll_loss

from art_od.core.draws import Draws
from art_od.defences.hardening.routing import mixing, routed, router_of
from art_od.defences.hardening.strongest import Strongest
from art_od.defences.training_method import Example, training_loss
from art_od.estimators.detector import Detector
from art_od.estimators.frames import MixedPass


@dataclass(frozen=True, kw_only=True)
class RobustDet(Strongest):
    """The router learns to send clean images to one half of the kernels, and attacked ones to the other.

    It learns from that alone. The paper has a triplet loss and lets the detection loss through too, but in a short
    training the latter is far steeper, and sends every image to the same kernels.
    """

    def prepared(self, tuned: Detector) -> Detector:
        return tuned if router_of(tuned.model) else routed(tuned, pretrained=True)

    def weights(self, tuned: Detector, share: float) -> list[Tensor]:
        router: Any = router_of(tuned.model)
        theirs = {id(each) for each in router.parameters()}
        own = [each for each in super().weights(tuned, 1) if id(each) not in theirs]
        return [*own[: max(1, round(share * len(own)))], *router.parameters()]

    def steps(self, tuned: Detector, examples: list[Example], draws: Draws) -> Iterator[None]:
        router: Any = router_of(tuned.model)
        pairs = [torch.cat([each.image, *(self.attacked(tuned, each, draws) or [each.image])]) for each in examples]
        mixtures = torch.stack([router(pair) for pair in pairs])
        for each, pair, own in zip(examples, pairs, mixtures.detach(), strict=True):
            with mixing(own[[0, 1, 1]]):  # The clean image is also shown with the attacked one's kernels.
                training_loss(MixedPass(tuned, [pair[:1], pair[1:], pair[:1]]), [each] * 3).backward()
        # An image that could not be attacked stands twice in its pair, and is clean both times.
        kinds = torch.tensor([[0, not torch.equal(*pair)] for pair in pairs], device=mixtures.device)
        halves = mixtures.unflatten(2, (2, -1)).sum(3)
        nll_loss((halves + 1e-6).log().flatten(0, 1), kinds.flatten(), reduction="sum").backward()
        yield
