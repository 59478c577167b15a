"""Comparing scores: clean with attacked, and one model with others. Scores are percentages; `None` is undefined."""

from collections.abc import Sequence

import numpy as np


def drop(clean: float | None, adversarial: float | None) -> float | None:
    """The share of the clean score that the attack took, in percent."""
    return None if not clean or adversarial is None else 100 * (1 - adversarial / clean)


def effective_robustness(clean: Sequence[float], adversarial: Sequence[float]) -> list[float | None]:
    """Each model's adversarial score minus what its clean score predicts.

    The prediction is a least-squares fit of log adversarial on clean score across the models. It needs three that
    keep a score above zero.
    """
    x, y = np.asarray(clean, float), np.asarray(adversarial, float)
    usable = y > 0
    if usable.sum() < 3 or np.ptp(x[usable]) == 0:
        return [None] * len(x)
    return (y - np.exp(np.polyval(np.polyfit(x[usable], np.log(y[usable]), 1), x))).tolist()


def relative_robustness(adversarial: float, baseline_adversarial: float) -> float:
    """How many more points one model keeps than another under the same attack."""
    return adversarial - baseline_adversarial
