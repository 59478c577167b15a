"""Giving an attack its options."""

from dataclasses import dataclass, field
from typing import TypeVar

from typing_extensions import dataclass_transform

C = TypeVar("C", bound=type)


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
def with_options(kind: C) -> C:
    """Make an attack's annotated attributes its keyword arguments, checked against their annotations.

    The constructor takes the estimator first, and the options of the base classes too.
    """
    dataclass(kw_only=True, eq=False, repr=False)(kind)
    return kind
