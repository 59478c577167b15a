"""Bases for attacks that can run at their paper's own budget."""

import math
from collections.abc import Callable
from typing import ClassVar, Literal

from torch import Tensor

from art_od.attacks.bases.attack import LEVEL, Attack, Budget
from art_od.attacks.bases.loop import Objective
from art_od.attacks.bases.options import with_options
from art_od.core.settings import Count
from art_od.estimators.query import Query


@with_options
class PublishedAttack(Attack):
    """It keeps to the protocol's budget; with `preset="paper"`, to `paper` and the paper's own step rule."""

    preset: Literal["protocol", "paper"] = "protocol"

    paper: ClassVar[Budget] = Budget()
    uses_surrogates = False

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
        levels = math.ceil(round(min(1, self.bound) * 255, 3))
        return Budget(queries=self.queries, levels=levels) if self.is_paper else None

    def asking(self, term: Callable[[Query], Tensor]) -> Objective:
        """The objective that spends one query of one image on `term`."""
        return lambda images: self.estimator.query(images).mean(term).reshape(1)


@with_options
class QueryingAttack(PublishedAttack):
    """`max_iter` replaces the budget's number of queries."""

    max_iter: Count | None = None

    @property
    def queries(self) -> int:
        return self.max_iter or super().queries

    def step_sizes(self, paper_levels: float) -> list[float]:
        """One for each query. The papers' steps are too small for ten, so the protocol's are 2 levels."""
        return [(paper_levels if self.is_paper else 2) * LEVEL] * self.queries
