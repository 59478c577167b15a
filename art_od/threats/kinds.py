"""Threats from their stored keys."""

from collections.abc import Mapping
from typing import Any

from art_od.threats.base import Threat
from art_od.threats.corruption import CorruptionThreat, OwnCorruptionThreat
from art_od.threats.length import LengthThreat
from art_od.threats.linf import LInfThreat
from art_od.threats.patch import PatchThreat
from art_od.threats.rendering import RenderingThreat
from art_od.threats.rms import RmsThreat
from art_od.threats.sparse import SparseThreat
from art_od.threats.unchanged import Unchanged

_THREATS = (
    CorruptionThreat,
    LInfThreat,
    OwnCorruptionThreat,
    PatchThreat,
    RenderingThreat,
    RmsThreat,
    SparseThreat,
    Unchanged,
)
_BY_KIND = {each.kind: each for each in _THREATS}


def from_key(key: Mapping[str, Any]) -> Threat:
    terms = dict(key)
    return _BY_KIND.get(terms.pop("kind"), LengthThreat)(**terms)  # A length's kind has its order in it.
