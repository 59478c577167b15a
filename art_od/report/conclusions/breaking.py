"""What the breaking points say."""

from collections.abc import Sequence

from art_od.report.breaking import Point, figure_of, name_of
from art_od.report.cells import significant
from art_od.report.charts import Bar, Panel, Picture, bar_chart
from art_od.report.conclusions.words import how_sure, listed
from art_od.report.page import Conclusion

_GATE = "Keep this folder, and check later models against it with `art-od compare`."


def conclusion(points: Sequence[Point]) -> Conclusion:
    blind = [name_of(each, each, points) for each in points if not each["clean_ap50"]]
    found = [f"There is no breaking point for {listed(blind)}: nothing is found in the clean images."] * bool(blind)
    if not (measured := [each for each in points if each["clean_ap50"]]):
        return Conclusion(found)
    best, *others = measured
    name = name_of(best, best, points)
    found.append(
        f"{name} loses half of its AP50 to a change with an RMS of {figure_of(best)}, which is its breaking point."
    )
    beaten, level = (
        [name_of(each, best, points) for each in best["against"] if (each["real"] and each["ratio"] > 1) == is_real]
        for is_real in (True, False)
    )
    if others:
        figures = listed([f"{name_of(each, each, points)} at {figure_of(each)}" for each in others])
        is_sturdiest = len(beaten) == len(others)
        opening = (
            "That makes it the sturdiest, ahead of" if is_sturdiest else "Beside it stand" + "s" * (len(others) == 1)
        )
        found.append(f"{opening} {figures}.")
    sure = [f"Paired image by image, {name} is really sturdier than {listed(beaten)}."] * bool(beaten)
    sure += [f"{'Its lead' if beaten else f'The lead of {name}'} over {listed(level)} could be chance."] * bool(level)
    sure = sure or how_sure("the breaking point", best["interval"], significant, "")
    unpaired = len(best["against"]) < len(others) and bool(best["interval"])
    doubts = ["Breaking points compare only on the same images, and not all of these were paired."] * unpaired
    return Conclusion(
        found, sure, doubts, ["Add images with a larger `--limit` to tell close detectors apart." if level else _GATE]
    )


def chart(points: Sequence[Point]) -> Picture | None:
    bars = [Bar(name_of(each, each, points), each["rms"], each["interval"]) for each in points if each["rms"]]
    return bar_chart("Breaking points; higher is sturdier", [Panel("RMS (8-bit levels)", bars, None, significant)])
