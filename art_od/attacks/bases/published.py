"""Bases for attacks whose options are dataclass fields, and which can run at their paper's own budget."""

import math
from collections.abc import Callable
from dataclasses import InitVar, dataclass, field, fields
from typing import Any, ClassVar, Literal

from torch import Tensor

from art_od.attacks.bases.attack import LEVEL, Attack, AttackContext, Budget
from art_od.attacks.bases.loop import Objective
from art_od.attacks.bases.surrogates import surrogates_of
from art_od.core.settings import Count, Positive, check_fields
from art_od.estimators.query import Query

_NOT_SETTINGS = ("context", "surrogates", "file")


@dataclass(kw_only=True, eq=False, repr=False)
class PublishedAttack(Attack):
    """It keeps to the protocol's budget; with `preset="paper"`, to `paper` and the paper's own step rule."""

    estimator: InitVar[Any] = field(kw_only=False)
    preset: Literal["protocol", "paper"] = "protocol"
    eps: Positive | None = None
    seed: int | None = None
    context: AttackContext | None = None

    paper: ClassVar[Budget] = Budget()

    def __post_init__(self, estimator: Any) -> None:
        Attack.__init__(self, estimator, eps=self.eps, seed=self.seed, context=self.context)
        if "attack_params" not in vars(type(self)):
            self.attack_params = [each.name for each in fields(self) if each.name not in _NOT_SETTINGS]
        self._check_params()

    @property
    def is_paper(self) -> bool:
        return self.preset == "paper"

    @property
    def allowed_bound(self) -> float:
        return self.paper.levels * LEVEL if self.is_paper else super().allowed_bound

    @property
    def queries(self) -> int:
        return self.paper.queries if self.is_paper else super().queries

    @property
    def own_budget(self) -> Budget | None:
        """The budget that replaces the protocol's, and makes the attack's rows non-standard."""
        levels = min(255, math.ceil(round(self.bound * 255, 3)))
        return Budget(queries=self.queries, levels=levels) if self.is_paper else None

    def asking(self, term: Callable[[Query], Tensor]) -> Objective:
        """The objective that spends one query of one image on `term`."""
        return lambda images: self.estimator.query(images).mean(term).reshape(1)

    def _check_params(self) -> None:
        check_fields(self, but=_NOT_SETTINGS)
        super()._check_params()


@dataclass(kw_only=True, eq=False, repr=False)
class QueryingAttack(PublishedAttack):
    """`max_iter` replaces the budget's number of queries."""

    max_iter: Count | None = None

    @property
    def queries(self) -> int:
        return self.max_iter or super().queries

    def step_sizes(self, paper_levels: float) -> list[float]:
        """One for each query. The papers' steps are too small for ten, so the protocol's are 2 levels."""
        return [(paper_levels if self.is_paper else 2) * LEVEL] * self.queries


@dataclass(kw_only=True, eq=False, repr=False)
class WithSurrogates(PublishedAttack):
    """Holds the `surrogates` given, or else the context's."""

    surrogates: Any = None

    def __post_init__(self, estimator: Any) -> None:
        self.surrogates = surrogates_of(self.surrogates, self.context)
        super().__post_init__(estimator)
