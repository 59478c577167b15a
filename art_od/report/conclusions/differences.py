"""Whether a model got worse."""

from collections.abc import Sequence
from typing import Any

from art_od.report.cells import shown, signed, significant
from art_od.report.charts import Bar, Panel, Picture, bar_chart
from art_od.report.conclusions.words import counted
from art_od.report.differences import figure_name, verdict
from art_od.report.page import Conclusion
from art_od.report.tables import short_names


def conclusion(differences: Sequence[dict[str, Any]], allowed: float | None) -> Conclusion:
    """`differences` come with the worst first."""
    found, first = [f"{verdict(differences, allowed)}."], differences[0]
    if is_worse := first["real"] and first["difference"] < 0:
        form: Any = significant if first["figure"] == "breaking_point" else shown
        found.append(
            f"The largest loss is {_name(first, differences)}, from {form(first['old'])} to {form(first['new'])}."
        )
    images = counted(min(each["images"] for each in differences), "image")
    sure = f"The runs are paired on {images}, and a difference counts only if its 95 % interval leaves out zero."
    advice = "Look at the classes and objects that changed most." if is_worse else "Keep the new run as the baseline."
    return Conclusion(found, [sure], ["Only the threats that both runs have are compared."], [advice])


def chart(differences: Sequence[dict[str, Any]]) -> Picture | None:
    def bars(*, of_ratios: bool) -> list[Bar]:
        own = [each for each in differences if (each["figure"] == "breaking_point") == of_ratios]
        return [Bar(_name(each, differences), each["difference"], each["interval"], not each["real"]) for each in own]

    panels = [
        Panel("Change in points of AP", bars(of_ratios=False), None, signed),
        Panel("Change in the breaking point %", bars(of_ratios=True), None, signed),
    ]
    return bar_chart("New less old; below zero is worse", panels, "A hatched bar could be chance.")


def _name(difference: dict[str, Any], differences: Sequence[dict[str, Any]]) -> str:
    names = short_names({each["victim"] for each in differences})
    return f"{names[difference['victim']]}, " * (len(names) > 1) + figure_name(difference)
