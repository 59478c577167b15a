"""The first half of `auto-transfer`, which asks the victim nothing, kept for the victims that follow."""

from dataclasses import dataclass

from torch import Tensor

_MOST_BYTES = 2**30


@dataclass(frozen=True, eq=False)
class WarmUp:
    """Where a batch stands after it. All is on the host."""

    images: Tensor
    velocity: Tensor
    generators: list[Tensor]
    """Their states."""
    passes: int
    """Through the surrogates."""


class WarmUps:
    def __init__(self) -> None:
        self._kept: dict[str, WarmUp] = {}
        self._uses_left: dict[str, int] = {}

    def keep(self, key: str, warm_up: WarmUp, uses: int) -> None:
        """It keeps no more than about 1 GB. Victims take the images in one order, so the first are worth most."""
        if sum(2 * each.images.nbytes for each in self._kept.values()) < _MOST_BYTES:
            self._kept[key] = warm_up
            self._uses_left[key] = uses

    def take(self, key: str) -> WarmUp | None:
        if key not in self._kept:
            return None
        self._uses_left[key] -= 1
        return self._kept[key] if self._uses_left[key] else self._kept.pop(key)
