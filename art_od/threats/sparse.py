"""A part of the L-inf threat: changes to few pixels."""

from dataclasses import dataclass

from torch import Tensor

from art_od.core.errors import ProtocolViolation
from art_od.threats.base import Evidence, changed_pixels
from art_od.threats.linf import LInfThreat


@dataclass(frozen=True)
class SparseThreat(LInfThreat):
    pixels: float
    """A number, or below 1 a share."""

    kind = "l0"

    @property
    def label(self) -> str:
        amount = f"{self.pixels:g}" if self.pixels >= 1 else f"{100 * self.pixels:g} % of the"
        return f"{amount} pixels within {super().label}"

    def check(self, original: Tensor, changed: Tensor, evidence: Evidence) -> None:
        super().check(original, changed, evidence)
        most = self.pixels if self.pixels >= 1 else max(1, self.pixels * original[0].numel())
        if (count := changed_pixels(original, changed)) > most + 1e-6:
            raise ProtocolViolation(f"the attack changed {count} pixels, which is more than {self.label}")
