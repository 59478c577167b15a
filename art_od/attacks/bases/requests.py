"""The threat that an attack asks for. The protocol decides whether it gets it, and whether that is standard."""

import math
import numbers
from typing import Any

from art_od.threats.base import Threat
from art_od.threats.corruption import CorruptionThreat, OwnCorruptionThreat
from art_od.threats.length import LengthThreat
from art_od.threats.linf import LInfThreat
from art_od.threats.patch import PatchThreat
from art_od.threats.rendering import RenderingThreat, View
from art_od.threats.unchanged import Unchanged


def asked_threat(attack: Any) -> Threat | None:
    """One that is to replace the L-inf bound."""
    if isinstance(own := getattr(attack, "_threat", None), CorruptionThreat | OwnCorruptionThreat | Unchanged):
        return own
    if isinstance(ranges := getattr(attack, "view_ranges", None), View):
        return RenderingThreat(vars(ranges))
    share = getattr(attack, "changed_share", None)
    return None if share is None else PatchThreat(float(share))


def narrower_threat(attack: Any, levels: int) -> Threat:
    """The part of an L-inf threat to which the attack's own options keep it. ART's say so in `norm` and `eps`."""
    if hasattr(attack, "_narrower_threat"):
        return attack._narrower_threat(levels)
    eps, norm = (getattr(attack, name, None) if name in attack.attack_params else None for name in ("eps", "norm"))
    if not isinstance(eps, numbers.Real) or not (norm in (None, "inf") or isinstance(norm, numbers.Real)):
        return LInfThreat(levels)
    return narrowed(levels, norm or "inf", float(eps) / attack.estimator.convention.span)


def narrowed(levels: int, norm: Any, size: float) -> Threat:
    """Changes of at most `size` in `norm`, for values from 0 to 1, that also stay within `levels`."""
    if float(norm) < math.inf:
        return LengthThreat(levels, float(norm), size)
    return LInfThreat(int(min(levels, 255 * size + 0.501)))  # What rounding to 8 bits can make of it.
