"""Our own attacks, which are versioned and have nothing to tune."""

from art_od.attacks.auto.transfer import AutoTransfer
from art_od.attacks.auto.white_box import Auto

__all__ = ["Auto", "AutoTransfer"]
