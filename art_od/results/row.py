"""A row: one attack on one detector, as the store has it."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from art_od.core.errors import abridged
from art_od.core.grouping import distinct
from art_od.core.identity import digest
from art_od.results import notices
from art_od.results.attack_summary import AttackSummary, summarise
from art_od.results.facts import RowFacts
from art_od.results.image_set import ImageSet
from art_od.results.notices import Kind, Level, Notice, of_level
from art_od.results.protocol import ObliviousProtocol, Protocol, from_terms
from art_od.results.store import CLEAN, RunStore
from art_od.threats.base import Threat
from art_od.threats.kinds import from_key
from art_od.threats.unchanged import Unchanged

Status = Literal["ok", "failed", "incomplete"]
Knowledge = Literal["white-box", "black-box", "transfer"]
Labels = Literal["annotations", "model-labelled"]

INCOMPLETE = "it is incomplete; run the same command again"
_STRAIGHT_THROUGH_VERSIONS = ("auto-v1", "auto-v2")


@dataclass(frozen=True, kw_only=True)
class Limits:
    """A row's budget and threat, as numbers. Those of other threats are `None`."""

    queries: int
    epsilon: int | None
    jpeg_quality: int | None
    threat: str
    """Its label."""
    rms: float | None = None
    l2_radius: float | None = None
    patch_share: float | None = None
    view_ranges: dict[str, float] | None = None
    corruption: str | None = None
    severity: int | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Row(RowFacts):
    """A row holds no detections, so thousands fit in memory. `RowDetections` reads those while its store is open."""

    store: RunStore
    run: str
    """The name of its run folder, where several are set side by side."""
    images: ImageSet
    status: Status
    victim_digest: str | None
    protocol: Protocol
    threat: Threat
    """That which held."""
    limits: Limits
    setting: str
    """Equal for rows with the same detector, images, threat and budget. Figures combine only within one."""
    summary: AttackSummary

    @classmethod
    def read(cls, store: RunStore, facts: RowFacts, run: str = "") -> Row:
        images = store.image_set(facts.image_set_key)
        status = _status(store, facts, images)
        summary = AttackSummary()
        if status == "ok":
            attacked = store.attacked(facts.attack_key)
            summary = summarise([attacked[image] for image in images.keys])
        if facts.victim != (facts.made_with or facts.source):  # Only the detector that was attacked was observed.
            summary = replace(summary, alarms={}, nms=None)
        protocol = from_terms(facts.terms)
        threat = protocol.threat if summary.left_own_limit else from_key(facts.threat_key)
        limits = _limits(store, images, protocol, threat)
        subject = [facts.victim, facts.data, facts.defences, facts.class_table]
        if facts.classes is not None:
            subject.append(facts.classes)
        return cls(
            **{each.name: getattr(facts, each.name) for each in fields(RowFacts)},
            store=store,
            run=run,
            images=images,
            status=status,
            victim_digest=store.document("detector", facts.scorer_key, str) or facts.scorer_key or None,
            protocol=protocol,
            threat=threat,
            limits=Limits(**limits),
            setting=digest(subject, facts.scorer_key, images.digest, limits),
            summary=summary,
        )

    def failing(self, error: str) -> Row:
        """The same row, failed."""
        return Row.read(self.store, replace(self, error=error), self.run)

    @property
    def is_scored(self) -> bool:
        return self.status == "ok"

    @property
    def why_unscored(self) -> str:
        return self.error or INCOMPLETE

    @property
    def is_transfer(self) -> bool:
        """Whether its images were made against another detector."""
        return self.victim != self.source

    @property
    def is_clean(self) -> bool:
        """Whether it was asked for its clean scores alone."""
        return isinstance(self.threat, Unchanged)

    @property
    def is_oblivious(self) -> bool:
        return isinstance(self.protocol, ObliviousProtocol)

    @property
    def knowledge(self) -> Knowledge:
        if self.is_transfer or (self.defences and self.is_oblivious):
            return "transfer"
        return "black-box" if self.black_box and not self._leaks() else "white-box"

    @property
    def labels(self) -> Labels:
        return "annotations" if self.images.annotated else "model-labelled"

    @property
    def scored_names(self) -> list[str]:
        """The classes in whose labels it is scored: the data's, or without annotations the detector's."""
        return self.images.class_names if self.images.annotated else self.class_names

    @functools.cached_property
    def scorer(self) -> str:
        """Equal for rows with the same scoring detector and class map."""
        return digest(self.scorer_key, self.class_table)

    @property
    def devices(self) -> str | None:
        names = distinct(device or self.device for device in self.summary.devices)
        return ", ".join(filter(None, names)) or None

    @property
    def precision_used(self) -> str:
        return "float32" if self.summary.is_plain else self.precision

    @functools.cached_property
    def clean_key(self) -> str:
        """Digests all that its clean figures depend on."""
        return digest(self.scorer, self.image_set_key, self.classes, self.protocol.max_detections)

    @functools.cached_property
    def attacked_key(self) -> str:
        """The same for its AP under the attack."""
        return digest(self.clean_key, self.attack_key, self.summary.stamp, self.threat_key)

    @functools.cached_property
    def content_key(self) -> str:
        """Digests all that its figures depend on."""
        return digest(self.attacked_key, self.confidence, self.confidence_given, self.outcome, self.source_class_names)

    @functools.cached_property
    def notices(self) -> list[Notice]:
        return self.notices_of_facts()

    def notices_of_facts(self) -> list[Notice]:
        """Those that can be given without scoring the row."""
        return [*self._departures(), *self._doubts(), *self._notes(), *self.summary.notices]

    @property
    def departures(self) -> list[Notice]:
        return of_level(self.notices, Level.DEPARTURE)

    @property
    def doubts(self) -> list[Notice]:
        return of_level(self.notices, Level.DOUBT)

    @property
    def notes(self) -> list[Notice]:
        return of_level(self.notices, Level.NOTE)

    @property
    def is_standard(self) -> bool:
        return not self.departures

    def _departures(self) -> list[Notice]:
        found = [*self.protocol.departures(), *self.protocol.departures_of(self.threat), *self._leaks()]
        if self.is_fitted_elsewhere:
            found.append(Kind.FITTED_ELSEWHERE.notice())
        if self.classes is not None:
            found.append(Kind.SOME_CLASSES.notice(classes=abridged(self.classes)))
        return found

    def _leaks(self) -> list[Notice]:
        """The ways in which the attack saw more of the victim than its queries."""
        found = []
        if self.victim_is_surrogate and self.summary.used_surrogates:
            found.append(Kind.SURROGATE_IS_VICTIM.notice())
        if self.summary.fitted_on_victim:
            found.append(Kind.FITTED_ON_VICTIM.notice())
        return found

    def _doubts(self) -> list[Notice]:
        found = [Kind.GUESSED_LOADING.notice(guess=guess) for guess in self.loading_doubts]
        if self.is_random and not self.black_box and not self.is_transfer:
            found.append(Kind.RANDOM_FORWARD.notice())
        if self.defences and self.attack_version in _STRAIGHT_THROUGH_VERSIONS and self.knowledge == "white-box":
            found.append(Kind.EARLIER_ATTACK.notice(version=self.attack_version))
        if self.outputs_vary:
            found.append(Kind.RANDOM_OUTPUTS.notice())
        return found + notices.trained_on("the detector", self.trained_on, len(self.images))

    def _notes(self) -> list[Notice]:
        found = [Kind.LOADING.notice(victim=self.victim, note=note) for note in self.loading_notes]
        found += [Kind.GENERIC_LOSS.notice(name=name) for name in self.generic_loss_of]
        return found + self.images.cautions()


def read_rows(store: RunStore, row_ids: Iterable[str] | None = None, *, run: str = "") -> list[Row]:
    """Those with these ids, or all."""
    stored = store.rows() if row_ids is None else map(store.row, row_ids)
    return [Row.read(store, facts, run) for facts in stored]


def doubts_of(rows: Iterable[Row]) -> list[Notice]:
    """What a verdict that rests on these rows must heed."""
    return distinct(doubt for row in rows for doubt in row.doubts)


def _status(store: RunStore, facts: RowFacts, images: ImageSet) -> Status:
    if facts.error:
        return "failed"
    for attack_key in (CLEAN, facts.attack_key):
        if not store.scored(attack_key, facts.scorer_key).issuperset(images.keys):
            return "incomplete"
    return "ok"


def _limits(store: RunStore, images: ImageSet, protocol: Protocol, threat: Threat) -> dict[str, Any]:
    sizes = [store.image(image).size for image in images.keys] if protocol.l2 else [(1, 1)]
    return {
        "queries": protocol.queries,
        "epsilon": protocol.epsilon,
        "jpeg_quality": protocol.jpeg_quality,
        "patch_share": None,
        "view_ranges": None,
        **threat.fields(sizes),
        "threat": threat.label,
    }
