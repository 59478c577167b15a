"""Attacks on object detectors. Each is an ART `EvasionAttack`."""

from art_od.attacks.auto.patch import AutoPatch
from art_od.attacks.auto.targeted import AutoTargeted
from art_od.attacks.auto.transfer import AutoTransfer
from art_od.attacks.auto.universal import AutoUniversal
from art_od.attacks.auto.white_box import Auto
from art_od.attacks.bases.attack import Attack, AttackContext
from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.loop import GradientAttack
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.attacks.corruption import Corruption
from art_od.attacks.noise import Noise, SignNoise
from art_od.attacks.papers.adc import ADC
from art_od.attacks.papers.afog import AFOG
from art_od.attacks.papers.apricot_patch import ApricotPatch
from art_od.attacks.papers.background_patch import BackgroundPatch
from art_od.attacks.papers.cap import CAP
from art_od.attacks.papers.cat import CAT
from art_od.attacks.papers.daedalus import Daedalus
from art_od.attacks.papers.dag import DAG
from art_od.attacks.papers.dpatch import DPatch
from art_od.attacks.papers.dpattack import DPAttack
from art_od.attacks.papers.ebad import EBAD
from art_od.attacks.papers.evaporate import Evaporate
from art_od.attacks.papers.g_uap import GUAP
from art_od.attacks.papers.invisibility_patch import InvisibilityPatch
from art_od.attacks.papers.osfd import OSFD
from art_od.attacks.papers.person_patch import PersonPatch
from art_od.attacks.papers.phantom_sponges import PhantomSponges
from art_od.attacks.papers.prfa import PRFA
from art_od.attacks.papers.r_ap import RAP
from art_od.attacks.papers.rad import RAD
from art_od.attacks.papers.rpattack import RPAttack
from art_od.attacks.papers.tog import TOG
from art_od.attacks.papers.tog_universal import UniversalTOG
from art_od.attacks.papers.transpatch import TransPatch
from art_od.attacks.papers.u_dos import UDOS
from art_od.attacks.papers.uea import UEA
from art_od.attacks.papers.zqa import ZQA
from art_od.attacks.rendering import Rendering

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
    "AutoPatch",
    "AutoTargeted",
    "AutoTransfer",
    "AutoUniversal",
    "BackgroundPatch",
    "Batch",
    "Corruption",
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
    "SignNoise",
    "Taxonomy",
    "TransPatch",
    "UniversalTOG",
    "with_options",
]
