"""The records that the store keeps. Changing one raises the store's format, and needs a migration."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class RowOrigin:
    """What only the report says of a row."""

    command: str | None
    """`None` for a call from Python."""
    spec: str | None
    """Of the detector that scored it."""
    attack_summary: str
    citation: str
    is_after: bool
    """Whether the attack follows a description that was not checked against its authors' code."""
    annotation_path: str | None
    whole_size: int | None
    """The images of the whole data set."""


@dataclass(frozen=True, kw_only=True, eq=False)
class RowFacts:
    """What was run, on which detector and images."""

    id: str
    """Digests its names and budget. A later result under the same ones takes its place."""
    attack_key: str
    """Of its attacked images."""
    scorer_key: str
    """Of the detector that scored them."""
    image_set_key: str
    error: str | None = None

    victim: str
    """The detector that scored the images."""
    source: str
    """The detector that was attacked."""
    attack: str
    surrogates: list[str]
    defences: list[str]
    data: str
    is_sample: bool = False
    """Whether an audit drew its images at random, to stand for all."""
    classes: list[str] | None
    """Those that were attacked and scored, unless all were."""
    terms: dict[str, Any]
    """Of its protocol."""
    threat_key: dict[str, Any]
    seed: int
    created: str | None
    last_asked: str | None = None
    """When a command last asked for it. This tells which of a detector's versions is the current one."""
    has_weights: bool = False
    """Whether the detector is known by its weights, and so by one digest whatever the data and the defences."""
    victim_sha256: str | None = None
    """Of the detector's file, if it is just one."""
    device: str | None
    precision: str
    folder: str
    """Where its images go, relative to the run folder."""
    origin: RowOrigin | None

    attack_version: str
    black_box: bool
    control: bool
    outcome: str
    aims_at_annotations: bool
    victim_is_surrogate: bool
    is_fitted_elsewhere: bool
    generic_loss_of: list[str]
    made_with: str | None
    """For images that depend on no detector, such as corrupted ones: the detector that was loaded to make them."""

    class_names: list[str]
    class_table: list[int]
    """For each of the victim's labels, that of the data, or -1 if it is not scored."""
    source_class_names: list[str]
    confidence: float
    confidence_given: bool
    is_random: bool
    outputs_vary: bool
    trained_on: int
    """How many of the images the victim was trained on."""
    loading_notes: list[str]
    loading_doubts: list[str]
    has_own_threshold: bool


@dataclass(frozen=True)
class StoredGoal:
    """A targeted attack's aim in one image, in the labels of the detector that was attacked."""

    objects: dict[str, Any]
    """As `Detections.from_dict` takes them."""
    iou: float
    hidden: bool = False


@dataclass(frozen=True)
class NmsLoad:
    """The work that one image gives non-maximum suppression, or its mean over images."""

    entering: float
    leaving: float
    nms_ms: float
    latency_ms: float


@dataclass(kw_only=True)
class AttackFacts:
    """What is known of one attacked image. Pairs hold the clean image's figure, and then the attacked one's."""

    device: str | None = None
    seconds: float = 0
    queries: int = 0
    surrogate_queries: int = 0
    fit_victim_queries: int = 0
    fit_surrogate_queries: int = 0
    gradients_failed: bool | None = None
    """`None` if there was nothing to attack."""
    straight_through: list[str] = field(default_factory=list)
    """The defences that the attack's gradient passed as if they changed nothing."""
    changed_weights: bool = False
    shortfall: str | None = None
    """Why a weaker attack ran than the one that was named."""
    not_accelerated: list[str] = field(default_factory=list)
    is_plain: bool = False
    """Whether none of its detectors was accelerated."""
    tile: int | None = None
    evidence: dict[str, Any] = field(default_factory=dict)
    """What the threat needs to know of the image."""
    left_own_limit: bool = False
    """Whether it kept to the protocol, but not to the narrower limit of the attack's own options."""
    goal: StoredGoal | None = None
    alarms: dict[str, list[bool]] = field(default_factory=dict)
    nms: list[NmsLoad] | None = None
    png: str | None = None
    """The digest of its saved file."""

    l0: int = 0
    l1: int = 0
    l2: float = 0
    linf: int = 0
    changed_share: float = 0
    psnr: float | None = None
    ssim: float | None = None


@dataclass(frozen=True)
class ImageFacts:
    id: int | str
    file: str
    size: tuple[int, int]


@dataclass(frozen=True)
class GalleryImage:
    """Small JPEGs of one of the images that an attack hurt most."""

    image: str
    damage: float
    clean: bytes
    attacked: bytes
    change: bytes
