"""The six parts of an audit, and the scorecards that their rows give."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from art_od.analyses.audit.samples import (
    FIRST_SAMPLE,
    WIDEST,
    WIDEST_KEPT,
    Rows,
    images_needed,
    on_growing_samples,
    remove_other_samples,
    sample_of,
)
from art_od.analyses.breaking_point.measure import BreakingPoint, Ladder, search
from art_od.analyses.corruptions.measure import CorruptionMeans, corruption_means, corruption_trials
from art_od.analyses.evaluation.measure import ScoredRow, scored_rows
from art_od.attacks.auto.transfer import AutoTransfer
from art_od.core.errors import UsageError, import_extra
from art_od.core.grouping import varies
from art_od.core.identity import digest
from art_od.estimators.detector import Detector
from art_od.metrics.estimate import interval_of
from art_od.metrics.pooled import match_images
from art_od.results.notices import Kind, Notice
from art_od.results.protocol import Protocol
from art_od.results.row import doubts_of
from art_od.results.store import RunStore
from art_od.run.run import Run
from art_od.run.trials import Named, Trial
from art_od.threats.corruption import MIXED

VERSION = "audit-v2"
PARTS = ("standard", "breaking_point", "black_box", "patch", "corruptions", "camera")
KEPT = {"corruptions": "all", "camera": "camera"}
"""The parts that are a share kept, with their groups of corruptions."""
THREATS = {
    "standard": "a white-box attack",
    "black_box": "a black-box attack",
    "patch": "patches",
    "corruptions": "corruptions",
    "camera": "what cameras meet",
}
"""The parts that are a share of the clean score, as a sentence names them."""

_ATTACKS = {"standard": "auto", "patch": "auto-patch", "black_box": "auto-transfer"}
_FINDS_NOTHING = "it finds nothing in the clean images, and `art-od check` looks for the cause"
_FIRST_LOOK = 8
_AUDIT = "audit"
"""The kind of the store's documents that hold a `StoredAudit`."""


@dataclass(frozen=True)
class StoredPart:
    rows: list[str] = field(default_factory=list)
    why_not: str | None = None
    images: str | None = None
    """The digest of those that it was measured on."""


@dataclass(frozen=True)
class StoredAudit:
    """Of one detector, with its defences, on one data set."""

    victim: str
    version: str
    parts: dict[str, StoredPart]
    images: str | None = None
    """The digest of all from which its parts drew theirs."""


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
    def images(self) -> int | None:
        return None if self.not_measured else len(self.rows[0].images)

    @property
    def doubts(self) -> list[Notice]:
        return doubts_of(self.rows)


@dataclass(frozen=True, kw_only=True, eq=False)
class Scorecard:
    victim: str
    version: str
    run: str
    row: ScoredRow | None
    """The latest of those with the most images, which stands for all in what they share."""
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
    return _why_nothing(sample_of(run, _FIRST_LOOK), victim) and _why_nothing(run, victim)


def _why_nothing(run: Run, victim: Named) -> str | None:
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


def measure_part(run: Run, part: str, lacking: Mapping[Named, Mapping[str, str]], deadline: float) -> None:
    """Measure it for each detector that can have it, on the same images. `lacking` has their `lacking_parts`."""
    able = [victim for victim, own in lacking.items() if part not in own]
    if part == "breaking_point":
        rows = _ladder_rows(run, able, deadline)
    elif part in KEPT:
        rows = _corrupted_rows(run, KEPT[part], able, deadline)
    else:
        rows = _attacked_rows(run, _ATTACKS[part], able, deadline)
    images = run.selection.image_set().digest
    with run.store.transaction():
        for victim, own in lacking.items():
            name = digest(victim.label, run.dataset.name, rows[0].defences, rows[0].classes)
            earlier = run.store.document(_AUDIT, name, StoredAudit)
            parts = earlier.parts if earlier and (earlier.version, earlier.images) == (VERSION, images) else {}
            parts |= {each: StoredPart(why_not=why) for each, why in own.items()}
            if victim in able:
                ids = [row.id for row in rows if row.victim == victim.label]
                parts[part] = StoredPart(ids, images=rows[0].images.digest)
            run.store.put_document(_AUDIT, name, StoredAudit(victim.label, VERSION, parts, images))
        audits = run.store.documents(_AUDIT, StoredAudit).values()
        remove_other_samples(run, {row for audit in audits for own in audit.parts.values() for row in own.rows})


def _attacked_rows(run: Run, attack: str, victims: list[Named], deadline: float) -> Rows:
    trials = [
        Trial(victim=each, attack=Named.of(attack), protocol=run.protocol, victims_in_all=len(victims))
        for each in victims
    ]

    def needed(count: int, rows: Rows) -> int:
        return images_needed(count, [row.drop_interval for row in rows], WIDEST)

    return on_growing_samples(run, lambda sample: scored_rows(sample.rows(trials)), needed, deadline)


def _corrupted_rows(run: Run, group: str, victims: list[Named], deadline: float) -> Rows:
    trials = corruption_trials(victims, [group], MIXED, run.protocol)

    def needed(count: int, rows: Rows) -> int:
        return images_needed(count, [interval_of(each.kept) for each in corruption_means(rows)], WIDEST_KEPT)

    return on_growing_samples(run, lambda sample: scored_rows(sample.rows(trials)), needed, deadline)


def _ladder_rows(run: Run, victims: list[Named], deadline: float) -> Rows:
    """A first sample finds the rungs and the attack, so that all images get only those that matter."""
    ladders: dict[Named, Ladder] = {}

    def measure(sample: Run) -> Rows:
        found = search(sample, victims, ladders)
        for victim, rows in found.items():
            if ladder := Ladder.of(rows):
                ladders[victim] = ladder
        return [row for rows in found.values() for row in rows]

    total = len(run.selection.images)
    return on_growing_samples(run, measure, lambda count, _: total if count else FIRST_SAMPLE, deadline)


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
        latest = max(scored, key=lambda row: row.last_asked or "", default=None)
        alike = [row for row in scored if latest and row.scorer == latest.scorer]
        first = max(alike, key=lambda row: (len(row.images), row.last_asked or ""), default=None)
        parts = {}
        for name in PARTS:
            stored = audit.parts.get(name, StoredPart(why_not=_why_missing(audit)))
            own = [rows[each] for each in stored.rows]
            why_not = stored.why_not or _why_not(own, stored.images, latest)
            part = None if why_not else _part(name, own, points, corruptions)
            parts[name] = part or Part(rows=own, not_measured=why_not or _FINDS_NOTHING)
        cards.append(Scorecard(victim=audit.victim, version=audit.version, run=run, row=first, parts=parts))
    return cards


def _why_missing(audit: StoredAudit) -> str:
    if audit.version != VERSION:
        return f"this is of {audit.version}; run the audit again"
    return "the audit has not got this far; run the same command again"


def _why_not(rows: list[ScoredRow], images: str | None, latest: ScoredRow | None) -> str | None:
    """`images` is the digest of those that the part was measured on, if it had its own."""
    for row in rows:
        if latest is None or not row.is_scored:
            return row.why_unscored
        has_other_images = row.images.digest != (images or latest.images.digest)
        if row.is_of_earlier_version or has_other_images or varies([row, latest], lambda own: (own.scorer, own.seed)):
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
    elif name in KEPT:
        for means in corruptions:
            if first in means.rows and means.kept:
                return Part(rows=rows, figure=means.kept.value, interval=interval_of(means.kept), mpc=means.mpc())
    elif first.drop is not None:
        return Part(rows=rows, figure=first.drop, interval=first.drop_interval)
    return None
