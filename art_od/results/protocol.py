"""The rules under which a figure is measured."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from art_od.core.errors import UsageError, unknown_name
from art_od.core.settings import Count, checked
from art_od.results.notices import Kind, Notice
from art_od.threats.base import Threat
from art_od.threats.corruption import CorruptionThreat
from art_od.threats.linf import LInfThreat
from art_od.threats.patch import PatchThreat
from art_od.threats.rendering import STANDARD_RANGES, RenderingThreat
from art_od.threats.rms import RmsThreat
from art_od.threats.unchanged import Unchanged

MOST_ROWS = 10_000
LARGEST_PATCH = 0.27
"""As a share of the pixels: APRICOT's quarter of the image, with the edge that turning it adds."""
_OTHER_THREATS = {each.kind: each for each in (PatchThreat(LARGEST_PATCH), RenderingThreat(vars(STANDARD_RANGES)))}


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """`survey-v1`. The defaults are the standard budget; so is `queries=1`. Rows say when they depart from it.

    Source: Nguyen et al., A Survey and Evaluation of Adversarial Attacks in Object Detection.
    Threat: L-inf or RMS; or, for attacks that ask for it, patches on up to 27 % of the pixels or other views.

    Args:
        queries=10: Passes through the victim for each image.
        epsilon=10: The L-inf bound, in 8-bit levels.
        jpeg_quality=None: Compress each attacked image before scoring it, as the survey did to EBAD's at quality 75.
        rms=None: In place of `epsilon`, a bound on the root mean square of the change, in 8-bit levels.
        l2=None: The same threat as a length, for values from 0 to 1.
        max_detections=100: The most that are scored in an image, as in COCO. Crowded scenes need more.

    Example:
        result = evaluate(victim, "auto", data, protocol=Protocol(epsilon=4))
    """

    queries: int = 10
    epsilon: int = 10
    jpeg_quality: int | None = None
    rms: float | None = None
    l2: float | None = None
    max_detections: int = 100

    name: str = field(default="survey-v1", init=False)
    score_threshold: float = field(default=0.005, init=False)
    label_threshold: float = field(default=0.5, init=False)
    """Without annotations, clean predictions above this score stand in for them."""
    exif: str = field(default="applied", init=False)

    def __post_init__(self) -> None:
        if isinstance(self.epsilon, numbers.Real) and 0 < self.epsilon < 1:
            raise UsageError(
                f"epsilon is in 8-bit levels, not a share of the range: "
                f"for {self.epsilon:g} use {max(1, round(self.epsilon * 255))}"
            )
        for name, most in (("queries", 10**6), ("epsilon", 255), ("jpeg_quality", 100), ("max_detections", 10**4)):
            value = getattr(self, name)
            if value is None and name == "jpeg_quality":
                continue
            if not isinstance(value, numbers.Real) or not 1 <= value <= most or value % 1:  # type: ignore[operator]
                raise UsageError(f"{name} must be a whole number from 1 to {most}, not {value!r}".removesuffix(".0"))
            object.__setattr__(self, name, int(float(value)))
        given_bounds = [self.rms is not None, self.l2 is not None, self.epsilon != Protocol.epsilon]
        if given_bounds.count(True) > 1:
            raise UsageError("a protocol has one bound: give epsilon, rms or l2")
        for name, largest in (("rms", 255), ("l2", 10**5)):
            value = getattr(self, name)
            if value is None:
                continue
            if not isinstance(value, numbers.Real) or not 0 < value <= largest:  # type: ignore[operator]
                raise UsageError(f"{name} must be above 0 and at most {largest}, not {value!r}")
            object.__setattr__(self, name, float(value))

    @staticmethod
    def adaptive(
        *,
        queries: int = 100,
        epsilon: int = 10,
        jpeg_quality: int | None = None,
        samples: int = 5,
        rms: float | None = None,
        l2: float | None = None,
        max_detections: int = 100,
    ) -> "Protocol":
        """A larger budget for testing defences; not standard. A random defence is drawn `samples` times a step."""
        return AdaptiveProtocol(
            queries=queries,
            epsilon=epsilon,
            jpeg_quality=jpeg_quality,
            samples=samples,
            rms=rms,
            l2=l2,
            max_detections=max_detections,
        )

    @staticmethod
    def oblivious(
        *,
        queries: int = 10,
        epsilon: int = 10,
        jpeg_quality: int | None = None,
        rms: float | None = None,
        l2: float | None = None,
        max_detections: int = 100,
    ) -> "Protocol":
        """The attack is made on the detector without its defences, and scored with them; not standard.

        It shows what a defence is worth against someone who does not know of it.
        """
        return ObliviousProtocol(
            queries=queries, epsilon=epsilon, jpeg_quality=jpeg_quality, rms=rms, l2=l2, max_detections=max_detections
        )

    @property
    def threat(self) -> Threat:
        return RmsThreat(self.rms, self.l2) if self.rms or self.l2 else LInfThreat(self.epsilon)

    def terms(self) -> dict[str, Any]:
        """As `results.json` shows them. `rms` and `l2` replace `epsilon`, so they appear only where they are set."""
        return {name: value for name, value in asdict(self).items() if value is not None or name not in ("rms", "l2")}

    def threat_for(self, kinds: Sequence[str], asked: Threat | None = None) -> Threat:
        """What an attack may change that works under `kinds`. It gets what it has `asked` for, standard or not."""
        offered = {self.threat.kind: self.threat, **_OTHER_THREATS}
        if asked:
            return asked
        for kind, threat in offered.items():
            if kind in kinds:
                return threat
        raise UsageError(f"the attack works under {', '.join(kinds)}, and the protocol offers {', '.join(offered)}")

    def departures_of(self, threat: Threat) -> list[Notice]:
        """Why figures under `threat` do not compare with the protocol's own."""
        if isinstance(threat, CorruptionThreat | Unchanged):
            return []
        limit = _OTHER_THREATS.get(threat.kind, self.threat)
        if threat.kind == limit.kind and threat.compares_with(limit):
            return []
        return [Kind.OTHER_THREAT.notice(threat=threat.label, limit=limit.label)]

    def departures(self) -> list[Notice]:
        """Why figures measured this way are not standard."""
        found = []
        if self.name in _DESCRIPTIONS:
            found.append(Kind.OTHER_PROTOCOL.notice(protocol=_DESCRIPTIONS[self.name]))
        if self.queries not in (1, 10):
            found.append(Kind.OTHER_QUERIES.notice(queries=self.queries))
        if self.epsilon != Protocol.epsilon:
            found.append(Kind.OTHER_EPSILON.notice(epsilon=self.epsilon))
        if self.threat.kind != "linf":
            found.append(Kind.OTHER_NORM.notice(threat=self.threat.label))
        if self.jpeg_quality is not None:
            found.append(Kind.COMPRESSED.notice(quality=self.jpeg_quality))
        if self.max_detections != Protocol.max_detections:
            found.append(Kind.OTHER_CAP.notice(cap=self.max_detections))
        return found


@dataclass(frozen=True, kw_only=True)
class AdaptiveProtocol(Protocol):
    """A larger budget, under which a random defence is drawn `samples` times a step. Each draw is a query."""

    samples: int
    name: str = field(default="adaptive", init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        checked("samples", self.samples, Count)


@dataclass(frozen=True, kw_only=True)
class ObliviousProtocol(Protocol):
    """The attack does not know the defences."""

    name: str = field(default="oblivious", init=False)


@dataclass(frozen=True, kw_only=True)
class PaperProtocol(Protocol):
    """The budget that an attack's preset brings with it."""

    name: str = field(default="paper", init=False)


_DESCRIPTIONS = {
    AdaptiveProtocol.name: "the adaptive protocol",
    ObliviousProtocol.name: "the attack does not know the defences",
    PaperProtocol.name: "the paper's own budget",
}
_BY_NAME = {each.name: each for each in (Protocol, AdaptiveProtocol, ObliviousProtocol, PaperProtocol)}


def from_terms(terms: Mapping[str, Any]) -> Protocol:
    """The inverse of `Protocol.terms`."""
    kind = _BY_NAME[terms["name"]]
    return kind(**{each.name: terms[each.name] for each in fields(kind) if each.init and each.name in terms})


def check_count(rows: int) -> None:
    if rows > MOST_ROWS:
        raise UsageError(f"this would give {rows:,} rows, and one run has at most {MOST_ROWS:,}")


def protocol_named(name: str, *, queries: int | None, **terms: Any) -> Protocol:
    """`queries=None` is the protocol's own number."""
    makers: dict[str, Any] = {
        Protocol.name: Protocol,
        AdaptiveProtocol.name: Protocol.adaptive,
        ObliviousProtocol.name: Protocol.oblivious,
    }
    if name not in makers:
        raise unknown_name("protocol", name, makers)
    if queries is not None:
        terms["queries"] = queries
    return makers[name](**terms)
