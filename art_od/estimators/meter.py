"""Counting an attack's queries inside the estimator, where the attack cannot forget to."""

from typing import NoReturn

import torch
from torch import Tensor

from art_od.core.errors import ProtocolViolation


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
        self._usable_gradients: list[Tensor] = []

    def charge(self, images: Tensor) -> Tensor:
        """Count `images`, and return them with their gradient watched."""
        self.used += len(images) * self.samples
        if self.limit is not None and self.used > self.limit:
            self.refuse(f"the attack went over its query budget: it asked for query {self.used} of {self.limit}")
        if not (images.requires_grad and torch.is_grad_enabled()):
            return images
        watched = images.view_as(images)
        watched.register_hook(self._note_gradient)
        return watched

    def refuse(self, reason: str) -> NoReturn:
        self.violation = self.violation or reason
        raise ProtocolViolation(reason)

    @property
    def gradients_failed(self) -> bool:
        """Whether gradients were taken, and most were zero or not finite."""
        return bool(self._usable_gradients) and torch.cat(self._usable_gradients).float().mean().item() < 0.5

    def _note_gradient(self, gradient: Tensor) -> None:
        size = gradient.abs().sum((1, 2, 3))
        self._usable_gradients.append(size.isfinite() & (size > 0))
