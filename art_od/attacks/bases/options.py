"""Giving an attack its options."""

import inspect
from dataclasses import InitVar, dataclass, field
from typing import Any, ClassVar, TypeVar, get_origin

from typing_extensions import dataclass_transform

C = TypeVar("C", bound=type)


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
def with_options(kind: C) -> C:
    """Make an attack's annotated attributes its keyword arguments, checked against their annotations.

    The constructor takes the estimator first, and the options of the base classes too.
    """
    if "__init__" in vars(kind):
        # `Attack` itself stays no dataclass, so that it cannot disturb a subclass that is one in its own way.
        kind._offered_options = inspect.get_annotations(kind)  # type: ignore[attr-defined]
        return kind
    offered = {"estimator": InitVar[Any]}
    for base in reversed(kind.__mro__):
        offered |= {k: v for k, v in vars(base).get("_offered_options", {}).items() if get_origin(v) is not ClassVar}
    known = getattr(kind, "__dataclass_fields__", {})
    added = {name: hint for name, hint in offered.items() if name not in known}
    kind.__annotations__ = added | inspect.get_annotations(kind)
    if "estimator" not in known:
        kind.estimator = field(kw_only=False)  # type: ignore[attr-defined]
    dataclass(kw_only=True, eq=False, repr=False)(kind)
    return kind
