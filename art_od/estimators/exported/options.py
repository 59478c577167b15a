"""The options that every exported detector takes."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any, TypedDict, get_type_hints

from art_od.core.errors import UsageError, unknown_name
from art_od.core.identity import sha256_of
from art_od.estimators.detector import Detector
from art_od.estimators.exported.layouts.base import Layout


class ModuleOptions(TypedDict, total=False):
    """`Options` as the keyword arguments of `as_detector`."""

    layout: str | type[Layout] | None
    size: str | int | Sequence[int] | None
    fit: str | None
    pad: float | None
    order: str | None
    mean: str | float | Sequence[float] | None
    std: str | float | Sequence[float] | None
    nms: float | None
    classes: str | Path | Sequence[str] | None


@dataclass(frozen=True, kw_only=True)
class Options:
    """Whatever is left out comes from the file, or else from the layout."""

    layout: Any = None
    size: str | int | Sequence[int] | None = None
    fit: str | None = None
    pad: float | None = None
    order: str | None = None
    mean: str | float | Sequence[float] | None = None
    std: str | float | Sequence[float] | None = None
    nms: float | None = None
    classes: str | Path | Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.nms is not None and not (isinstance(self.nms, int | float) and 0 < self.nms <= 1):
            raise UsageError(f"nms takes an IoU above 0 and up to 1, not {self.nms!r}")

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        for name in given.keys() - set(NAMES):
            raise unknown_name("option", name, NAMES)
        return cls(**given)


NAMES = tuple(get_type_hints(Options))


def file_loader(load: Callable[..., Detector]) -> Callable[..., Detector]:
    """A detector scheme's factory, whose signature shows the options, and whose errors name the file."""
    own = [each for each in inspect.signature(load).parameters.values() if each.kind is each.KEYWORD_ONLY]

    @wraps(load)
    def factory(target: str, **options: Any) -> Detector:
        path = Path(target).expanduser()
        try:
            if not path.is_file():
                raise UsageError("no such file")
            extra = {each.name: options.pop(each.name) for each in own if each.name in options}
            detector = load(path, Options.of(options), **extra)
            return detector.with_changes(file_sha256=sha256_of(path) if detector.model.is_one_file else None)
        except UsageError as error:
            raise UsageError(f"{target}: {error}") from error

    factory.__signature__ = inspect.Signature([*inspect.signature(Options).parameters.values(), *own])  # type: ignore[attr-defined]
    factory.__annotations__ = get_type_hints(Options) | get_type_hints(load)
    return factory
