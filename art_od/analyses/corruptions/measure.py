"""Mean performance under corruption, after Michaelis et al.: `mpc`, and `rpc` as a percentage of the clean AP."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from art_od.analyses.evaluation.measure import ScoredRow
from art_od.attacks.bases.attack import variant
from art_od.attacks.corruption import Corrupt, Corruption, name_of
from art_od.attacks.maite import AsCorruption
from art_od.core.errors import UsageError, unknown_name
from art_od.core.grouping import distinct, grouped
from art_od.core.maite import is_maite
from art_od.core.options import listed
from art_od.core.plugins.manager import entries
from art_od.metrics.estimate import Estimate, estimate, kept, mean, value_of
from art_od.results.protocol import Protocol
from art_od.run.trials import Named, Trial
from art_od.threats.corruption import CORRUPTIONS, GROUPS, MIXED, SEVERITIES, CorruptionThreat, Severity, family_of


@dataclass(frozen=True, kw_only=True, eq=False)
class CorruptionMeans:
    """Of one detector on one set of images, under one family of corruptions."""

    rows: list[ScoredRow]
    score: Estimate | None
    """The mean pooled AP50."""
    kept: Estimate | None
    """That as a percentage of the clean one."""

    def mpc(self, name: str = "ap") -> float:
        """The mean of one of COCO's means over classes. Papers give that of `ap`."""
        return statistics.fmean(getattr(row.figures.adversarial, name) or 0 for row in self.rows)

    def rpc(self, name: str = "ap") -> float | None:
        clean = getattr(self.rows[0].figures.clean, name)
        return 100 * self.mpc(name) / clean if clean else None

    @property
    def family(self) -> str:
        return family_of(self.rows[0].limits.corruption or "")

    @property
    def is_mixed(self) -> bool:
        """Whether each image had one severity of each kind, as in an audit."""
        return _is_mixed(self.rows[0])

    @property
    def is_complete(self) -> bool:
        """Whether it has all 75 pairs of one of COCO-C's corruptions and a severity, as published figures do."""
        return self.rows[0].limits.corruption in CORRUPTIONS and len(self.rows) == len(CORRUPTIONS) * len(SEVERITIES)


def corruptions_among(given: str | Corrupt | Iterable[str | Corrupt]) -> list[str | Corrupt]:
    """The names and functions in what a user gave, with the names of groups written out."""
    found: list[str | Corrupt] = []
    for each in [given] if isinstance(given, str) or callable(given) else given:
        if callable(each):
            found.append(AsCorruption(each) if is_maite(each) else each)
        else:
            found += [kind for name in listed(each) for kind in GROUPS.get(name, [name])]
    return distinct(found)


def corruption_trials(
    detectors: Sequence[Named], kinds: Sequence[str | Corrupt], severities: Severity | Sequence[int], protocol: Protocol
) -> list[Trial]:
    """A trial for each corruption and severity. Each image is corrupted once, for all `detectors`."""
    if isinstance(severities, str) or not isinstance(severities, Iterable):
        levels = [severities]
    else:
        levels = list(distinct(severities))
    if not levels:
        raise UsageError("severity is an empty list; leave it out for all five")
    attacks = [
        corruption_attack(kind, level)
        for kind in corruptions_among(kinds)
        for level in ([None] if isinstance(kind, AsCorruption) else levels)
    ]
    if len({attack.label for attack in attacks}) < len(attacks):
        raise UsageError("two corruptions have the same name, which their rows would share; give each its own")
    if not detectors:
        return []
    first, *others = detectors
    return [
        Trial(victim=first, attack=attack, protocol=protocol, score_on=tuple(others), is_shared=True)
        for attack in attacks
    ]


def corruption_attack(kind: str | Corrupt, severity: Severity) -> Named:
    if isinstance(kind, str):
        installed = [entry.name for entry in entries("corruptions")]
        if kind not in installed:
            raise unknown_name("corruption", kind, [*installed, *GROUPS])
    threat = CorruptionThreat(kind if isinstance(kind, str) else name_of(kind), severity)
    spec = f"corruption,name={threat.corruption}"
    if severity is not None:
        severity = MIXED if severity == MIXED else int(severity)
        spec += f",severity={severity}"
    if isinstance(kind, str):
        return Named.of(spec)
    return Named(variant(Corruption, Corruption.info, function=kind, severity=severity), spec)


def corruption_means(rows: Sequence[ScoredRow]) -> list[CorruptionMeans]:
    """One for each detector, set of images and family, the sturdiest first."""

    def subject(row: ScoredRow) -> list[object]:
        family = family_of(row.limits.corruption or "")
        detector = [row.victim, row.defences, row.scorer]
        return [detector, row.data, row.images.digest, row.classes, row.seed, family, _is_mixed(row)]

    corrupted = [row for row in rows if row.score is not None and row.limits.corruption and not row.limits.jpeg_quality]
    found = []
    for group in grouped(corrupted, lambda row: (subject(row), row.protocol.max_detections)):
        latest = {(row.limits.corruption, row.limits.severity): row for row in group}
        found.append(_means(list(latest.values())))
    return sorted(found, key=lambda means: -(value_of(means.kept) or 0))


def worst_first(rows: Iterable[ScoredRow]) -> list[list[ScoredRow]]:
    """The rows of each corruption, by their mean drop."""
    kinds = grouped(rows, lambda row: row.limits.corruption)
    return sorted(kinds, key=lambda own: -statistics.fmean(row.drop or 0 for row in own))


def _is_mixed(row: ScoredRow) -> bool:
    return isinstance(row.threat, CorruptionThreat) and row.threat.severity == MIXED


def _means(rows: list[ScoredRow]) -> CorruptionMeans:
    score = mean([row.pooled_ap50() for row in rows])
    share = kept(score, rows[0].pooled_ap50(clean=True))
    return CorruptionMeans(rows=rows, score=estimate(score), kept=estimate(share))
