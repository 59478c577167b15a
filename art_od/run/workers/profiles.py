"""What a worker is told of its run, and what it tells the coordinator about detectors and attacks."""

from dataclasses import dataclass, field

from art_od.attacks.bases.taxonomy import AttackInfo
from art_od.datasets.base import Dataset
from art_od.results.protocol import Protocol
from art_od.run.options import RunOptions
from art_od.threats.base import Threat


@dataclass(frozen=True, kw_only=True, eq=False)
class Setup:
    """What all trials of a run share."""

    class_names: tuple[str, ...]
    """What an open-vocabulary detector looks for. In an evaluation these are the data's."""
    options: RunOptions = field(default_factory=RunOptions)
    train_data: Dataset | None = None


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
    file_sha256: str | None = None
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
    guessed: frozenset[str] = frozenset()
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
