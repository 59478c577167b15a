"""From the options of `evaluate` to the protocols that they sweep."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from art_od.core.errors import UsageError
from art_od.core.grouping import distinct
from art_od.results.protocol import Protocol, check_count, protocol_named

_BOUNDS = ("epsilon", "rms", "l2")


@dataclass(frozen=True, kw_only=True)
class Budget:
    """`None` stands for an option that was not given."""

    protocol: str | Protocol | Sequence[Protocol] | None
    queries: int | Sequence[int] | None
    epsilon: int | Sequence[int] | None
    rms: float | Sequence[float] | None
    l2: float | Sequence[float] | None
    jpeg_quality: int | None

    def protocols(self, max_detections: int) -> list[Protocol]:
        """One or more, which agree on the cap on detections."""
        if self.protocol is None or isinstance(self.protocol, str):
            return self._swept(self.protocol or Protocol.name, max_detections)
        for name, value in vars(self).items():
            if name != "protocol" and value is not None:
                raise UsageError(f"a Protocol has its own {name}; give it there, or give the protocol by its name")
        protocols = _each("protocol", self.protocol)
        caps = {each.max_detections for each in protocols}
        if max_detections != Protocol.max_detections:
            caps.add(max_detections)
        if len(caps) > 1:
            raise UsageError("the protocols of one run must have the same max_detections")
        return protocols

    def _swept(self, name: str, max_detections: int) -> list[Protocol]:
        counts = _each("queries", self.queries) or [None]
        bounds = [{kind: size} for kind in _BOUNDS for size in _each(kind, getattr(self, kind))] or [{}]
        check_count(len(counts) * len(bounds))
        terms = {"jpeg_quality": self.jpeg_quality, "max_detections": max_detections}
        return [protocol_named(name, queries=count, **terms, **bound) for count in counts for bound in bounds]


def _each(name: str, given: object) -> list[Any]:
    if given is None:
        return []
    values = distinct(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not values:
        raise UsageError(f"{name} is an empty list; leave it out for the default")
    return values
