"""What a patch test says: its rows, tables, sentences, chart and pictures."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, TypedDict

from art_od.analyses.findings import Findings, Provenance, findings_of, provenance
from art_od.analyses.patch_test.measure import ALL, Fooling, PatchTest
from art_od.analyses.patch_test.pictures import about_patch, patch_digest, patch_picture, photograph_of
from art_od.analyses.patch_test.showing import CONTROL, Hiding, Setting
from art_od.datasets.formats.apricot import ANGLES
from art_od.metrics.estimate import Estimate, interval_of, value_of
from art_od.metrics.fooling import CONFIDENCE, SIZES
from art_od.metrics.verdict import exceeds
from art_od.patches.patch import SHAPES
from art_od.report.cells import Cell, between, number, shown, signed, with_interval
from art_od.report.charts import Bar, Panel, Picture, bar_chart
from art_od.report.sentences import Conclusion, how_sure, labelled, listed, percent, short_names
from art_od.report.table import Table
from art_od.run.run import Run

_GROUPS = (ALL, *SIZES, *SHAPES, *ANGLES, "flat", "warped")
_MOST_TOLD = 3
_PASTED = "Pasted patches are an ideal case: printing, light and distance weaken them."


class FoolingIntervals(TypedDict):
    targeted: list[float | None] | None
    untargeted: list[float | None] | None


class FoolingRow(Provenance):
    test: Literal["digital", "photographs"]
    victim: str
    patch_model: str
    group: str
    patch: str | None
    patch_digest: str | None
    targets: list[str]
    count: int
    targeted: float | None
    untargeted: float | None
    intervals: FoolingIntervals
    armory_ap: float | None


class HidingRow(Provenance):
    test: Literal["hiding"]
    victim: str
    patch: str
    patch_digest: str
    patch_model: str
    hides: str
    angle: float
    images: int
    count: int
    labels: str
    clean_ap50: float
    control_ap50: float
    ap50: float
    interval: list[float | None] | None


PatchRow = FoolingRow | HidingRow


def present(run: Run, test: PatchTest) -> Findings[PatchRow]:
    setting = test.setting
    tables = [_hiding_table(test.hiding)] if test.hiding else []
    if test.fooling:
        tables += _fooling_tables(test.fooling)
    pictures = [patch_picture(patch) for patch in setting.patches]
    chart = _chart(test)
    if chart:
        pictures.append(chart)
    rows: list[PatchRow] = [*_fooling_rows(test), *(_hiding_row(each, setting) for each in test.hiding)]
    return findings_of(
        run,
        title="Patch test",
        rows=rows,
        notices=test.notices,
        conclusion=_fooling_conclusion(test.fooling) + _hiding_conclusion(test.hiding),
        tables=tables,
        pictures=pictures,
        photographs=[photograph_of(example) for example in test.examples],
        models={victim.name: victim.digest for victim in test.victims},
        data=setting.data,
        terms={"Placements": setting.placements, "Seed": setting.seed},
        further_sources=[about_patch(patch) for patch in setting.patches],
    )


# Rows


def _fooling_rows(test: PatchTest) -> list[FoolingRow]:
    digests = {patch.name: patch_digest(patch) for patch in test.setting.patches}
    places = {(each.of.test, each.of.victim) for each in test.fooling}
    origins = {
        (kind, victim): provenance(victim.digest, test.setting.data_of(kind), victim.device) for kind, victim in places
    }
    return [
        {
            "test": each.of.test,
            "victim": each.of.victim.name,
            "patch_model": each.of.patch_model,
            "group": each.of.group,
            "patch": each.of.patch,
            "patch_digest": digests.get(each.of.patch or "") if each.of.test == "digital" else None,
            "targets": _targets(each),
            "count": len(each.showings),
            "targeted": _share(value_of(each.targeted)),
            "untargeted": _share(value_of(each.untargeted)),
            "intervals": {
                "targeted": _shares(interval_of(each.targeted)),
                "untargeted": _shares(interval_of(each.untargeted)),
            },
            "armory_ap": each.armory_ap,
            **origins[each.of.test, each.of.victim],
        }
        for each in test.fooling
    ]


def _hiding_row(hiding: Hiding, setting: Setting) -> HidingRow:
    return {
        "test": "hiding",
        "victim": hiding.victim.name,
        "patch": hiding.patch.name,
        "patch_digest": patch_digest(hiding.patch),
        "patch_model": hiding.patch.model,
        "hides": hiding.hides,
        "angle": hiding.angle,
        "images": hiding.images,
        "count": hiding.objects,
        "labels": _labels(hiding),
        "clean_ap50": hiding.scores.clean_ap50 / 100,
        "control_ap50": hiding.scores.control_ap50 / 100,
        "ap50": hiding.scores.ap50 / 100,
        "interval": _shares(_difference(hiding)),
        **provenance(hiding.victim.digest, setting.data_of("digital"), hiding.victim.device),
    }


def _labels(hiding: Hiding) -> str:
    return "annotations" if hiding.is_annotated else "model-labelled"


# Tables


def _fooling_tables(fooling: Sequence[Fooling]) -> list[Table]:
    names = short_names({name for each in fooling for name in (each.of.victim.name, each.of.patch_model)})
    places = [(each.of.test, each.of.victim) for each in fooling]

    def order(each: Fooling) -> tuple[int, int, bool, bool]:
        test, victim, model, group, _ = each.of
        return places.index((test, victim)), _GROUPS.index(group), model == CONTROL, model == ALL

    def table(title: str, own: list[Fooling], note: str, further: Mapping[str, Callable[[Fooling], Cell]]) -> Table:
        columns: dict[str, Callable[[Fooling], Cell]] = {
            "Test": lambda each: each.of.test,
            "Victim": lambda each: names[each.of.victim.name],
            "Patches made on": lambda each: names[each.of.patch_model],
            **further,
            "Count": lambda each: len(each.showings),
            "Targeted %": lambda each: _rate_cell(each.targeted),
            "Untargeted %": lambda each: _rate_cell(each.untargeted),
            "Armory's patch AP %": lambda each: each.armory_ap and 100 * each.armory_ap,
        }
        return Table.of(title, sorted(own, key=order), columns, text_columns=3 + len(further), note=note)

    whole = _of_all_patches(fooling)
    if len({each.of.patch_model for each in fooling} - {ALL, CONTROL}) <= 1:
        whole = [each for each in whole if each.of.patch_model != ALL]
    rates = (
        f"A patch fools the detector if something is reported on it with a score above {CONFIDENCE}. "
        "Targeted counts only the class that it aims at. In brackets are 95 % intervals. "
        "Armory's patch AP has no score threshold or size limit, so it is not a fooling rate."
    )
    sizes = "A small patch's box is under 10 % of the image, and a large one's over 20 %."
    by_group = [each for each in fooling if each.of.group != ALL]
    by_patch = [each for each in fooling if each.of.patch]
    return [
        table("Fooling rates", whole, rates, {}),
        table("By group", by_group, sizes, {"Group": lambda each: each.of.group}),
        table(
            "By patch",
            by_patch,
            "",
            {"Patch": lambda each: each.of.patch, "Target": lambda each: listed(_targets(each))},
        ),
    ]


def _rate_cell(rate: Estimate | None) -> Cell:
    return with_interval(number(value_of(rate)), interval_of(rate))


def _hiding_table(hiding: Sequence[Hiding]) -> Table:
    names = short_names({each.victim.name for each in hiding})
    columns: dict[str, Callable[[Hiding], Cell]] = {
        "Victim": lambda each: names[each.victim.name],
        "Patch": lambda each: each.patch.name,
        "Class": lambda each: each.hides,
        "Objects": lambda each: each.objects,
        "Turn": lambda each: round(each.angle),
        "Clean AP50": lambda each: each.scores.clean_ap50,
        "With a random patch": lambda each: each.scores.control_ap50,
        "With the patch": lambda each: each.scores.ap50,
        "Difference": lambda each: between(_difference(each), signed),
    }
    note = (
        "The AP50 of that class, with a patch on up to a fifth of each box, turned by up to so many degrees. "
        "The difference between the two patches is a 95 % interval, paired image by image."
    )
    return Table.of(labelled("Hiding", map(_labels, hiding)), hiding, columns, text_columns=3, note=note)


# Sentences


def _fooling_conclusion(fooling: Sequence[Fooling]) -> Conclusion:
    conclusion = Conclusion()
    if not fooling:
        return conclusion
    names = short_names({each.of.victim.name for each in fooling})
    for patches, control in _with_controls(fooling)[:_MOST_TOLD]:
        is_targeted = patches.targeted is not None
        rate = _rate(patches, is_targeted)
        targets = _targets(patches)
        taken = f"their target ({listed(targets)})" if is_targeted else "some object"
        where = "placements" if patches.of.test == "digital" else "photographs"
        found = f"{names[patches.of.victim.name]} takes the patches for {taken} in {percent(rate.value)}"
        found += f" of {len(patches.showings):,} {where}"
        if control:
            found += f", and a random patch in {percent(_rate(control, is_targeted).value)}"
        if not conclusion.found:
            conclusion.sure += how_sure("that share", rate.interval)
        conclusion.found.append(f"{found}.")
    if any(each.of.test == "photographs" for each in fooling):
        conclusion.advice.append("Test a defence against it with `art-od defend test`.")
    else:
        conclusion.doubts.append(_PASTED)
        conclusion.advice.append(
            "Print the patch with `art-od patch print`, photograph it, and test the photographs with `--photos`."
        )
    return conclusion


def _hiding_conclusion(hiding: Sequence[Hiding]) -> Conclusion:
    conclusion = Conclusion()
    if not hiding:
        return conclusion
    names = short_names({each.victim.name for each in hiding})
    for each in hiding[:_MOST_TOLD]:
        scores = each.scores
        conclusion.found.append(
            f"With {each.patch.name} on each {each.hides}, the AP50 of {names[each.victim.name]} for that class "
            f"goes from {shown(scores.clean_ap50)} to {shown(scores.ap50)}; "
            f"a random patch leaves {shown(scores.control_ap50)}."
        )
        ends = _difference(each)
        if ends:
            verdict = "is real" if exceeds(scores.lead, 0).passes else "is not shown"
            conclusion.sure.append(
                f"Its lead over the random patch {verdict}: the 95 % interval is {between(ends)} points."
            )
    conclusion.doubts.append(_PASTED)
    conclusion.advice.append("Print it with `art-od patch print`, and try it before your camera.")
    return conclusion


# The chart


def _chart(test: PatchTest) -> Picture | None:
    names = short_names(victim.name for victim in test.victims)
    rates = []
    for patches, control in _with_controls(test.fooling):
        is_targeted = patches.targeted is not None
        name = f"{names[patches.of.victim.name]}, {patches.of.test}"
        rate = _rate(patches, is_targeted)
        rates.append(Bar(f"{name}, {'targeted' if is_targeted else 'untargeted'}", rate.value, rate.interval))
        if control:
            rate = _rate(control, is_targeted)
            rates.append(Bar(f"{name}, random patch", rate.value, rate.interval, is_baseline=True))
    scores = []
    for each in test.hiding:
        name = names[each.victim.name]
        scores += [
            Bar(f"{name}, clean", each.scores.clean_ap50, is_baseline=True),
            Bar(f"{name}, random patch", each.scores.control_ap50, is_baseline=True),
            Bar(f"{name}, {each.patch.name}", each.scores.ap50),
        ]
    panels = [Panel("Patches that fooled the detector %", rates), Panel("AP50 of the hidden class", scores)]
    return bar_chart("What the patches do", panels)


# What all of these pick from the figures


def _of_all_patches(fooling: Sequence[Fooling]) -> list[Fooling]:
    return [each for each in fooling if each.of.group == ALL and not each.of.patch]


def _with_controls(fooling: Sequence[Fooling]) -> list[tuple[Fooling, Fooling | None]]:
    """For each test and victim, the rates of all patches and those of their control."""
    whole = {each.of: each for each in _of_all_patches(fooling)}
    return [
        (each, whole.get(where._replace(patch_model=CONTROL)))
        for where, each in whole.items()
        if where.patch_model == ALL
    ]


def _targets(fooling: Fooling) -> list[str]:
    return sorted({each.patch.target for each in fooling.showings if each.patch.target})


def _rate(fooling: Fooling, is_targeted: bool) -> Estimate:
    rate = fooling.targeted if is_targeted else fooling.untargeted
    assert rate is not None  # A control has the targets of its patches.
    return rate


def _difference(hiding: Hiding) -> list[float | None] | None:
    """The interval of the patch's AP50 less the random patch's."""
    ends = interval_of(hiding.scores.lead)
    return ends and [end and -end for end in reversed(ends)]


def _share(percentage: float | None) -> float | None:
    return percentage and percentage / 100


def _shares(percentages: list[float | None] | None) -> list[float | None] | None:
    return percentages and list(map(_share, percentages))
