"""How much of a smoothed detector's output is certified."""

import torch
from torchvision.ops import box_iou

from art_od.api.origins import Origin, telling
from art_od.core.classes import scored_as
from art_od.core.errors import UsageError
from art_od.core.identity import derive_seed, seeded
from art_od.core.progress import tracked
from art_od.datasets.base import Dataset
from art_od.datasets.spellings import merged
from art_od.defences.median_smoothing import MedianSmoothing
from art_od.estimators.detector import Detector
from art_od.evaluation.planning.models import pinned
from art_od.evaluation.planning.trials import Named
from art_od.evaluation.results.provenance import environment
from art_od.metrics.outcomes import MATCH_IOU, percentage
from art_od.report.conclusions.patches import of_certificate
from art_od.report.findings import Findings
from art_od.report.table import Table


def certified_recall(victim: Detector, data: Dataset, smoothing: MedianSmoothing, radius: float, seed: int) -> Findings:
    if not data.annotated:
        raise UsageError(f"{data.name}: a certified recall needs annotations, and this data has none")
    origin, detector = Origin(data), pinned(Named.of(victim), data.class_names, victim.device)
    data = merged(data, detector.class_names)
    table, counts = scored_as(detector.class_names, data.class_names), torch.zeros(3)
    for image_id, image, truth in tracked(data, "certifying", len(data)):
        assert truth is not None
        with seeded(derive_seed(seed, str(image_id)), detector.device):
            certificate, truth = smoothing.certify(detector, image / 255, radius=radius), truth.without_crowds()
        same = table[certificate.found.labels][:, None] == truth.labels
        overlaps = box_iou(certificate.found.boxes, truth.boxes), certificate.worst_iou(truth.boxes)
        counts += torch.tensor([len(truth), *(((each >= MATCH_IOU) & same).any(0).sum() for each in overlaps)])
    objects, found, certified = counts.int().tolist()
    row = {"objects": objects, "recall": found / max(objects, 1), "certified_recall": certified / max(objects, 1)}
    note = f"At IoU 0.5, against any change of L2 length {radius:g}, with {smoothing.samples} samples of noise."
    body = [[detector.name, objects, percentage(found, objects), percentage(certified, objects)]]
    tables = [Table("Median smoothing", ["Victim", "Objects", "Found %", "Certified %"], body, note=note)]
    row |= {"radius": radius, "sigma": smoothing.sigma}
    made, machine = origin.of_detector(detector), environment(str(detector.device))
    conclusion, chart = of_certificate(detector.name, row)
    return Findings(
        title="Certified recall",
        kind="certificate",
        environment=machine,
        rows=[{**row, **made}],
        remarks=origin.flattery(detector.name, detector.trained_on),
        notes=origin.cautions(),
        tables=tables,
        pictures=[*filter(None, [chart])],
        _telling=telling(conclusion, {detector.name: made["victim_digest"]}, [origin], machine, seed=seed),
    )
