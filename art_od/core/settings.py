"""Checking a dataclass's values against its annotations, with a message for the user."""

import dataclasses
import typing
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from art_od.core.errors import UsageError, unknown_name

Count = Annotated[int, Field(ge=1)]
Whole = Annotated[int, Field(ge=0)]
Side = Annotated[int, Field(ge=8, le=4096)]
"""Of a square, in pixels."""
Seed = Annotated[int, Field(ge=0, lt=2**64)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]


def checked(name: str, value: Any, annotation: Any) -> Any:
    try:
        return TypeAdapter(annotation, config=ConfigDict(arbitrary_types_allowed=True)).validate_python(value)
    except ValidationError as error:
        raise UsageError(f"{name}={value!r}: {error.errors()[0]['msg'].lower()}") from error


def check_fields(settings: Any, names: Iterable[str] | None = None) -> None:
    """Check all fields, or those named."""
    annotations = typing.get_type_hints(type(settings), include_extras=True)
    for name in [field.name for field in dataclasses.fields(settings)] if names is None else names:
        object.__setattr__(settings, name, checked(name, getattr(settings, name), annotations[name]))


def from_options(kind: type, **options: Any) -> Any:
    """A dataclass from keyword arguments, in which `None` stands for its default."""
    known = [field.name for field in dataclasses.fields(kind)]
    for name in options:
        if name not in known:
            raise unknown_name("option", name, known)
    return kind(**{name: value for name, value in options.items() if value is not None})
