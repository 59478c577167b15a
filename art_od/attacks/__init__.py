"""Attacks on object detectors. Each is an ART `EvasionAttack`."""

from art_od.attacks.afog import AFOG
from art_od.attacks.auto import Auto
from art_od.attacks.auto_transfer import AutoTransfer
from art_od.attacks.base import Attack, AttackContext, Batch
from art_od.attacks.black_box.evaporate import Evaporate
from art_od.attacks.black_box.prfa import PRFA
from art_od.attacks.black_box.rad import RAD
from art_od.attacks.black_box.rendering import Rendering
from art_od.attacks.black_box.zqa import ZQA
from art_od.attacks.cat import CAT
from art_od.attacks.dpatch import DPatch
from art_od.attacks.dpattack import DPAttack
from art_od.attacks.ebad import EBAD
from art_od.attacks.learnt.g_uap import GUAP
from art_od.attacks.learnt.phantom_sponges import PhantomSponges
from art_od.attacks.learnt.u_dos import UDOS
from art_od.attacks.learnt.uea import UEA
from art_od.attacks.loop import GradientAttack
from art_od.attacks.noise import Noise
from art_od.attacks.osfd import OSFD
from art_od.attacks.sparse.apricot_patch import ApricotPatch
from art_od.attacks.sparse.background_patch import BackgroundPatch
from art_od.attacks.sparse.invisibility_patch import InvisibilityPatch
from art_od.attacks.sparse.person_patch import PersonPatch
from art_od.attacks.sparse.rpattack import RPAttack
from art_od.attacks.sparse.transpatch import TransPatch
from art_od.attacks.taxonomy import AttackInfo, Taxonomy
from art_od.attacks.tog import TOG
from art_od.attacks.tog_universal import UniversalTOG
from art_od.attacks.whole_image.adc import ADC
from art_od.attacks.whole_image.cap import CAP
from art_od.attacks.whole_image.daedalus import Daedalus
from art_od.attacks.whole_image.dag import DAG
from art_od.attacks.whole_image.r_ap import RAP

__all__ = [
    "ADC",
    "AFOG",
    "CAP",
    "CAT",
    "DAG",
    "EBAD",
    "GUAP",
    "OSFD",
    "PRFA",
    "RAD",
    "RAP",
    "TOG",
    "UDOS",
    "UEA",
    "ZQA",
    "ApricotPatch",
    "Attack",
    "AttackContext",
    "AttackInfo",
    "Auto",
    "AutoTransfer",
    "BackgroundPatch",
    "Batch",
    "DPAttack",
    "DPatch",
    "Daedalus",
    "Evaporate",
    "GradientAttack",
    "InvisibilityPatch",
    "Noise",
    "PersonPatch",
    "PhantomSponges",
    "RPAttack",
    "Rendering",
    "Taxonomy",
    "TransPatch",
    "UniversalTOG",
]
