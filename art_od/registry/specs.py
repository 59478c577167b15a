"""The one grammar for naming things: `[scheme:]target[,key=value]...`."""

import functools
import inspect
import re
import typing
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from art_od.core.addresses import public_spec
from art_od.core.errors import UsageError, unknown_name

# A comma starts an option only before `key=`, so paths and lists may hold commas. `C:` is a drive, not a scheme.
_OPTION_START = re.compile(r",\s*(?=[A-Za-z_][\w-]*\s*=)")
_SCHEME = re.compile(r"([A-Za-z][\w-]+):(.*)", re.DOTALL)
_WORDS = {"true": True, "false": False, "none": None}


@dataclass(frozen=True)
class Spec:
    scheme: str | None
    target: str
    options: dict[str, str]
    label: str
    """The name of a row: the option `label`, or else the whole spec, without what an address may keep secret."""

    @classmethod
    def parse(cls, text: str) -> "Spec":
        head, *pairs = _OPTION_START.split(text.strip())
        options: dict[str, str] = {}
        for pair in pairs:
            key, _, value = pair.partition("=")
            key = key.strip().replace("-", "_")
            if key in options:
                raise UsageError(f"{public_spec(head)}: the option {key!r} is given twice")
            options[key] = value.strip()
        scheme, target = match.groups() if (match := _SCHEME.fullmatch(head)) else (None, head)
        if not target:
            raise UsageError(f"{text!r} names nothing; a spec is [scheme:]target[,key=value]...")
        label = public_spec(options.pop("label", "") or text.strip())
        return cls(scheme, target, options, label)

    def options_for(self, factory: Callable[..., Any]) -> dict[str, Any]:
        """The options as the values that `factory` declares, refusing keys that it does not take."""
        parameters = list(inspect.signature(factory).parameters.values())
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
        named = [each for each in parameters if each.kind is each.KEYWORD_ONLY or each.default is not each.empty]
        known = {each.name for each in named} - {"context", "surrogates"}
        hints, values = _annotations(factory), {}
        target = public_spec(self.target)
        for key, text in self.options.items():
            if key not in known and not takes_any:
                if target != self.target:  # The key may be the rest of a secret.
                    raise UsageError(
                        f"{target}: an unknown option follows; choose from {', '.join(sorted(known))}, "
                        "or write a comma in the address as %2C"
                    )
                raise UsageError(f"{target}: {unknown_name('option', key, known | {'label'})}")
            try:
                values[key] = _read(text, hints.get(key, Any))
            except ValidationError as error:
                raise UsageError(f"{target}: {key}={text}: {error.errors()[0]['msg'].lower()}") from error
        return values


def _annotations(factory: Any) -> dict[str, Any]:
    while isinstance(factory, functools.partial):
        factory = factory.func
    try:
        return typing.get_type_hints(factory.__init__ if isinstance(factory, type) else factory)  # type: ignore[misc]
    except (NameError, TypeError):  # Annotations may name what is imported only for type checkers.
        return {}


def _read(text: str, annotation: Any) -> Any:
    if str in (annotation, *typing.get_args(annotation)):
        return text
    return TypeAdapter(annotation, config=ConfigDict(arbitrary_types_allowed=True)).validate_python(_literal(text))


def _literal(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for read in (int, float, lambda fraction: float(Fraction(fraction))):
        try:
            return read(text)
        except (ValueError, ArithmeticError):
            continue
    return text
