"""Comparing the accelerated copy with the model that it was made from."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, interpolate

from art_od.core.detections import Detections
from art_od.core.identity import seeded
from art_od.estimators.acceleration.shortcuts import allowing_shortcuts
from art_od.estimators.queryable import Queryable

_PROBE_SIZE = (64, 256)  # A strip, which stays small in detectors that keep the image's shape.
_BEST_LOGITS = 100


class Tolerance(NamedTuple):
    error: float
    """Of the outputs, as a share of their length."""
    cosine: float
    """Between the gradients."""


EXACT = Tolerance(error=0.002, cosine=0.98)
"""For rewriting that changes only the order of sums. A proposal on the edge of a threshold may still flip."""
ROUNDED = Tolerance(error=0.5, cosine=0.1)
"""For bfloat16 and int8, whose rounding adds up over a deep network."""


class Reading(NamedTuple):
    outputs: Tensor
    gradient: Tensor


def probe_outputs(detector: Queryable) -> tuple[Tensor, list[Tensor]]:
    """A fixed image of coloured blocks under grain, and outputs for it that depend on the whole model."""
    generator = torch.Generator().manual_seed(0)
    blocks = interpolate(torch.rand(1, 3, 4, 16, generator=generator), _PROBE_SIZE)
    image = (0.8 * blocks + 0.2 * torch.rand(blocks.shape, generator=generator)).requires_grad_()
    with seeded(0, detector.device):
        query = detector.query(image)
        if not detector.capabilities & {"candidates", "loss"}:
            return image, query.features()[0][::-1]
        if "candidates" not in detector.capabilities:
            return image, [query.loss([Detections.empty()])]
        (candidates,) = query.candidates()
    return image, [candidates.logits, candidates.boxes]


def read(detector: Queryable) -> Reading:
    with allowing_shortcuts():
        image, (values, *_) = probe_outputs(detector)
        # Neither depends on the order of the candidates, which a model may choose by scores that nearly tie.
        values = values.flatten().float()
        total = values.logsumexp(0)
        gradient = torch.zeros_like(image)
        if total.requires_grad:
            (gradient,) = torch.autograd.grad(total, image, materialize_grads=True)
    return Reading(values.detach().topk(min(_BEST_LOGITS, len(values))).values, gradient.flatten().double())


def compare(original: Reading, copy: Reading, tolerance: Tolerance) -> None:
    """Raise if the copy differs."""
    if original.outputs.shape != copy.outputs.shape:
        raise ArithmeticError("it has another number of outputs")
    error = float((original.outputs - copy.outputs).norm() / original.outputs.norm().clamp(min=1))
    if not error <= tolerance.error:
        raise ArithmeticError(f"its outputs differ by {error:.1%}")
    if original.gradient.any() or copy.gradient.any():
        cosine = float(cosine_similarity(original.gradient, copy.gradient, 0, eps=1e-300))
        if not cosine >= tolerance.cosine:
            raise ArithmeticError(f"its gradient has a cosine of {cosine:.2f} to the model's")
