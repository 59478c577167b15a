"""Mean performance under corruption, after Michaelis et al.: `mpc`, and `rpc` as a percentage of the clean AP."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from art_od.analyses.evaluation.measure import ScoredRow
from art_od.core.errors import UsageError
from art_od.core.grouping import distinct, grouped
from art_od.metrics.estimate import Estimate, estimate, kept, mean, value_of
from art_od.results.protocol import Protocol
from art_od.run.trials import Named, Trial
from art_od.threats.corruption import CORRUPTIONS, SEVERITIES, CorruptionThreat


@dataclass(frozen=True, kw_only=True, eq=False)
class CorruptionMeans:
    """Of one detector on one set of images."""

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
    def is_complete(self) -> bool:
        """Whether it has all 75 pairs of a corruption and a severity, as published figures do."""
        return len(self.rows) == len(CORRUPTIONS) * len(SEVERITIES)


def corruption_trials(
    detectors: Sequence[Named], names: Sequence[str], severities: int | Sequence[int], protocol: Protocol
) -> list[Trial]:
    """A trial for each corruption and severity. Each image is corrupted once, for all `detectors`."""
    kinds = distinct(kind for name in names for kind in (CORRUPTIONS if name == "all" else [name]))
    levels = distinct(severities if isinstance(severities, Iterable) else [severities])
    if not levels:
        raise UsageError("severity is an empty list; leave it out for all five")
    threats = [CorruptionThreat(kind, level) for kind in kinds for level in levels]
    if not detectors:
        return []
    first, *others = detectors
    attacks = [Named.of(f"corruption,name={each.corruption},severity={each.severity:g}") for each in threats]
    return [
        Trial(victim=first, attack=attack, protocol=protocol, score_on=tuple(others), is_shared=True)
        for attack in attacks
    ]


def corruption_means(rows: Sequence[ScoredRow]) -> list[CorruptionMeans]:
    """One for each detector and set of images, the sturdiest first."""

    def subject(row: ScoredRow) -> list[object]:
        return [row.victim, row.defences, row.data, row.images.digest, row.classes, row.scorer, row.seed]

    corrupted = [row for row in rows if row.score is not None and row.limits.corruption and not row.limits.jpeg_quality]
    found = []
    for group in grouped(corrupted, lambda row: (subject(row), row.protocol.max_detections)):
        latest = {(row.limits.corruption, row.limits.severity): row for row in group}
        found.append(_means(list(latest.values())))
    return sorted(found, key=lambda means: -(value_of(means.kept) or 0))


def _means(rows: list[ScoredRow]) -> CorruptionMeans:
    score = mean([row.pooled_ap50() for row in rows])
    share = kept(score, rows[0].pooled_ap50(clean=True))
    return CorruptionMeans(rows=rows, score=estimate(score), kept=estimate(share))
