"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from art_od.core.errors import UsageError


def specs(name: str, help: str) -> Any:
    return Option(name, metavar="SPEC", help=f"{help} May be repeated.", show_default=False)


Data = Annotated[str | None, Option(metavar="PATH", help="The images and annotations to evaluate on.")]
TrainData = Annotated[str | None, Option(metavar="PATH", help="Other images, for attacks and alarms that learn first.")]
Limit = Annotated[int | None, Option(metavar="N", help="Use the first N images in id order.")]
Device = Annotated[str, Option(help="auto is CUDA where present, then MPS, then the CPU.")]
Precision = Annotated[str, Option(help="auto lets attacks use bfloat16 where the hardware has it; float32 does not.")]
NoAcceleration = Annotated[
    bool, Option("--no-acceleration", help="Attack the model itself, and not its accelerated copy.")
]
BatchSize = Annotated[
    int | None, Option(metavar="N", help="Images in one pass; by default 1 on the CPU, and elsewhere as many as fit.")
]
Debug = Annotated[bool, Option("--debug", help="Show tracebacks on the screen too.")]
Workers = Annotated[int | None, Option(metavar="N", help="Run N workers on Ray: one a GPU, or on CPU cores.")]
RayAddress = Annotated[str | None, Option(metavar="HOST:PORT", help="Join this Ray cluster instead of starting one.")]
SaveImages = Annotated[bool, Option("--save-images", help="Keep each attacked image as a PNG.")]
SkipBadImages = Annotated[bool, Option("--skip-bad-images", help="Leave out and list images that cannot be used.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="The run folder; by default one under runs/. It resumes.")]
ResultsOut = Annotated[Path, Option(metavar="DIR", help="Where results.json and report.html go.")]


def numbers(option: str, text: str) -> list[Any]:
    """A list such as `2,4,10`, in which `10/255` means ten levels. `Protocol` refuses what is not a whole number."""
    try:
        parts = [part.partition("/") for part in text.split(",")]
        return [float(count) * 255 / float(whole) if slash else float(count) for count, slash, whole in parts]
    except (ValueError, ZeroDivisionError):
        raise UsageError(f"{option} takes a whole number such as 10, or a list of them, not {text!r}") from None


def class_pairs(pairs: list[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise UsageError(f"--class-map takes MODEL_CLASS=DATA_CLASS, not {pair!r}")
    return {model.strip(): data.strip() for model, data in (pair.split("=", 1) for pair in pairs)}
