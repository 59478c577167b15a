"""The five parts of an audit, and the scorecards that their rows give."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from art_od.analyses.breaking_point.measure import BreakingPoint, search
from art_od.analyses.corruptions.measure import CorruptionMeans, corruption_trials
from art_od.analyses.evaluation.measure import ScoredRow
from art_od.attacks.auto.transfer import AutoTransfer
from art_od.core.errors import UsageError, import_extra
from art_od.core.grouping import varies
from art_od.core.identity import digest
from art_od.estimators.detector import Detector
from art_od.metrics.estimate import interval_of
from art_od.metrics.pooled import match_images
from art_od.results.notices import Kind, Notice
from art_od.results.protocol import Protocol
from art_od.results.row import Row, doubts_of
from art_od.results.store import RunStore
from art_od.run.run import Run
from art_od.run.trials import Named, Trial
from art_od.threats.corruption import SEVERITIES

VERSION = "audit-v1.2"
PARTS = ("standard", "breaking_point", "black_box", "patch", "corruptions")
THREATS = {
    "standard": "a white-box attack",
    "black_box": "a black-box attack",
    "patch": "patches",
    "corruptions": "corruptions",
}
"""The parts that are a share of the clean score, as a sentence names them."""

_ATTACKS = {"standard": "auto", "patch": "auto-patch", "black_box": "auto-transfer"}
_FINDS_NOTHING = "it finds nothing in the clean images, and `art-od check` looks for the cause"
_AUDIT = "audit"
"""The kind of the store's documents that hold a `StoredAudit`."""


@dataclass(frozen=True)
class StoredPart:
    rows: list[str] = field(default_factory=list)
    why_not: str | None = None


@dataclass(frozen=True)
class StoredAudit:
    """Of one detector, with its defences, on one data set."""

    victim: str
    version: str
    parts: dict[str, StoredPart]


@dataclass(frozen=True, kw_only=True)
class Part:
    """It has a figure, or lies off the ladder, or says why it was not measured."""

    rows: Sequence[ScoredRow] = ()
    figure: float | None = None
    interval: Sequence[float | None] | None = None
    off_ladder: Literal["below", "above"] | None = None
    mpc: float | None = None
    not_measured: str | None = None

    @property
    def doubts(self) -> list[Notice]:
        return doubts_of(self.rows)


@dataclass(frozen=True, kw_only=True, eq=False)
class Scorecard:
    victim: str
    version: str
    run: str
    row: ScoredRow | None
    """Its latest with scores, which stands for all in what they share."""
    parts: dict[str, Part]


def lacking_parts(detector: Detector) -> dict[str, str]:
    """The parts that cannot be measured, with the reason."""
    lacking = {}
    if "candidates" not in detector.capabilities:
        lacking["patch"] = "the detector does not show its candidates"
    if not detector.capabilities & {"candidates", "loss"}:
        why = "the detector gives no gradients"
        if detector.lacks_gradients:
            why += f", since {detector.lacks_gradients}"
        lacking |= dict.fromkeys(("standard", "patch", "breaking_point"), why)
    needs = {
        "black_box": lambda: AutoTransfer(detector),
        "corruptions": lambda: import_extra("imagecorruptions", extra="corruptions"),
    }
    for part, fetch in needs.items():
        try:
            fetch()
        except UsageError as error:
            lacking[part] = str(error)
    return lacking


def why_nothing_can_be_lost(run: Run, victim: Named) -> str | None:
    """Every part is a share of the clean score, so none has a figure if that is zero."""
    found = run.clean_predictions(victim)
    if found is None:
        return None
    if not run.dataset.annotated:
        return None if any(len(each.above(Protocol.label_threshold)) for each in found) else _FINDS_NOTHING
    truths = [image.record.truth for image in run.selection.images if image.record.truth is not None]
    matches = match_images(truths, found)
    if not matches.labels():
        return str(Kind.NO_OBJECTS.notice())
    return None if matches.is_hit.any() else _FINDS_NOTHING


def measure_part(run: Run, part: str, lacking: Mapping[Named, Mapping[str, str]]) -> bool:
    """Measure it for each detector that can have it, and say whether any could. `lacking` has their `lacking_parts`."""
    able = [victim for victim, own in lacking.items() if part not in own]
    if not able:
        return False
    rows = _rows_of(run, part, able)
    with run.store.transaction():
        for victim, own in lacking.items():
            name = digest(victim.label, run.dataset.name, rows[0].defences, rows[0].classes)
            earlier = run.store.document(_AUDIT, name, StoredAudit)
            parts = earlier.parts if earlier and earlier.version == VERSION else {}
            parts |= {each: StoredPart(why_not=why) for each, why in own.items()}
            if victim in able:
                parts[part] = StoredPart([row.id for row in rows if row.victim == victim.label])
            run.store.put_document(_AUDIT, name, StoredAudit(victim.label, VERSION, parts))
    return True


def _rows_of(run: Run, part: str, victims: list[Named]) -> Sequence[Row]:
    if part == "breaking_point":
        return [row for rows in search(run, victims).values() for row in rows]
    if part == "corruptions":
        return run.rows(corruption_trials(victims, ["all"], SEVERITIES, run.protocol))
    return run.rows([Trial(victim=each, attack=Named.of(_ATTACKS[part]), protocol=run.protocol) for each in victims])


def scorecards(
    store: RunStore,
    rows: Mapping[str, ScoredRow],
    points: Sequence[BreakingPoint],
    corruptions: Sequence[CorruptionMeans],
    run: str,
) -> list[Scorecard]:
    """One for each audit in the store, from the folder's rows by their ids, breaking points and corruption means."""
    cards = []
    for audit in store.documents(_AUDIT, StoredAudit).values():
        scored = [rows[each] for part in audit.parts.values() for each in part.rows if rows[each].is_scored]
        first = max(scored, key=lambda row: row.last_asked or "", default=None)
        parts = {}
        for name in PARTS:
            stored = audit.parts.get(
                name, StoredPart(why_not="the audit has not got this far; run the same command again")
            )
            own = [rows[each] for each in stored.rows]
            why_not = stored.why_not or _why_not(own, first)
            part = None if why_not else _part(name, own, points, corruptions)
            parts[name] = part or Part(rows=own, not_measured=why_not or _FINDS_NOTHING)
        cards.append(Scorecard(victim=audit.victim, version=audit.version, run=run, row=first, parts=parts))
    return cards


def _why_not(rows: list[ScoredRow], first: ScoredRow | None) -> str | None:
    for row in rows:
        if first is None or not row.is_scored:
            return row.why_unscored
        if row.is_of_earlier_version or varies([row, first], lambda each: (each.scorer, each.images.digest, each.seed)):
            return "its rows have since been made for another detector or other images; run the audit again"
    return None


def _part(
    name: str, rows: list[ScoredRow], points: Sequence[BreakingPoint], corruptions: Sequence[CorruptionMeans]
) -> Part | None:
    first = rows[0]
    if name == "breaking_point":
        for point in points:
            if first in point.ladder.rows.values() and (point.rms or point.off_ladder):
                return Part(rows=rows, figure=point.rms, interval=point.interval, off_ladder=point.off_ladder)
    elif name == "corruptions":
        for means in corruptions:
            if first in means.rows and means.kept:
                return Part(rows=rows, figure=means.kept.value, interval=interval_of(means.kept), mpc=means.mpc())
    elif first.drop is not None:
        return Part(rows=rows, figure=first.drop, interval=first.drop_interval)
    return None
