"""What a reader must know about a figure. Logic reads a notice's kind, and never its sentence."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

from art_od.core.grouping import distinct

FEW_IMAGES = 30
LITTLE_AP50 = 5
"""Below this, a detector is more likely loaded wrongly than that weak."""


class Level(Enum):
    DEPARTURE = "departure"
    """The figure does not compare with the protocol's standard one."""
    DOUBT = "doubt"
    """The figure may be wrong. A weak attack makes a detector look safe, so most are signs of one."""
    NOTE = "note"
    """Nothing is wrong with the figure."""


class Kind(Enum):
    """Each has a level and a sentence. A row lists its notices in this order."""

    OTHER_PROTOCOL = Level.DEPARTURE, "{protocol}"
    OTHER_QUERIES = Level.DEPARTURE, "{queries} queries instead of 10 or 1"
    OTHER_EPSILON = Level.DEPARTURE, "a bound of {epsilon}/255 instead of 10/255"
    OTHER_NORM = Level.DEPARTURE, "a bound of {threat} instead of L-inf 10/255"
    COMPRESSED = Level.DEPARTURE, "scored after JPEG compression at quality {quality}"
    OTHER_CAP = Level.DEPARTURE, "up to {cap} detections an image instead of 100"
    FITTED_ELSEWHERE = Level.DEPARTURE, "fitted elsewhere, on a detector and images that cannot be checked"
    SOME_CLASSES = Level.DEPARTURE, "only {classes} attacked and scored"
    OTHER_THREAT = Level.DEPARTURE, "the threat is {threat}, where the protocol has {limit}"
    SURROGATE_IS_VICTIM = Level.DEPARTURE, "a surrogate has the victim's weights"
    FITTED_ON_VICTIM = Level.DEPARTURE, "fitted on the victim"

    GUESSED_LOADING = Level.DOUBT, "{guess}"
    GRADIENTS_FAILED = (
        Level.DOUBT,
        "gradients may be masked: they were missing, no better than noise, confined to a few pixels, zero or NaN "
        "on {failed} of {images} images",
    )
    STRAIGHT_THROUGH = (
        Level.DOUBT,
        "gradients may be masked: they go straight through {step}, as if it changed nothing, which weakens an attack; "
        "give it a gradient of its own",
    )
    EARLIER_ATTACK = Level.DOUBT, "{version} could not see through defences, which flatters them; measure it again"
    RANDOM_FORWARD = Level.DOUBT, "gradients may be masked: the forward pass is random, which weakens a gradient attack"
    RANDOM_OUTPUTS = (
        Level.DOUBT,
        "the outputs are random: one image gave different detections twice, so part of any drop is chance",
    )
    WEAKER_ATTACK = Level.DOUBT, "{shortfall}"
    CHANGED_WEIGHTS = (
        Level.DOUBT,
        "the attack changed a detector's weights on {changed} of {images} images; "
        "they were put back before scoring, but the attack saw another model",
    )
    TRAINED_ON = Level.DOUBT, "{name} was trained on {seen} of these {images} images, which flatters it"
    NO_OBJECTS = (
        Level.DOUBT,
        "the annotations of these images are empty, or name no object that is scored, so there is no AP to measure; "
        "export them again, or give folder:PATH to do without",
    )
    FINDS_LITTLE = (
        Level.DOUBT,
        "its clean AP50 is near zero, so it may be loaded wrongly; `art-od check` looks for the cause",
    )
    BEATEN_WITHOUT_GRADIENTS = (
        Level.DOUBT,
        "gradients may be masked: {attack} ({knowledge}) beats every white-box attack",
    )
    EARLIER_VERSION = Level.DOUBT, "it was measured on an earlier version of the detector"
    ATTACK_CHANGED = Level.DOUBT, "the attack changed from {old} to {new}, so measure the old model again"
    SHORTER_SEARCH = (
        Level.DOUBT,
        "one breaking point rests on {own} queries and the other on {theirs}, which flatters the first; "
        "measure it with `art-od breaking-point --queries {theirs}`",
    )

    NOT_ACCELERATED = Level.NOTE, "{cause}"
    CAP_CUTS = (
        Level.NOTE,
        "The cap of {cap} detections an image cuts {crowded} of {images} images short, which lowers AP and recall; "
        "`art-od evaluate --max-detections` lifts it",
    )
    LOADING = Level.NOTE, "{victim}: {note}"
    OWN_THRESHOLD = (
        Level.NOTE,
        "{victim} applies its own score threshold, which lowers AP; the lowest score seen was {lowest:.3g}",
    )
    GENERIC_LOSS = (
        Level.NOTE,
        "{name} has no training loss here, so attacks that need one used the generic loss of its candidates",
    )
    ONE_IMAGE = Level.NOTE, "Caution: one image gives no interval, and says little about any other"
    FEW_IMAGES = (
        Level.NOTE,
        "Caution: {images} images are too few for a steady figure or interval; use {enough} or more",
    )
    ONE_CLIP = Level.NOTE, "Caution: so few frames give no interval, and say little about any others"
    FRAMES = Level.NOTE, "Frames of one clip are not independent, so the intervals rest on {count} {unit}{caveats}"
    CHOSEN_SPLIT = Level.NOTE, "{note}"
    THUMBNAILS = Level.NOTE, "{small} of these {images} photographs are thumbnails; APRICOT's have 12 megapixels"
    LACKS_TARGET = Level.NOTE, "{victim} lacks the class {target}, so those patches have no targeted rate"
    UNKNOWN_TARGET = (
        Level.NOTE,
        "Some patches have no targeted rate, since their target is unknown; name it with target",
    )
    NO_ROC = Level.NOTE, "There is no ROC curve: it takes both adversarial and other {unit}"

    def __init__(self, level: Level, sentence: str) -> None:
        self.level = level
        self.sentence = sentence

    def notice(self, **facts: object) -> "Notice":
        return Notice(self, tuple(facts.items()))

    def __new__(cls, level: Level, sentence: str) -> "Kind":
        member = object.__new__(cls)
        member._value_ = len(cls.__members__)
        return member


@dataclass(frozen=True)
class Notice:
    kind: Kind
    facts: tuple[tuple[str, object], ...] = ()

    def __str__(self) -> str:
        return self.kind.sentence.format(**dict(self.facts))


def of_level(notices: Iterable[Notice], level: Level) -> list[Notice]:
    """Each once, in the order of their kinds."""
    return sorted((each for each in distinct(notices) if each.kind.level is level), key=lambda each: each.kind.value)


def trained_on(name: str, seen: int, images: int) -> list[Notice]:
    if not seen:
        return []
    return [Kind.TRAINED_ON.notice(name=name, seen=seen, images=images)]


def few_images(count: int) -> list[Notice]:
    if count == 1:
        return [Kind.ONE_IMAGE.notice()]
    if count < FEW_IMAGES:
        return [Kind.FEW_IMAGES.notice(images=count, enough=FEW_IMAGES)]
    return []
