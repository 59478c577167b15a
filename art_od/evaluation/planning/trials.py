"""What a run is asked to do, and what the workers tell the coordinator about it."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from art_od.attacks.bases.taxonomy import AttackInfo
from art_od.core.errors import UsageError
from art_od.core.identity import files_digest
from art_od.datasets.base import Dataset
from art_od.evaluation.protocol import Protocol
from art_od.registry.loading import attack_factory, detector_factory
from art_od.registry.specs import Spec
from art_od.threats.base import Threat


@dataclass(frozen=True, eq=False)
class Named:
    """A detector, attack or defence as the user gave it, a spec or an object, with the name of its rows."""

    source: Any
    label: str

    @classmethod
    def of(cls, source: Any) -> "Named":
        if isinstance(source, str):
            return cls(source, Spec.parse(source).label)
        name = getattr(source, "name", None) or getattr(source, "__name__", None)
        return cls(source, name if isinstance(name, str) else type(source).__name__)

    @property
    def spec(self) -> str | None:
        return self.source if isinstance(self.source, str) else None

    def files(self) -> list[str]:
        """Digests of the files that a spec names."""
        spec = Spec.parse(self.source) if isinstance(self.source, str) else None
        return files_digest([spec.target, *spec.options.values()] if spec else [])


@dataclass(frozen=True, kw_only=True, eq=False)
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


@dataclass(frozen=True, kw_only=True, eq=False)
class Setup:
    """What all trials of a run share."""

    class_names: tuple[str, ...]
    """The data's."""
    max_detections: int = Protocol.max_detections
    class_map: Mapping[str, str] = field(default_factory=dict)
    classes: tuple[str, ...] = ()
    """Those to attack and score; none stands for all."""
    confidence: float | None = None
    """The score above which a detection counts as made, where it is not each detector's own."""
    defences: tuple[Named, ...] = ()
    scorers: frozenset[str] = frozenset()
    """The labels of the detectors that stand behind the defences, as surrogates do not."""
    train_data: Dataset | None = None
    seed: int = 0
    device: str = "auto"
    precision: str = "auto"
    acceleration: bool = True
    batch_size: int | None = None
    """`None` is 1 on the CPU, and elsewhere as many as fit."""


@dataclass(frozen=True, kw_only=True)
class DetectorProfile:
    """The defaults are those of a detector that could not be loaded."""

    key: str = ""
    """Digests its label and all that it declares."""
    fingerprint: str = ""
    """The same without the label and files: what identifies it as a surrogate."""
    weights: str | None = None
    files: tuple[str, ...] = ()
    """Digests of those that its spec and the defences' name."""
    code: str | None = None
    """A digest of its source and the defences'; `None` if a defence is an object, which may hold anything."""
    class_names: tuple[str, ...] = ()
    confidence: float = 0
    is_random: bool = False
    """Whether its defences are."""
    trained_on: frozenset[str] = frozenset()
    device: str | None = None
    uses_bfloat16: bool = False
    alarms: str | None = None
    """Equal for equal alarms, if there are any."""
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    has_own_threshold: bool = False
    has_generic_loss: bool = False


@dataclass(frozen=True, kw_only=True)
class AttackProfile:
    info: AttackInfo
    protocol: Protocol
    """The trial's, or that of the attack's preset."""
    threat: Threat
    key: str = ""
    """Equal for attacks with the same class, version, options and surrogates."""
    code: str | None = None
    """A digest of its source and the surrogates'; `None` if it is an object, or a surrogate has no weights."""
    batch_size: int = 1
    """How many images to hand over at once."""
    precision: str = "float32"
    surrogates: tuple[str, ...] = ()
    victim_is_surrogate: bool = False
    generic_loss_of: tuple[str, ...] = ()
    """The detectors whose loss it needs, and which have only the generic one."""
    is_loaded: bool = False
    """Whether what it has learnt came from a file."""


def name_all(*groups: Any) -> list[tuple[Named, ...]]:
    """Name the members of each group, which is one thing or a list. Different things get different labels."""
    known: dict[str, Named] = {}

    def named(source: Any) -> Named:
        first = Named.of(source)
        for number in itertools.count(1):
            label = first.label if number == 1 else f"{first.label} ({number})"
            holder = known.setdefault(label, Named(source, label))
            if holder.source is source or (isinstance(source, str) and holder.source == source):
                break
        return holder

    return [tuple(map(named, group if isinstance(group, list | tuple) else [group])) for group in groups]


def check_names(trials: Sequence[Trial]) -> None:
    """Refuse unknown attacks, schemes and options, which needs no model."""
    if not trials:
        raise UsageError("there is nothing to evaluate: name at least one victim and one attack")
    for trial in trials:
        if isinstance(trial.attack.source, str):
            attack_factory(trial.attack.source)
    for detector in {each for trial in trials for each in (trial.victim, *trial.surrogates, *trial.score_on)}:
        if isinstance(detector.source, str):
            detector_factory(detector.source)
