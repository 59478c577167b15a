"""Training, and what the comparison of the written file with its original shows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from art_od.analyses.comparison.measure import Decision, Judged
from art_od.analyses.comparison.pairing import Pair
from art_od.analyses.hardening.threats import Corruptions, Threats
from art_od.datasets.base import Dataset
from art_od.defences.hardening.recipe import Recipe
from art_od.estimators.detector import Detector
from art_od.metrics.accuracy_kept import accuracy_kept
from art_od.metrics.estimate import Estimate, difference, estimate, kept, mean
from art_od.metrics.pooled import pooled_ap50
from art_od.metrics.verdict import CHANCE, Limit, Verdict, exceeds, judge
from art_od.registry.trained import save_tuned
from art_od.results.row import doubts_of
from art_od.run.guesses import corrected
from art_od.run.trials import Named
from art_od.run.workers.models import load_for_protocol


def loaded(spec: str, data: Dataset, device: str) -> tuple[Detector, str]:
    """The detector to train, and its spec with any correction of how its input is prepared."""
    detector, options = corrected(load_for_protocol(Named.of(spec), data.class_names, device), data)
    return detector, spec + options


def harden_into(path: Path, victim_spec: str, data: Dataset, recipe: Recipe, device: str) -> None:
    """Write a checkpoint. Until it is whole, the state of the training lies beside it."""
    state = path.with_name(f"{path.stem}.training.safetensors")
    detector, spec = loaded(victim_spec, data, device)
    save_tuned(recipe.hardened(detector, data, state), path, base=spec)
    state.unlink()


@dataclass(frozen=True, kw_only=True)
class WonBack:
    """Of the pooled AP50 that the original loses under some corruptions."""

    corruptions: list[str]
    is_trained: bool
    old: float
    new: float
    share: Estimate | None
    """In percent. `None` if the original loses nothing."""
    gain: Verdict


@dataclass(frozen=True, kw_only=True, eq=False)
class Proof:
    decision: Decision
    keep: float
    confidence: float
    accuracy: dict[str, Verdict]
    """By measure: whether `keep` percent of the original's clean figure are kept."""
    breaking_point: Judged | None
    won_back: list[WonBack]

    @property
    def is_wrecked(self) -> bool:
        """Whether it is shown to keep too little."""
        return any(each.outcome == "fail" for each in self.accuracy.values())

    @property
    def lacking(self) -> list[str]:
        """The measures of which it keeps too little in these images, shown or not."""
        return [name for name, each in self.accuracy.items() if not each.estimate or each.estimate.value < self.keep]

    @property
    def is_sturdier(self) -> bool:
        """Under all that it was trained against, and never at the price of its accuracy."""
        gains = [each.gain.passes for each in self.won_back if each.is_trained]
        if self.breaking_point:
            gains.append(self.breaking_point.direction == "better")
        return bool(gains) and all(gains) and not self.lacking and not self.decision.pairing.gaps


def proof_of(decision: Decision, threats: Threats, keep: float, confidence: float) -> Proof:
    """Ask while the stores are open."""
    pairs = decision.pairing.all_pairs
    first = pairs[0]
    truths, old = first.side(first.old, clean=True)
    _, new = first.side(first.new, clean=True)
    figures = accuracy_kept(truths if first.old.images.annotated else None, old, new, confidence, first.units)
    # Three chances to call a sound file wrecked.
    accuracy = {name: judge(estimate(each), Limit(at_least=keep), chance=CHANCE / 3) for name, each in figures.items()}
    won_back = [
        _won_back(pairs, threats.trained, is_trained=True),
        _won_back(pairs, threats.untrained, is_trained=False),
    ]
    return Proof(
        decision=decision,
        keep=keep,
        confidence=confidence,
        accuracy=accuracy,
        breaking_point=next((each for each in decision.judged if each.difference.measure == "breaking_point"), None),
        won_back=[each for each in won_back if each],
    )


def _won_back(pairs: Sequence[Pair], corruptions: Corruptions, *, is_trained: bool) -> WonBack | None:
    pairs = [pair for pair in pairs if (pair.new.limits.corruption, pair.new.limits.severity) in corruptions]
    if not pairs:
        return None
    units = pairs[0].units
    clean = pooled_ap50(pairs[0].matches(pairs[0].old, clean=True), units)
    old = mean([pooled_ap50(pair.matches(pair.old, clean=False), units) for pair in pairs])
    new = mean([pooled_ap50(pair.matches(pair.new, clean=False), units) for pair in pairs])
    gain = difference(new, old)
    share = replace(kept(gain, difference(clean, old)), limits=(-math.inf, math.inf))
    return WonBack(
        corruptions=[pair.new.limits.corruption or "" for pair in pairs],
        is_trained=is_trained,
        old=old.value,
        new=new.value,
        share=estimate(share),
        gain=exceeds(estimate(gain), 0, doubts_of(row for pair in pairs for row in (pair.old, pair.new))),
    )
