"""Options that several commands share."""

from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from art_od.core.errors import UsageError


def specs(name: str, help: str) -> Any:
    return Option(name, metavar="SPEC", help=f"{help} May be repeated.", show_default=False)


Data = Annotated[str | None, Option(metavar="PATH", help="The images and annotations to evaluate on.")]
TrainData = Annotated[str | None, Option(metavar="PATH", help="Other images, for attacks that learn first.")]
Limit = Annotated[int | None, Option(metavar="N", help="Use the first N images in id order.")]
Device = Annotated[str, Option(help="auto is CUDA where present, then MPS, then the CPU.")]
Precision = Annotated[str, Option(help="auto lets attacks use bfloat16 where the hardware has it; float32 does not.")]
SaveImages = Annotated[bool, Option("--save-images", help="Keep each attacked image as a PNG.")]
SkipBadImages = Annotated[bool, Option("--skip-bad-images", help="Leave out and list images that cannot be used.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="The run folder; by default one under runs/. It resumes.")]


def epsilon_in_levels(text: str) -> Any:
    """`10` and `10/255` both mean ten levels. `Protocol` refuses what is not a whole number."""
    try:
        return float(Fraction(text) * (255 if "/" in text else 1))
    except (ValueError, ZeroDivisionError):
        raise UsageError(f"--epsilon must be a number of 8-bit levels such as 10 or 10/255, not {text!r}") from None


def class_pairs(pairs: list[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise UsageError(f"--class-map takes MODEL_CLASS=DATA_CLASS, not {pair!r}")
    return {model.strip(): data.strip() for model, data in (pair.split("=", 1) for pair in pairs)}
