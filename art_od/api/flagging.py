"""Measuring how well each flagging method finds patches."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from art_od.api.evaluating import as_dataset
from art_od.api.origins import Origin, telling
from art_od.api.patches import photo_remarks
from art_od.core.classes import find_class
from art_od.core.detections import Detections
from art_od.core.progress import tracked
from art_od.datasets.base import Dataset
from art_od.datasets.formats.apricot import PATCH_CLASS, facts_of, patch_boxes
from art_od.datasets.images import to_picture
from art_od.defences.flagging.detections import DetectionFlagger
from art_od.defences.flagging.windows import WindowAutoencoder, adversarial_windows, over_image
from art_od.defences.patches.residual import ColourResidual
from art_od.estimators.detector import Detector
from art_od.estimators.resizing import resize
from art_od.evaluation.planning.models import pinned
from art_od.evaluation.planning.trials import Named
from art_od.evaluation.results.provenance import environment
from art_od.metrics.curves import precision_and_recall, roc
from art_od.metrics.fooling import fooling_events
from art_od.report.charts import Picture, curves_chart
from art_od.report.conclusions.patches import of_flagging, of_patch_detector
from art_od.report.findings import Findings, Telling, photo_picture
from art_od.report.table import Table

_HEAT_MAPS = 6
_DETECTOR_FIGURES = {"Patch AP": "ap", "Patch AP50": "ap50", "Patch AR": "ar", "Patch AR50": "ar50"}


def measure_flagging(flagger: Detector | DetectionFlagger | WindowAutoencoder | ColourResidual, data: Any) -> Findings:
    """AP or ROC curves on images whose patches have boxes: flying patches, APRICOT, or your own."""
    data = as_dataset(data)
    boxes, remarks, origin = patch_boxes(data), photo_remarks(data), Origin(data)
    pairs = zip((sample.image for sample in tracked(data, "flagging", len(data))), boxes, strict=True)
    if isinstance(flagger, Detector):
        findings = _of_patch_detector(pinned(Named.of(flagger), (), flagger.device), data, pairs)
    elif isinstance(flagger, DetectionFlagger):
        scored: list[tuple[Any, Any]] = [(flagger.score(image), own) for image, own in pairs]
        findings = _of_scores("detections", [(fooling_events(found, own).numpy(), s) for (found, s), own in scored])
    else:
        windows = []
        maps: list[Picture] = []
        for (image, own), record in zip(pairs, data.records, strict=True):
            windows.append((adversarial_windows(own, image.shape[1:]), flagger.score(image)))
            if len(maps) < _HEAT_MAPS:
                maps.append(heat_map(record.path.name, image, next(iter(windows[-1][1].values()))))
        findings = _of_scores("windows", windows)
        findings = replace(findings, pictures=findings.pictures + maps)
    if isinstance(flagger, Detector):
        name, made = flagger.name, origin.of_detector(flagger)
    else:
        name, made = flagger.kind, origin.of(flagger.fingerprint, flagger.device)
    machine = environment(made["device"])
    return replace(
        findings,
        kind="flagging",
        environment=machine,
        rows=[row | made for row in findings.rows],
        remarks=[*remarks, *findings.remarks, *origin.flattery("The flagger", flagger.trained_on)],
        notes=origin.cautions(),
        _telling=telling(findings._telling.conclusion, {name: made["victim_digest"]}, [origin], machine),
    )


def heat_map(name: str, image: Tensor, errors: np.ndarray) -> Picture:
    from matplotlib import colormaps

    size = torch.Size(max(1, round(side * 400 / max(image.shape[1:]))) for side in image.shape[1:])
    heat = over_image(torch.from_numpy(errors / max(errors.max(), 1e-9)), size)
    colours = torch.from_numpy(colormaps["inferno"](heat.numpy())[..., :3]).permute(2, 0, 1)
    blend = 0.45 * resize(image[None].float(), size, antialias=True)[0] + 0.55 * 255 * colours
    return photo_picture(f"What is suspect: {name}", to_picture(blend.byte()))


@torch.no_grad()
def _of_patch_detector(detector: Detector, data: Dataset, pairs: Iterable[tuple[Tensor, Tensor]]) -> Findings:
    label, groups = find_class(PATCH_CLASS, detector.class_names), defaultdict(list)
    for (image, boxes), record in zip(pairs, data.records, strict=True):
        found = detector.query(image[None] / 255).predictions()[0].to("cpu")
        pair = Detections.from_dict({"boxes": boxes, "labels": [label] * len(boxes)}), found[found.labels == label]
        groups["all"].append(pair)
        if (facts := facts_of(data, record)) and len(boxes):
            groups[facts.model].append(pair)
    results = {name: precision_and_recall(*zip(*own, strict=True)) for name, own in groups.items()}
    rows: list[dict[str, Any]] = [
        {"patch_model": name, "images": len(groups[name]), **figures} for name, (figures, _) in results.items()
    ]
    body = [
        [row["patch_model"], row["images"], *(row[key] and 100 * row[key] for key in _DETECTOR_FIGURES.values())]
        for row in rows
    ]
    note = "COCO's figures over IoU 0.50 to 0.95, and at 0.50."
    return Findings(
        title="Patch detector",
        rows=rows,
        tables=[Table("Finding patches", ["Patches made on", "Images", *_DETECTOR_FIGURES], body, note=note)],
        pictures=[curves_chart("Precision and recall", results["all"][1], "Recall", "Precision")],
        _telling=Telling(conclusion=of_patch_detector(rows[0])),
    )


def _of_scores(unit: str, scored: list[tuple[np.ndarray, dict[str, np.ndarray]]]) -> Findings:
    """Each image gives which of its detections or windows are adversarial, and their scores by name."""
    truth = np.concatenate([own.ravel() for own, _ in scored])
    results = {name: roc(truth, np.concatenate([own[name].ravel() for _, own in scored])) for name in scored[0][1]}
    counts = {"count": len(truth), "adversarial": int(truth.sum())}
    rows: list[dict[str, Any]] = [{"score": name, "auc": area, **counts} for name, (area, _) in results.items()]
    curves = {name: curve for name, (_, curve) in results.items() if curve}
    header = ["Score", "AUC", unit.capitalize(), "Adversarial"]
    return Findings(
        title=f"Flagging {unit}",
        rows=rows,
        remarks=[] if curves else [f"There is no ROC curve: it takes both adversarial and other {unit}."],
        tables=[Table(f"Flagging {unit}", header, [list(row.values()) for row in rows])],
        pictures=[curves_chart("ROC", curves, "False positive rate", "True positive rate")] if curves else [],
        _telling=Telling(conclusion=of_flagging(rows, unit)),
    )
