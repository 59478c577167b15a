"""ROC and precision-recall curves, by scikit-learn and pycocotools."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.metrics import roc_auc_score, roc_curve

from art_od.core.detections import Detections
from art_od.metrics.matching import match_by_class

_POINTS = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class Curve:
    x: list[float]
    y: list[float]


def roc(is_adversarial: np.ndarray, suspicion: np.ndarray) -> tuple[float | None, Curve | None]:
    """The area and the curve; `None` unless there are examples of both kinds."""
    if is_adversarial.all() or not is_adversarial.any():
        return None, None
    false, true, _ = roc_curve(is_adversarial, suspicion)
    curve = Curve([0, *_POINTS.tolist()], [0, *np.interp(_POINTS, false, true).tolist()])
    return float(roc_auc_score(is_adversarial, suspicion)), curve


def precision_and_recall(
    truths: Sequence[Detections], found: Sequence[Detections]
) -> tuple[dict[str, float], dict[str, Curve]]:
    """For objects of one class: COCO's AP and AR as shares, and the curves at IoU 0.50 and 0.75."""
    ((_, evaluation, _),) = match_by_class(truths, found)
    precision, recall = evaluation.eval["precision"][:, :, 0, 0, 0], evaluation.eval["recall"][:, 0, 0, 0]
    figures = {"ap": precision.mean(), "ap50": precision[0].mean(), "ar": recall.mean(), "ar50": recall[0]}
    curves = {
        name: Curve(_POINTS.tolist(), precision[row].tolist()) for name, row in (("IoU 0.50", 0), ("IoU 0.75", 5))
    }
    return {name: float(value) for name, value in figures.items()}, curves
