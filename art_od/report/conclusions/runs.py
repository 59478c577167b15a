"""The conclusion of a run folder: that of its audit or study, or else those of everything in it."""

from art_od.evaluation.checks import FEW_IMAGES
from art_od.report.charts import Picture
from art_od.report.conclusions import attacks, audits, breaking, remedies
from art_od.report.conclusions.words import counted, listed
from art_od.report.gathered import Gathered
from art_od.report.page import Conclusion
from art_od.report.tables import UPPER_BOUND


def opening(figures: Gathered) -> tuple[str, Conclusion]:
    """The page's title and conclusion."""
    if figures.cards:
        title, own = "Audit", audits.conclusion(figures)
    elif figures.remedies:
        title, own = "What helps", remedies.conclusion(figures.remedies)
    else:
        studies = [name for run in figures.runs for name in run.studies]
        title = "Breaking points" if figures.points and not figures.chosen else "Robustness report"
        title = f"Study: {listed(studies)}" if studies else title
        own = breaking.conclusion(figures.points) + attacks.conclusion(figures) + attacks.of_corruptions(figures)
    found = [*own.found] or ["No row has scores yet."]
    return title, Conclusion(
        found, [*_extent(figures), *own.sure], [*own.doubts, *_doubts(figures)], _advice(figures, own)
    )


def chart(figures: Gathered) -> Picture | None:
    if figures.cards:
        return audits.chart(figures.cards)
    return remedies.chart(figures.remedies) or breaking.chart(figures.points) or attacks.chart(figures)


def _extent(figures: Gathered) -> list[str]:
    counts = sorted({row["images"] for row in figures.rows if row["status"] == "ok"})
    if not counts:
        return []
    images = f"{counts[0]:,} to " * (len(counts) > 1) + counted(counts[-1], "image")
    verdict = ", which gives no interval" if counts == [1] else ", which is too few for them to be steady"
    return [f"The figures come from {images}{verdict * (counts[0] < FEW_IMAGES)}."]


def _doubts(figures: Gathered) -> list[str]:
    rows, doubts = figures.rows, []
    if failed := sum(row["status"] != "ok" for row in rows):
        doubts.append(f"{failed} of {counted(len(rows), 'row')} {'has' if failed == 1 else 'have'} no scores.")
    if warned := [row for row in rows if row["warnings"]]:
        subject = f"{figures.names.victim(warned[0])} under {figures.names.attack(warned[0])}"
        doubts.append(f"For {subject}, {warned[0]['warnings'][0]}.")
        doubts += [f"The remarks have warnings about {counted(len(warned), 'row')} in all."] * (len(warned) > 1)
    if any(row["labels"] != "annotations" for row in rows):
        doubts.append("The references are model-labelled, so the scores show agreement with the clean predictions.")
    return doubts + [UPPER_BOUND] * any(not row["control"] for row in figures.attacked)


def _advice(figures: Gathered, own: Conclusion) -> list[str]:
    """What mends the figures comes before what builds on them."""
    if any(row["status"] != "ok" for row in figures.rows):
        return ["Read in the remarks why rows are missing, and run the same command again."]
    if any("art-od check" in warning for row in figures.rows for warning in row["warnings"]):
        return ["Run `art-od check` to see whether the detector is loaded rightly."]
    few = any(row["images"] < FEW_IMAGES for row in figures.rows)
    return [*own.advice[:1], *[f"Use {FEW_IMAGES} images or more before you decide anything."] * few]
