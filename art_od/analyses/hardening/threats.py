"""What `--against` asks for: what to train against, and what to test under."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from art_od.analyses.corruptions.measure import corruptions_among
from art_od.analyses.verification.planning import threat_trials
from art_od.analyses.verification.requirements import read_requirements
from art_od.core.errors import UsageError, unknown_name
from art_od.core.grouping import distinct
from art_od.defences.hardening.corrupted import TRAINED
from art_od.defences.hardening.recipe import FREE_RMS
from art_od.results.protocol import Protocol
from art_od.run.trials import Named
from art_od.threats.corruption import DISTANCE, SEVERITIES

_UNTRAINED = ("impulse_noise", "motion_blur", "snow", "pixelate", "glare")
"""They show whether what was learnt carries over."""
_TESTED_SEVERITY = 3
_KINDS = ("attacks", "corruptions")

Corruptions = tuple[tuple[str, int], ...]
"""Names with their severities."""


@dataclass(frozen=True, kw_only=True)
class Threats:
    options: dict[str, Any]
    """For the `Recipe`, where the user gives no other."""
    has_attacks: bool
    trained: Corruptions = ()
    untrained: Corruptions = ()


def threats_named(against: str) -> Threats:
    """`attacks`, `corruptions`, or the path of a file of requirements."""
    if against == "attacks":
        return Threats(options={}, has_attacks=True)
    if against == "corruptions":
        return _with_others({"against": against}, tuple((name, _TESTED_SEVERITY) for name in TRAINED))
    if not Path(against).suffix:
        raise unknown_name("threat", against, [*_KINDS, "requirements.yaml"])
    return _of_requirements(against)


def _of_requirements(file: str) -> Threats:
    requirements = read_requirements(file)
    corruptions = []
    bounds = []
    for index, own in enumerate(requirements.listed):
        if own.measure == "breaking_point":
            bounds.append(FREE_RMS)
        if own.under is None:
            continue
        with requirements.at("requirements", index, "under"):
            trials = threat_trials(own.under, Named(None, "any detector"), Protocol(), {})
        severities = own.under.severity or SEVERITIES
        corruptions += [
            (str(name), int(level)) for name in corruptions_among(own.under.corruption) for level in severities
        ]
        # A change that keeps within an L-inf bound is trained against by one of half that RMS.
        bounds += [each.protocol.rms or each.protocol.epsilon / 2 for each in trials if not each.is_shared]
    trained = tuple(each for each in distinct(corruptions) if each[0] != DISTANCE)
    if not trained and not bounds:
        raise UsageError(f"{file}: it names no threat that can be trained against, which distance cannot")
    options: dict[str, Any] = {
        "confidence": requirements.confidence,
        "rms": max([FREE_RMS, *bounds]) if bounds else None,
    }
    if not trained:
        return Threats(options=options, has_attacks=True)
    options |= {"against": "both" if bounds else "corruptions", "corruptions": trained}
    return _with_others(options, trained, [each for each in distinct(corruptions) if each not in trained])


def _with_others(options: dict[str, Any], trained: Corruptions, others: list[tuple[str, int]] | None = None) -> Threats:
    names = {name for name, _ in trained}
    untrained = [*(others or ()), *((name, _TESTED_SEVERITY) for name in _UNTRAINED if name not in names)]
    return Threats(
        options=options, has_attacks=options["against"] == "both", trained=trained, untrained=tuple(untrained)
    )
