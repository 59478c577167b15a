"""A page's title, conclusion and first chart: those of its audit or its remedies, or else of everything in it."""

from art_od.analyses.audit.present import audit_chart, audit_conclusion
from art_od.analyses.breaking_point.present import breaking_chart, breaking_conclusion
from art_od.analyses.corruptions.present import (
    corruption_conclusion,
    distance_conclusion,
    kept_panel,
    worst_corruptions,
)
from art_od.analyses.evaluation.charts import drop_panel
from art_od.analyses.evaluation.conclusion import attack_conclusion
from art_od.analyses.evaluation.ranking import Ranking, most_telling
from art_od.analyses.evaluation.sturdier import sturdier_sentences
from art_od.analyses.folder.report_data import ReportData
from art_od.analyses.remedies.present import remedy_chart, remedy_conclusion
from art_od.analyses.slices.present import weak_conclusion
from art_od.report.charts import Picture, bar_chart
from art_od.report.sentences import Conclusion, counted, listed
from art_od.results.notices import FEW_IMAGES, Kind

UPPER_BOUND = "A few queries give an upper bound on robustness: a stronger or longer attack may do more harm."


def title_of(data: ReportData) -> str:
    if data.scorecards:
        return "Audit"
    if data.remedies:
        return "What helps"
    studies = [each.study.title for folder in data.folders for each in folder.studies]
    if studies:
        return f"Study: {listed(studies)}"
    return "Breaking points" if data.points and not data.chosen else "Robustness report"


def conclusion_of(data: ReportData) -> Conclusion:
    if data.scorecards:
        own = Conclusion(sturdier_sentences(data.rankings, data.names))
        own += audit_conclusion(data.scorecards, data.points)
        own.found += worst_corruptions(data.corruptions, data.names)
    elif data.remedies:
        own = remedy_conclusion(data.remedies)
    else:
        own = Conclusion(sturdier_sentences(most_telling(data.rankings), data.names))
        own += breaking_conclusion(data.points)
        own += attack_conclusion(data.headlines, data.chosen, _rankings(data), data.names)
        own += corruption_conclusion(data.corruptions, data.names)
    own += distance_conclusion(data.half_sizes, data.names)
    if own.found and not data.remedies:
        own += weak_conclusion(data.searches, data.names)
    return Conclusion(
        found=own.found or ["No row has scores yet."],
        sure=_extent(data) + own.sure,
        doubts=own.doubts + _doubts(data),
        advice=_advice(data, own),
    )


def chart_of(data: ReportData) -> Picture | None:
    if data.scorecards:
        return audit_chart(data.scorecards)
    return remedy_chart(data.remedies) or breaking_chart(data.points) or _drop_chart(data)


def _drop_chart(data: ReportData) -> Picture | None:
    drops = drop_panel(data.headlines, data.chosen, _rankings(data))
    if drops.bars:
        caption = "The share of pooled AP50 that each attack takes"
    else:
        caption = "The share of pooled AP50 that is kept under corruption"
    return bar_chart(caption, [drops, kept_panel(data.corruptions, data.names)])


def _rankings(data: ReportData) -> list[Ranking]:
    """Those under attacks that the page opens with."""
    return [each for each in most_telling(data.rankings) if not each.rows[0].limits.corruption]


def _extent(data: ReportData) -> list[str]:
    counts = [len(row.images) for row in data.rows if row.is_scored]
    if not counts:
        return []
    extent = counted(max(counts), "image")
    if min(counts) < max(counts):
        extent = f"{min(counts):,} to {extent}"
    if max(counts) == 1:
        extent += ", which gives no interval"
    elif min(counts) < FEW_IMAGES:
        extent += ", which is too few for them to be steady"
    return [f"The figures come from {extent}."]


def _doubts(data: ReportData) -> list[str]:
    doubts = []
    failed = [row for row in data.rows if not row.is_scored]
    if failed:
        doubts.append(
            f"{len(failed)} of {counted(len(data.rows), 'row')} {'has' if len(failed) == 1 else 'have'} no scores."
        )
    doubted = [row for row in data.rows if row.doubts]
    if doubted:
        first = doubted[0]
        doubts.append(f"For {data.names.victim(first)} under {data.names.attack(first)}, {first.doubts[0]}.")
    if len(doubted) > 1:
        doubts.append(f"The remarks have warnings about {counted(len(doubted), 'row')} in all.")
    if not all(row.images.annotated for row in data.rows):
        doubts.append("The references are model-labelled, so the scores show agreement with the clean predictions.")
    if not all(row.control for row in data.attacked):
        doubts.append(UPPER_BOUND)
    return doubts


def _advice(data: ReportData, own: Conclusion) -> list[str]:
    """What to do next. What mends the figures comes before what builds on them."""
    if not all(row.is_scored for row in data.rows):
        return ["Read in the remarks why rows are missing, and run the same command again."]
    if any(doubt.kind is Kind.FINDS_LITTLE for row in data.rows for doubt in row.doubts):
        return ["Run `art-od check` to see whether the detector is loaded rightly."]
    advice = own.advice[:1]
    if any(len(row.images) < FEW_IMAGES for row in data.rows):
        advice.append(f"Use {FEW_IMAGES} images or more before you decide anything.")
    return advice
