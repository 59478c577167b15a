"""Turning what an attack returns into the 8-bit images that are scored, or refusing it."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from art.attacks.attack import EvasionAttack
from PIL import Image
from torch import Tensor

from art_od.attacks.bases.requests import asked_threat, narrower_threat
from art_od.core.batching import off_canvas
from art_od.core.errors import ProtocolViolation
from art_od.datasets.images import to_picture, to_tensor
from art_od.estimators.conventions import Convention
from art_od.estimators.excerpts import Excerpt
from art_od.results.protocol import Protocol
from art_od.threats.base import Evidence
from art_od.threats.linf import LInfThreat


class Accepted(NamedTuple):
    """An attacked image that keeps to the protocol."""

    image: Tensor
    """In 8 bits."""
    evidence: Evidence
    left_own_limit: bool
    """No rule is broken if it has, but the row must not claim the limit of the attack's options."""


class Referee:
    """Holds one attack to the threat that the protocol allows it."""

    def __init__(self, protocol: Protocol, attack: EvasionAttack, kinds: Sequence[str]) -> None:
        self.allowed = protocol.threat_for(kinds, asked_threat(attack))
        is_linf = self.allowed == LInfThreat(protocol.epsilon)
        self.threat = narrower_threat(attack, protocol.epsilon) if is_linf else self.allowed
        """What its rows name: `allowed`, or the part of it to which the attack's own options keep it."""

    def accept(
        self,
        attack: EvasionAttack,
        originals: Sequence[Tensor],
        result: Any,
        shape: Any,
        convention: Convention,
        excerpt: Excerpt | None = None,
    ) -> list[Accepted]:
        """Each image of the `result` for inputs of `shape`. Of an `excerpt`, the whole photograph is checked."""
        threat = self.threat
        levels = in_levels(result, shape, convention)
        if threat.rounds_each_value:  # On the device, so that fewer bytes leave it.
            levels = threat.rounded(levels, levels)
        images = off_canvas(levels.cpu(), [(each.shape[1], each.shape[2]) for each in originals])
        accepted = []
        for original, image, evidence in zip(originals, images, threat.evidence(attack, len(images)), strict=True):
            image = image.contiguous() if threat.rounds_each_value else threat.rounded(original, image)
            if excerpt is not None:
                original = excerpt.photograph
                image = excerpt.whole(image)
            self.allowed.check(original, image, evidence)
            accepted.append(Accepted(image, evidence, self._leaves_own_limit(original, image, evidence)))
        return accepted

    def _leaves_own_limit(self, original: Tensor, image: Tensor, evidence: Evidence) -> bool:
        if self.threat == self.allowed:
            return False
        try:
            self.threat.check(original, image, evidence)
        except ProtocolViolation:
            return True
        return False


def in_levels(result: Any, expected_shape: tuple[int, ...], convention: Convention) -> Tensor:
    if not isinstance(result, np.ndarray | Tensor) or tuple(result.shape) != expected_shape:
        got = f"shape {tuple(result.shape)}" if hasattr(result, "shape") else f"a {type(result).__name__}"
        raise ProtocolViolation(f"the attack must return images of shape {expected_shape}, and returned {got}")
    images = result.detach() if isinstance(result, Tensor) else torch.from_numpy(np.array(result, np.float32))
    if not images.sum().isfinite():
        raise ProtocolViolation("the attack returned pixels that are NaN or infinite")
    return convention.to_inner(images.float()) * 255


def encode(image: Tensor, kind: str, **settings: Any) -> bytes:
    buffer = io.BytesIO()
    to_picture(image).save(buffer, kind, **settings)
    return buffer.getvalue()


def decode(data: bytes) -> Tensor:
    return to_tensor(Image.open(io.BytesIO(data)))
