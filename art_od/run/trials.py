"""What a run is asked to do."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from art_od.attacks.noise import NoAttack
from art_od.core.errors import UsageError
from art_od.core.grouping import distinct
from art_od.core.identity import files_digest
from art_od.estimators.adapters import endpoint
from art_od.registry.loading import attack_factory, detector_factory
from art_od.registry.specs import Spec
from art_od.results.protocol import Protocol


@dataclass(frozen=True)
class Named:
    """A detector, attack or defence as the user gave it, a spec or an object, with the name of its rows.

    Objects are told apart by their labels alone, so name those of one run together with `name_all`.
    """

    source: Any = field(compare=False)
    label: str
    defences: tuple[Named, ...] = ()
    """Those in front of a detector."""
    spec: str | None = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "spec", self.source if isinstance(self.source, str) else None)

    @classmethod
    def of(cls, source: object) -> Named:
        if isinstance(source, str):
            return cls(source, Spec.parse(source).label)
        if isinstance(source, type) and hasattr(source, "row_name"):  # Its `name` is only an option's default.
            return cls(source, source.__name__)
        name = getattr(source, "row_name", None) or getattr(source, "name", None) or getattr(source, "__name__", None)
        return cls(source, name if isinstance(name, str) else type(source).__name__)

    def behind(self, defences: Sequence[Named]) -> Named:
        """This detector with further defences in front."""
        return replace(self, defences=(*defences, *self.defences))

    @property
    def undefended(self) -> Named:
        return replace(self, defences=())

    def files(self) -> list[str]:
        """Digests of the files that a spec names."""
        if self.spec is None:
            return []
        spec = Spec.parse(self.spec)
        return files_digest([spec.target, *spec.options.values()])


NO_ATTACK = Named(NoAttack, "none")


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One set of attacked images. It gives a row for the victim, and one for each other scorer."""

    victim: Named
    attack: Named
    protocol: Protocol = field(default_factory=Protocol)
    surrogates: tuple[Named, ...] = ()
    score_on: tuple[Named, ...] = ()
    optional: bool = False
    """Whether to leave it out, instead of refusing the run, if the attack does not suit the detectors."""
    is_shared: bool = False
    """Whether its images do not depend on the victim, so that they are as much each scorer's own."""
    victims_in_all: int = field(default=1, compare=False)
    """How many get this attack on these images, so that what does not depend on the victim may be kept for them."""

    @property
    def scorers(self) -> list[Named]:
        return distinct([self.victim, *self.score_on])

    def behind(self, defences: Sequence[Named]) -> Trial:
        """The same with defences in front of its scorers. Surrogates are the attacker's own, and have none."""
        score_on = tuple(each.behind(defences) for each in self.score_on)
        return replace(self, victim=self.victim.behind(defences), score_on=score_on)


def name_all(*groups: object) -> list[tuple[Named, ...]]:
    """Name the members of each group, which is one thing or a list. Different things get different labels."""
    known: dict[str, Named] = {}

    def named(source: object) -> Named:
        first = Named.of(source).label
        for number in itertools.count(1):
            label = first if number == 1 else f"{first} ({number})"
            holder = known.setdefault(label, Named(source, label))
            if holder.source is source or (isinstance(source, str) and holder.spec == source):
                break
        return holder

    return [tuple(map(named, group if isinstance(group, list | tuple) else [group])) for group in groups]


def name_each(group: object) -> list[Named]:
    """Name one thing, or each different member of a list."""
    (named,) = name_all(group)
    return distinct(named)


def check_detectors(detectors: Iterable[Named]) -> None:
    """Refuse unknown schemes and options, and a token that would go to two servers. That needs no model."""
    loaded = []
    for each in distinct(detectors):
        if each.spec is None:
            loaded.append(each.source)
            continue
        spec, factory, options = detector_factory(each.spec)
        if factory is endpoint.load and "token_env" not in options:
            loaded.append(endpoint.load(spec.target))
    endpoint.check_one_recipient(loaded)


def check_trials(trials: Sequence[Trial]) -> None:
    """Refuse unknown attacks, schemes and options, which needs no model."""
    if not trials:
        raise UsageError("there is nothing to evaluate: name at least one victim and one attack")
    for spec in distinct(trial.attack.spec for trial in trials if trial.attack.spec):
        attack_factory(spec)
    check_detectors(each for trial in trials for each in (*trial.scorers, *trial.surrogates))
