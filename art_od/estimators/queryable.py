"""The part of a `Detector` that passes, queries and the acceleration rely on.

`Detector` is built from those modules, so they name this description of it and do not import it.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor, nn
from typing_extensions import Self

from art_od.core.batching import Size
from art_od.estimators.conventions import Convention


class Queryable(Protocol):
    """What it takes to run a pass. `Detector` documents each member."""

    pass_type: ClassVar[Any]
    class_names: tuple[str, ...]
    score_threshold: float
    max_detections: int
    preprocessing_operations: list[Any]
    excerpt: Any

    @property
    def model(self) -> Any: ...

    @property
    def device(self) -> torch.device: ...

    @property
    def convention(self) -> Convention: ...

    @property
    def capabilities(self) -> frozenset[str]: ...

    @property
    def has_generic_loss(self) -> bool: ...

    def query(self, images: Tensor, sizes: Sequence[Size] | None = None) -> Any: ...

    def require(self, *capabilities: str, needed_by: str = ...) -> None: ...

    def with_changes(self, **changes: Any) -> Self: ...


class Acceleratable(Queryable, Protocol):
    """What it also takes to rewrite a copy of the network."""

    rounds_inside: bool

    def copied_model(self) -> Any: ...

    def bfloat16_modules(self) -> list[nn.Module]: ...

    def replayable_modules(self) -> list[nn.Module]: ...

    def _use_fast_layers(self) -> None: ...
