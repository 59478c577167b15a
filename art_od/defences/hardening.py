"""Adversarial fine-tuning, after Zhang and Wang (ICCV 2019) and Chen et al. (CVPR 2021)."""

from typing import Any, Literal

import torch
from torch import Tensor

from art_od.attacks.bases.attack import LEVEL, Batch
from art_od.attacks.bases.constraints import LInf
from art_od.attacks.bases.loop import descend
from art_od.core.detections import Detections
from art_od.core.draws import Draws
from art_od.core.settings import Count, Positive, checked, from_options
from art_od.datasets.base import Dataset
from art_od.defences.fine_tuning import Schedule, fine_tune
from art_od.estimators.adapters.wrap import as_detector
from art_od.estimators.detector import Detector
from art_od.estimators.query import Query

Method = Literal["components", "class-wise", "both"]
CLASS_WISE = "class-wise"


def adversarial_fine_tuning(
    detector: Any,
    data: Dataset,
    *,
    method: Method = "both",
    eps: float | None = None,
    attack_steps: int = 1,
    **schedule: Any,
) -> Detector:
    """A copy of `detector`, trained on each image and on the attack that raises its loss most.

    With `components` there is one attack for each component of the loss, and with `class-wise` one in which every
    class weighs the same. `eps` is in the unit of `clip_values`, by default 10/255 of the range. `schedule` takes
    `steps`, `batch`, `learning_rate` and `seed`.
    """
    detector, method = as_detector(detector), checked("method", method, Method)
    bound = 10 * LEVEL if eps is None else checked("eps", eps, Positive) / detector.convention.span
    sizes = [1.25 * bound / checked("attack_steps", attack_steps, Count)] * attack_steps

    def clean_and_attacked(model: Detector, image: Tensor, truth: Detections, draws: Draws) -> list[Tensor]:
        inside = LInf(Batch(images=image, references=[truth], generators=[draws.generator]), bound)

        def terms(images: Tensor) -> dict[str, Tensor]:
            query = model.query(images)
            parts = query.losses([truth]) if method != CLASS_WISE else {}
            return parts | ({CLASS_WISE: class_wise_loss(query, truth, draws)} if method != "components" else {})

        # One pass serves the first step of every attack.
        start, attempts = inside.random_start().requires_grad_(), []
        for name, value in terms(start).items():
            if value.requires_grad:
                (pull,) = torch.autograd.grad(value.sum(), start, retain_graph=True, materialize_grads=True)
                first = inside.project(start.detach() + sizes[0] * pull.nan_to_num().sign())
                attempts.append(descend(lambda images, name=name: -terms(images)[name], first, inside, sizes[1:]))  # type: ignore[misc]
        if len(attempts) > 1:
            with torch.no_grad():
                attempts = [max(attempts, key=lambda images: float(model.query(images).loss([truth])))]
        return [image, *attempts]

    return fine_tune(detector, data, from_options(Schedule, **schedule), clean_and_attacked)


def class_wise_loss(query: Query, truth: Detections, draws: Draws) -> Tensor:
    """The sum over classes of the mean loss of their objects, estimated from one random object of each.

    An object's loss is what it adds to that of an empty image, which needs nothing but a detector's total.
    """
    nothing = query.loss([truth[:0]])
    chosen = [draws.choice((truth.labels == label).nonzero()[:, 0].tolist()) for label in truth.labels.unique()]
    return sum((query.loss([truth[[index]]]) - nothing for index in chosen), nothing * (not chosen))
