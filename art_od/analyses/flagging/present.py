"""What a flagging test says: its rows, table, sentences, curves and heat maps."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from matplotlib import colormaps
from torch import Tensor

from art_od.analyses.findings import Findings, Provenance, findings_of, provenance
from art_od.analyses.flagging.measure import FlaggingTest, PatchPrecision, Scoring, Separation
from art_od.datasets.images import to_picture
from art_od.defences.flagging.windows import over_image
from art_od.estimators.resizing import resize
from art_od.report.cells import Cell, shown
from art_od.report.charts import Picture, curves_chart
from art_od.report.photographs import small_picture
from art_od.report.sentences import Conclusion, counted
from art_od.report.table import Table
from art_od.run.run import Run
from art_od.run.selection import Selection

_HEAT_MAPS = 6
_HEAT_MAP_SIDE = 400
_NO_INTERVAL = "No interval is measured for this figure."
_NOT_ADAPTIVE = "These patches were not made to get past it."


class PatchDetectorRow(Provenance):
    patch_model: str
    images: int
    ap: float
    ap50: float
    ar: float
    ar50: float


class ScoreRow(Provenance):
    score: str
    auc: float | None
    count: int
    adversarial: int


FlaggingRow = PatchDetectorRow | ScoreRow


class _Account(NamedTuple):
    """What differs between the kinds of flagger."""

    title: str
    rows: list[FlaggingRow]
    table: Table
    pictures: list[Picture]
    conclusion: Conclusion


def present(run: Run, test: FlaggingTest) -> Findings[FlaggingRow]:
    origin = provenance(test.digest, run.selection, test.device)
    if test.scoring:
        account = _of_scores(test.scoring, run.selection, origin)
    else:
        account = _of_patch_detector(test.precisions, origin)
    return findings_of(
        run,
        title=account.title,
        rows=account.rows,
        notices=test.notices,
        conclusion=account.conclusion,
        tables=[account.table],
        pictures=account.pictures,
        models={test.name: test.digest},
        data=[run.selection],
    )


def _of_patch_detector(precisions: list[PatchPrecision], origin: Provenance) -> _Account:
    rows: list[FlaggingRow] = [_patch_detector_row(each, origin) for each in precisions]
    columns: dict[str, Callable[[PatchPrecision], Cell]] = {
        "Patches made on": lambda each: each.patch_model,
        "Images": lambda each: len(each.found),
        "Patch AP": lambda each: 100 * each.ap,
        "Patch AP50": lambda each: 100 * each.ap50,
        "Patch AR": lambda each: 100 * each.ar,
        "Patch AR50": lambda each: 100 * each.ar50,
    }
    table = Table.of("Finding patches", precisions, columns, note="COCO's figures over IoU 0.50 to 0.95, and at 0.50.")
    whole = precisions[0]
    conclusion = Conclusion(
        found=[
            f"It finds the patches in {counted(len(whole.found), 'image')} with an AP50 of {shown(100 * whole.ap50)}."
        ],
        sure=[_NO_INTERVAL],
        doubts=[_NOT_ADAPTIVE],
        advice=["Evaluate it as `--defence remove-patches,finder=FILE`, to see what removing the patches wins back."],
    )
    chart = curves_chart("Precision and recall", whole.curves, "Recall", "Precision")
    return _Account("Patch detector", rows, table, [chart], conclusion)


def _patch_detector_row(precision: PatchPrecision, origin: Provenance) -> PatchDetectorRow:
    return {
        "patch_model": precision.patch_model,
        "images": len(precision.found),
        "ap": precision.ap,
        "ap50": precision.ap50,
        "ar": precision.ar,
        "ar50": precision.ar50,
        **origin,
    }


def _of_scores(scoring: Scoring, selection: Selection, origin: Provenance) -> _Account:
    title = f"Flagging {scoring.unit}"
    rows: list[FlaggingRow] = [_score_row(each, scoring, origin) for each in scoring.separations]
    columns: dict[str, Callable[[Separation], Cell]] = {
        "Score": lambda each: each.score,
        "AUC": lambda each: each.auc,
        scoring.unit.capitalize(): lambda each: scoring.count,
        "Adversarial": lambda each: scoring.adversarial,
    }
    pictures = []
    curves = {each.score: each.curve for each in scoring.separations if each.curve}
    if curves:
        pictures.append(curves_chart("ROC", curves, "False positive rate", "True positive rate"))
    if scoring.unit == "windows":
        for image, _, scores in scoring.images[:_HEAT_MAPS]:
            first_score = next(iter(scores.values()))
            pictures.append(_heat_map(image.record.path.name, selection.sample(image).image, first_score))
    return _Account(title, rows, Table.of(title, scoring.separations, columns), pictures, _conclusion(scoring))


def _score_row(separation: Separation, scoring: Scoring, origin: Provenance) -> ScoreRow:
    return {
        "score": separation.score,
        "auc": separation.auc,
        "count": scoring.count,
        "adversarial": scoring.adversarial,
        **origin,
    }


def _conclusion(scoring: Scoring) -> Conclusion:
    unit = scoring.unit
    areas = {each.score: each.auc for each in scoring.separations if each.auc is not None}
    if not areas:
        return Conclusion(found=[f"Nothing could be measured: it takes both adversarial and other {unit}."])
    best = max(areas, key=lambda name: areas[name])
    which = f"The best score, {best}," if len(areas) > 1 else f"The score {best}"
    return Conclusion(
        found=[f"{which} tells adversarial {unit} from others with an AUC of {areas[best]:.3f}."],
        sure=[f"It rests on {scoring.adversarial:,} adversarial {unit} among {scoring.count:,}. {_NO_INTERVAL}"],
        doubts=[_NOT_ADAPTIVE],
        advice=["Read from the curve how many false alarms the share of patches that you must catch would cost."],
    )


def _heat_map(name: str, image: Tensor, scores: np.ndarray) -> Picture:
    size = torch.Size(max(1, round(side * _HEAT_MAP_SIDE / max(image.shape[1:]))) for side in image.shape[1:])
    heat = over_image(torch.from_numpy(scores / max(scores.max(), 1e-9)), size)
    colours = torch.from_numpy(colormaps["inferno"](heat.numpy())[..., :3]).permute(2, 0, 1)
    blend = 0.45 * resize(image[None].float(), size, antialias=True)[0] + 0.55 * 255 * colours
    return small_picture(f"What is suspect: {name}", to_picture(blend.byte()))
