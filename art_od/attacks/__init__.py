"""Attacks on object detectors. Each is an ART `EvasionAttack`."""

from art_od.attacks.afog import AFOG
from art_od.attacks.auto import Auto
from art_od.attacks.auto_transfer import AutoTransfer
from art_od.attacks.base import Attack, AttackContext, Batch
from art_od.attacks.cat import CAT
from art_od.attacks.dpatch import DPatch
from art_od.attacks.dpattack import DPAttack
from art_od.attacks.ebad import EBAD
from art_od.attacks.loop import GradientAttack
from art_od.attacks.noise import Noise
from art_od.attacks.osfd import OSFD
from art_od.attacks.taxonomy import AttackInfo, Taxonomy
from art_od.attacks.tog import TOG
from art_od.attacks.tog_universal import UniversalTOG

__all__ = [
    "AFOG",
    "CAT",
    "EBAD",
    "OSFD",
    "TOG",
    "Attack",
    "AttackContext",
    "AttackInfo",
    "Auto",
    "AutoTransfer",
    "Batch",
    "DPAttack",
    "DPatch",
    "GradientAttack",
    "Noise",
    "Taxonomy",
    "UniversalTOG",
]
