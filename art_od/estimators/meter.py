"""Counting an attack's queries inside the estimator, where the attack cannot forget to."""

from typing import NoReturn

import torch
from torch import Tensor

from art_od.core.errors import ProtocolViolation

# A network that shrinks a large photograph reads only a small share of it, but still many pixels.
_FEWEST_SHARE, _FEWEST_PIXELS = 0.05, 10_000


class Meter:
    """Counts the images that pass through a detector. It catches mistakes; it is not a sandbox."""

    def __init__(self, *, black_box: bool = False) -> None:
        self.black_box = black_box
        self.samples = 1
        """How many times each image goes through the detector."""
        self.reset(None)

    def reset(self, limit: int | None) -> None:
        self.limit = limit
        self.used = 0
        # Kept as well as raised, because an attack may swallow the exception.
        self.violation: str | None = None
        self._was_watched = False
        self._usable_gradients: list[Tensor] = []

    def charge(self, images: Tensor) -> Tensor:
        """Count `images`, and return them with their gradient watched."""
        self.used += len(images) * self.samples
        if self.limit is not None and self.used > self.limit:
            self.refuse(f"the attack went over its query budget: it asked for query {self.used} of {self.limit}")
        if not (images.requires_grad and torch.is_grad_enabled()):
            return images
        watched, self._was_watched = images.view_as(images), True
        watched.register_hook(self._note_gradient)
        return watched

    def refuse(self, reason: str) -> NoReturn:
        self.violation = self.violation or reason
        raise ProtocolViolation(reason)

    @property
    def usable_gradients(self) -> float:
        """The share of the gradients that were finite and reached enough pixels: 0 if none came, 1 if none was due."""
        if not self._usable_gradients:
            return float(not self._was_watched)
        return torch.cat(self._usable_gradients).float().mean().item()

    def _note_gradient(self, gradient: Tensor) -> None:
        fewest, axes = 3 * min(_FEWEST_SHARE * gradient[0, 0].numel(), _FEWEST_PIXELS), (1, 2, 3)
        sizes = gradient.abs()
        self._usable_gradients.append(sizes.sum(axes).isfinite() & (sizes.sign_().sum(axes) >= fewest))
