"""What rows say together: worst cases and masked gradients. Figures combine only within a setting."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from art_od.analyses.evaluation.controls import own_goals
from art_od.analyses.evaluation.measure import ScoredRow, scored_rows
from art_od.core.grouping import grouped
from art_od.metrics.robustness import effective_robustness, relative_robustness
from art_od.results.currency import of_earlier_versions
from art_od.results.row import Row


@dataclass(frozen=True, eq=False)
class WorstCase:
    """The rows of one setting. Controls count only where there is nothing else."""

    rows: list[ScoredRow]
    controls: list[ScoredRow]

    @property
    def row(self) -> ScoredRow:
        return min(self.rows, key=score_of)

    @property
    def mean_score(self) -> float:
        return statistics.fmean(map(score_of, self.rows))

    @property
    def control_score(self) -> float | None:
        return min(map(score_of, self.controls), default=None)


def score_of(row: ScoredRow) -> float:
    return row.score or 0.0


def drop_of(row: ScoredRow) -> float:
    return row.drop or 0.0


def conditions(row: Row) -> list[object]:
    """What two detectors must share to be compared."""
    budget = [row.limits.epsilon, row.limits.queries, row.limits.jpeg_quality, row.protocol.max_detections]
    return [row.data, row.images.digest, row.defences, row.classes, row.threat.label, *budget]


def with_figures(stored: Sequence[Row]) -> list[ScoredRow]:
    """The rows of one folder, each with its own figures and those that come from the others."""
    rows = scored_rows(stored)
    rivals = _beaten_without_gradients(_attacked(rows))
    goals = own_goals(rows)
    peers = _peers(rows)
    earlier = of_earlier_versions(rows)
    found = []
    for row in rows:
        own = replace(row, beaten_by=rivals.get(row), own_goal=goals.get(row), is_of_earlier_version=row in earlier)
        found.append(_among(own, row, peers.get(row, [])))
    return found


def worst_cases(rows: Sequence[ScoredRow]) -> list[WorstCase]:
    cases = []
    for group in grouped(_attacked(rows), lambda row: (row.setting, row.is_standard)):
        attacks = [row for row in group if not row.control]
        cases.append(WorstCase(attacks or group, [row for row in group if row.control]))
    return cases


def _attacked(rows: Iterable[ScoredRow]) -> list[ScoredRow]:
    return [row for row in rows if row.score is not None and not row.limits.corruption]


def _beaten_without_gradients(rows: Sequence[ScoredRow]) -> dict[ScoredRow, ScoredRow]:
    """Each setting's best white-box row, if a row without gradients does more harm: its gradients are then suspect."""
    rivals = {}
    for group in grouped(rows, lambda row: row.setting):
        white = [row for row in group if row.knowledge == "white-box"]
        blind = [row for row in group if row.knowledge != "white-box"]
        if white and blind:
            best = min(white, key=score_of)
            rival = min(blind, key=score_of)
            if score_of(rival) < score_of(best):
                rivals[best] = rival
    return rivals


def _peers(rows: Sequence[ScoredRow]) -> dict[ScoredRow, list[ScoredRow]]:
    """For each row, those of all models that faced the same images, or the same attack made on themselves."""
    scored = [row for row in rows if row.score is not None]
    transferred = {row.attack_key for row in scored if row.is_transfer}

    def comparison(row: Row) -> list[object]:
        shared_images = row.attack_key if row.attack_key in transferred else None
        return [shared_images, row.is_oblivious, row.attack, row.attack_version, row.surrogates, conditions(row)]

    return {row: group for group in grouped(scored, comparison) for row in group}


def _among(row: ScoredRow, itself: ScoredRow, peers: list[ScoredRow]) -> ScoredRow:
    """`row`, which is `itself` among `peers`, with the survey's two figures that set a model against others."""
    if not peers:
        return row
    clean = [each.figures.clean.ap50 or 0.0 for each in peers]
    attacked = [each.figures.adversarial.ap50 or 0.0 for each in peers]
    place = peers.index(itself)
    others = [(each.victim, score) for each, score in zip(peers, attacked, strict=True) if each is not itself]
    return replace(
        row,
        effective_robustness=effective_robustness(clean, attacked)[place],
        relative_robustness={victim: relative_robustness(attacked[place], score) for victim, score in others},
    )
