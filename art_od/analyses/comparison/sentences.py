"""What a comparison says in words: its headline, the reason, and what a reader must know."""

from collections.abc import Callable
from typing import Any

from art_od.analyses.comparison.measure import Decision, Difference, Judged
from art_od.analyses.comparison.pairing import Pairing, row_name
from art_od.analyses.comparison.where import where_sentences
from art_od.core.errors import abridged
from art_od.core.grouping import distinct, grouped
from art_od.report.cells import number, shown, significant
from art_od.report.sentences import Conclusion, counted, listed, short_names

_MEASURES = {
    "pooled_ap50": "pooled AP50",
    "recall": "recall",
    "precision": "precision",
    "false_alarms": "false alarms an image",
    "breaking_point": "breaking point",
}
_UNITS = {"pooled_ap50": " points", "recall": " %", "precision": " %", "breaking_point": " levels"}
_WORDS = {"pass": "Passed", "fail": "Failed", "inconclusive": "Inconclusive"}


def figure_name(own: Difference) -> str:
    name = _MEASURES[own.measure]
    if own.class_name is not None:
        name += f" of {own.class_name}"
    if own.slice:
        name += f" with “{own.slice.label}”"
    row = own.pair.new
    if own.condition == "clean":
        return f"clean {name}"
    if own.condition == "corrupted":
        return f"mean {name} under {own.pair.family} corruptions"
    if own.measure == "breaking_point":
        return name
    name += f" under {row.attack}"
    if row.is_transfer:
        name += f" on {row.source}"
    name += f", {row.threat.label}"
    return name if row.limits.queries == 10 else f"{name}, budget {row.limits.queries}"


def victim_names(decision: Decision) -> dict[Difference, str]:
    """Each figure's detector, with its defences, data and classes where the figures differ in those."""
    rows = {each.difference: each.difference.pair.new for each in decision.judged}
    short = short_names({name for row in rows.values() for name in (row.victim, row.data)})
    terms = {
        own: [" + ".join(row.defences) or "no defence", short[row.data], abridged(row.classes or ["all classes"], 3)]
        for own, row in rows.items()
    }
    varying = [place for place, values in enumerate(zip(*terms.values(), strict=True)) if len(set(values)) > 1]
    return {own: ", ".join([short[row.victim], *(terms[own][place] for place in varying)]) for own, row in rows.items()}


def full_name(own: Difference, decision: Decision) -> str:
    names = victim_names(decision)
    return f"{figure_name(own)} ({names[own]})" if len(set(names.values())) > 1 else figure_name(own)


def form_of(own: Difference) -> Callable[[Any], str]:
    if own.measure == "false_alarms":
        return "{:.2f}".format
    return significant if own.measure == "breaking_point" else shown


def headline(decision: Decision) -> str:
    directions = [each.direction for each in decision.judged]
    counts = (
        f"{directions.count('worse')} of {len(directions)} figures got worse, and {directions.count('better')} better"
    )
    return f"{_WORDS[decision.verdict.outcome]}: {counts}" if decision.verdict else counts


def reason(decision: Decision) -> list[str]:
    """Why the gate decided as it did."""
    verdict = decision.verdict
    margins = decision.margins
    if verdict is None or margins is None:
        return [f"The largest loss is in {_fall(each, decision)}." for each in decision.judged[:1] if _is_worse(each)]
    if verdict.outcome == "fail":
        failed = [_fall(each, decision) for each in decision.judged if each.verdict and each.verdict.outcome == "fail"]
        return [f"The loss is real, and beyond the margin, in {listed(failed, 2)}."]
    if verdict.reason == "identical":
        return ["The predictions are the same in every image."]
    if verdict.passes:
        allowed = f"{margins.points:g} points"
        if decision.pairing.searches:
            allowed += f", nor the breaking point by more than {margins.breaking_point:g} %"
        return [f"With 95 % confidence, no figure fell by more than {allowed}."]
    if decision.pairing.gaps:
        return ["The gate cannot pass while a row is missing or has failed."]
    if verdict.reason == "doubted":
        return ["The gate cannot pass while there is reason to doubt a figure."]
    name = next(full_name(each.difference, decision) for each in decision.judged if each.verdict is verdict)
    if verdict.estimate is None:
        return [f"The {name} could not be measured."]
    sentence = f"{counted(verdict.estimate.images, 'image')} cannot show that the {name} is within its margin."
    if verdict.images_needed is None:
        return [sentence]
    return [sentence, f"About {counted(verdict.images_needed, 'image')} would decide, if the figures stay as they are."]


def cautions(decision: Decision) -> list[str]:
    """What must be read before the figures."""
    pairing = decision.pairing
    found = []
    if all(pair.new.control or pair.new.limits.corruption for pair in pairing.all_pairs):
        found.append("Nothing was attacked in these rows, so this says nothing about robustness against attacks.")
    for gaps in grouped(pairing.gaps, lambda gap: (gap.side, gap.error)):
        subjects = abridged(distinct(gap.subject for gap in gaps), 3)
        if gaps[0].error:
            found.append(f"The {gaps[0].side} run has no scores for {subjects}: {gaps[0].error}.")
        else:
            found.append(f"The {gaps[0].side} run lacks {subjects}.")
    doubts = distinct(doubt for each in decision.judged for doubt in each.difference.doubts)
    found += [f"In doubt: {doubt}." for doubt in doubts]
    for side, own in (("old", pairing.old), ("new", pairing.new)):
        if own.outdated:
            names = abridged(distinct(map(row_name, own.outdated)), 3)
            found.append(f"These rows of the {side} run are of earlier weights or images, and do not count: {names}.")
    return found


def remarks(pairing: Pairing) -> list[str]:
    found = []
    for pair in pairing.all_pairs:
        old = pair.old
        new = pair.new
        if len(pair.images) < max(len(old.images), len(new.images)):
            counts = f"{len(pair.images)} images, of {len(old.images)} and {len(new.images)}"
            found.append(f"The runs share {counts}. Only those are compared.")
        if old.defences != new.defences:
            before, after = (" + ".join(row.defences) or "none" for row in (old, new))
            found.append(f"The defences changed from {before} to {after}.")
        if old.confidence_given and new.confidence_given and old.confidence != new.confidence:
            found.append(f"The runs were given the thresholds {old.confidence:g} and {new.confidence:g}.")
        if not old.images.annotated:
            found.append("The references are model-labelled: both are scored against the old clean predictions.")
    return distinct(found)


def conclusion(decision: Decision) -> Conclusion:
    images = counted(min(len(each.difference.pair.images) for each in decision.judged), "image")
    is_worse = any(map(_is_worse, decision.judged))
    return Conclusion(
        found=[f"{headline(decision)}.", *reason(decision), *(where_sentences(decision.losses) if is_worse else [])],
        sure=[f"The runs are paired on {images}."],
        doubts=[*cautions(decision), "Only the threats that both runs have are compared."],
        advice=[_advice(decision)],
    )


def _advice(decision: Decision) -> str:
    verdict = decision.verdict
    if verdict and verdict.passes:
        return "Keep the new run as the baseline."
    if any(map(_is_worse, decision.judged)):
        return "Look at the classes that lost most objects, and at their photographs."
    if verdict is None:
        return "Add `--fail-if-worse` to learn whether the new model is shown to be no worse."
    if verdict.reason in ("missing", "doubted"):
        return "Mend what is missing or in doubt, and compare again."
    undecided = (each.difference.pair for each in decision.judged if each.verdict and not each.verdict.passes)
    # An audit stops adding images at an interval that is wider than most margins.
    sampled = [pair for pair in undecided if pair.old.is_sample or pair.new.is_sample]
    options = distinct(f"--attack {pair.new.attack}" for pair in sampled if pair.new.threat.kind in ("linf", "patch"))
    groups = distinct("all" if pair.family == "COCO-C" else pair.family for pair in sampled if pair.family)
    if groups:
        options.append(f"--corruption {','.join(groups)} --severity mixed")
    if options:
        return (
            f"The audit took only some of the images. Run `art-od evaluate {' '.join(options)}` into both folders and "
            "compare again, or allow a larger margin."
        )
    return "Measure both on more images, or allow a larger margin."


def _is_worse(each: Judged) -> bool:
    return each.direction == "worse"


def _fall(each: Judged, decision: Decision) -> str:
    own = each.difference
    old, new = (number(value, form_of(own)) for value in (own.old, own.new))
    return f"the {full_name(own, decision)} (from {old} to {new}{_UNITS.get(own.measure, '')})"
