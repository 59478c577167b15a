"""Defining an option once, as a field of a dataclass, for the command line and for Python."""

import dataclasses
import inspect
import typing
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from art_od.core.errors import UsageError

F = TypeVar("F", bound=Callable[..., Any])

MODELS = "Detectors and attacks"
DATA = "Data and scoring"
THREAT = "Threat"
TRAINING = "Training"
SPEED = "Speed"
OUTPUT = "Output"


@dataclass(frozen=True)
class Option:
    """How an option appears on the command line."""

    help: str
    panel: str
    """Its group in the help."""
    typed_as: Any
    """The type of what is typed."""
    metavar: str | None = None
    flag: str | None = None
    """By default the field's name. The flag of an option that is on by default turns it off."""
    parse: Callable[[Any], Any] | None = None
    """Makes the value of what is typed."""


def option(default: Any, described: Option) -> Any:
    """A dataclass field that the command line offers."""
    return dataclasses.field(default=default, metadata={Option: described})


def listed(given: str | Iterable[str]) -> list[str]:
    """The members of one list such as `person,car`, or of several."""
    texts = [given] if isinstance(given, str) else given
    return [part.strip() for text in texts for part in text.split(",") if part.strip()]


def number(option: str, text: str, unit: int = 1) -> float:
    """A number, or a fraction of `unit`: with 255, `10/255` is ten levels."""
    count, slash, whole = text.partition("/")
    try:
        return float(count) * unit / float(whole) if slash else float(count)
    except (ValueError, ZeroDivisionError):
        raise UsageError(f"{option} takes a number such as 4 or 1/4, not {text!r}") from None


def showing_keywords(options: type) -> Callable[[F], F]:
    """Lists the keys of a function's `**keywords: Unpack[...]` in its signature, for `help` and notebooks.

    Their defaults are those of the dataclass `options`.
    """

    def decorate(function: F) -> F:
        signature = inspect.signature(function)
        *parameters, keywords = signature.parameters.values()
        (typed_dict,) = typing.get_args(keywords.annotation)
        for name, annotation in typing.get_type_hints(typed_dict).items():
            default = getattr(options, name)
            parameters.append(
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
            )
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return function

    return decorate
