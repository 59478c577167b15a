"""RAD: a relevance attack on detectors."""

import torch
from torch import Tensor

from art_od.attacks.bases.attack import LEVEL, Budget
from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.constraints import LInf, unit
from art_od.attacks.bases.loop import Walk
from art_od.attacks.bases.objectives import confidence
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.published import PublishedAttack
from art_od.attacks.bases.surrogates import SurrogateAttack
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.core.detections import Detections
from art_od.core.settings import Count
from art_od.estimators.detector import Detector, input_gradient

_NODES = 20
_INTENSITIES = {1: 2, 1 / 2: 1, 1 / 4: 1, 1 / 8: 1}  # With how often each counts.


@with_options
class RAD(SurrogateAttack, PublishedAttack):
    """Suppresses the surrogates' relevance maps, on ever darker copies of the image.

    Source: After Chen et al., Relevance Attack on Detectors, Pattern Recognition 2022.
    Threat: L-inf; black-box, with no query.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        preset="protocol": `paper` takes the paper's own budget and step rule, which is not standard.
        surrogates=None: The detectors that it works on; by default the context's.
        steps=10: On the surrogates.

    Example:
        x_adv = RAD(victim, surrogates=[surrogate], steps=2).generate(x)
    """

    steps: Count = 10

    paper = Budget(levels=16)
    info = AttackInfo(
        summary="Suppresses what the surrogates find relevant",
        black_box=True,
        surrogate_needs=("candidates", "features"),
        citation="Chen et al., Relevance Attack on Detectors, Pattern Recognition 2022",
        after=True,
        version="2",
        taxonomy=Taxonomy(knowledge=("black-box",), components=("relevance map",), frequency="one-shot"),
    )

    def perturb(self, batch: Batch) -> Tensor:
        walk = Walk(LInf(batch, self.bound), direction=lambda pull: pull)
        copies = [(model, *each) for model in self._surrogates for each in _INTENSITIES.items()]
        shares = sum(count for *_, count in copies)
        for _ in range(self.steps):
            images = walk.images.detach().requires_grad_()
            # Each copy's gradient is scaled to a mean size of 1, or one of them would outweigh the rest.
            pulls = [
                count * unit(input_gradient(relevance(model, images * intensity), images).nan_to_num(0, 0, 0), 1)
                for model, intensity, count in copies
            ]
            walk.step(torch.stack(pulls).sum(0) * images[0].numel() / shares, 2 * LEVEL)
        return walk.images

    def clean_objects(self, images: Tensor) -> list[Detections]:
        return [Detections.empty()] * len(images)


def relevance(model: Detector, image: Tensor) -> Tensor:
    """The mean positive part of feature times gradient, for the surest outputs. `image` must need a gradient.

    In a network of rectifiers that gradient is locally constant, so no second derivative is needed.
    """
    query = model.query(image)
    (candidates,) = query.candidates()
    nodes = candidates.objectness.topk(min(_NODES, len(candidates.boxes))).values
    # One image's maps are views; the heads read the batch that they are views of.
    stages = [maps if maps._base is None else maps._base for maps in query.features()[0]]
    gradients = torch.autograd.grad(nodes.sum(), stages, retain_graph=True, materialize_grads=True)
    value = sum((maps * gradient).relu().mean() for maps, gradient in zip(stages, gradients, strict=True))
    return value + 1e-9 * confidence(candidates).mean()  # Something to follow once no relevance is left.
