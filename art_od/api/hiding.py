"""Measuring how well a patch hides its class, beside a random patch in the same places."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from art_od.api.patch_shots import pasted_shot
from art_od.core.classes import find_class, match_classes
from art_od.core.detections import Detections
from art_od.core.draws import Draws
from art_od.core.errors import UsageError
from art_od.core.identity import derive_seed
from art_od.core.progress import tracked
from art_od.core.settings import checked
from art_od.datasets.base import Dataset
from art_od.datasets.spellings import as_spelled
from art_od.estimators.detector import Detector
from art_od.metrics.bootstrap import draw_resamples
from art_od.metrics.precision import average_precision
from art_od.patches.hiding import objects_to_hide, worn
from art_od.patches.pasting import Variation
from art_od.patches.patch import Patch
from art_od.patches.training import Turn
from art_od.report.cells import Cell, between, signed
from art_od.report.fooling import in_percent
from art_od.report.shots import Shot
from art_od.report.table import Table
from art_od.report.tables import labelling, short_names


@torch.no_grad()
def hiding_test(
    victim: Detector, patch: Patch, data: Dataset, placements: int, seed: int
) -> tuple[dict[str, Any], Shot]:
    """AP50 of the hidden class, as shares. The interval is that of the patch's AP50 less the random patch's.

    The shot is of the image in which most is hidden.
    """
    assert patch.hides
    label = find_class(patch.hides, victim.class_names)
    control = replace(patch, pixels=Patch.random(patch.pixels.shape[-1], Draws.seeded(seed)).pixels)
    turning = Variation(angle=checked("angle", patch.training.get("angle", Variation.angle), Turn))
    truths, count = [], 0
    best: tuple[Any, ...] = (-np.inf,)
    found: dict[str, list[Detections]] = {"clean_ap50": [], "control_ap50": [], "ap50": []}
    for index in tracked(range(len(data)), f"{patch.name} on {victim.name}", len(data)):
        image, objects = objects_to_hide(victim, data, index, patch.hides)
        clean, count = victim.query(image).predictions()[0].to("cpu"), count + len(objects)
        for placement in range(placements):
            truths.append(_with_crowds(data, index, victim, objects, label))
            found["clean_ap50"].append(clean)
            for name, each in (("control_ap50", control), ("ap50", patch)):
                draws = Draws.seeded(derive_seed(seed, str(data.records[index].id), placement))
                shown = (worn(image, objects, each.pixels, each.shape, turning, draws)[0] * 255).round() / 255
                found[name].append(victim.query(shown).predictions()[0].to("cpu") if len(objects) else clean)
            before, after = (
                int((own.above(victim.confidence).labels == label).sum()) for own in (clean, found["ap50"][-1])
            )
            if len(objects) and before - 2 * after > best[0]:
                best = before - 2 * after, data.records[index].path.name, image[0], shown[0], found["ap50"][-1]
    if not count:
        raise UsageError(f"{data.name}: none of these {len(data)} images shows the class {patch.hides!r}")
    resamples = draw_resamples(np.arange(len(truths)) // placements, seed)  # type: ignore[arg-type]
    scored = {name: average_precision(truths, own, resamples) for name, own in found.items()}
    lead = (scored["ap50"].resampled["ap50"] - scored["control_ap50"].resampled["ap50"]) / 100
    row = {
        **{"test": "hiding", "victim": victim.name, "patch": patch.name, "patch_model": patch.model},
        **{"hides": patch.hides, "angle": turning.angle, "images": len(data), "count": count},
        "labels": "annotations" if data.annotated else "model-labelled",
        **{name: (own.scores["ap50"] or 0) / 100 for name, own in scored.items()},
        "interval": np.nanpercentile(lead, [2.5, 97.5]).tolist() if len(data) > 1 else None,
    }
    _, file, original, patched, left = best
    return row, pasted_shot(f"{patch.name} in {file}", victim, original, patched, left, victim.confidence)


def hiding_table(rows: Sequence[dict[str, Any]]) -> Table:
    names = short_names({row["victim"] for row in rows})
    body: list[list[Cell]] = [
        [
            *(names[row["victim"]], row["patch"], row["hides"], row["count"], round(row["angle"])),
            *(100 * row[name] for name in ("clean_ap50", "control_ap50", "ap50")),
            between(in_percent(row["interval"]), signed),
        ]
        for row in rows
    ]
    header = [
        "Victim",
        "Patch",
        "Class",
        "Objects",
        "Turn",
        "Clean AP50",
        "With a random patch",
        "With the patch",
        "Difference",
    ]
    title = "Hiding" + labelling(rows)
    note = (
        "The AP50 of that class, with a patch on a fifth of each box, turned by up to so many degrees. "
        "The difference between the two patches is a 95 % interval, paired image by image."
    )
    return Table(title, header, body, text_columns=3, note=note)


def _with_crowds(data: Dataset, index: int, victim: Detector, objects: Detections, label: int) -> Detections:
    """They get no patch, and what is found in them is not false."""
    truth, names = as_spelled(data, data.records[index])
    if truth is None:
        return objects
    truth = truth.relabelled(match_classes(names, victim.class_names))
    return truth[truth.labels == label]
