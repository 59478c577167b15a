"""Attacks on object detectors. Each is an ART `EvasionAttack`."""

from art_od.attacks.base import Attack, AttackContext, Batch
from art_od.attacks.loop import GradientAttack
from art_od.attacks.noise import Noise
from art_od.attacks.taxonomy import AttackInfo, Taxonomy
from art_od.attacks.tog import TOG

__all__ = ["TOG", "Attack", "AttackContext", "AttackInfo", "Batch", "GradientAttack", "Noise", "Taxonomy"]
