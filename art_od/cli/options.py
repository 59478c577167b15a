"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from art_od.core.errors import UsageError
from art_od.core.files import slug


def specs(name: str, help: str) -> Any:
    return Option(name, metavar="SPEC", help=f"{help} May be repeated.", show_default=False)


Data = Annotated[str | None, Option(metavar="PATH", help="The images and annotations to evaluate on.")]
TrainData = Annotated[str | None, Option(metavar="PATH", help="Other images, for attacks and alarms that learn first.")]
Defences = Annotated[list[str] | None, specs("--defence", "A defence in front of the detectors.")]
ClassMap = Annotated[
    list[str] | None, Option(metavar="MODEL=DATA", help="Pair a detector's class with one of the data's.")
]
Classes = Annotated[str | None, Option(metavar="NAMES", help="Attack and score only these, such as person,car.")]
Confidence = Annotated[
    float | None, Option(metavar="SCORE", help="The deployed threshold, for recall, precision and false alarms.")
]
MaxDetections = Annotated[int, Option(metavar="N", help="Score up to N detections an image; only 100 is standard.")]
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


def fractions(option: str, text: str) -> list[float]:
    """A list such as `1/8,0.25,1`."""
    try:
        return [float(count) / float(whole or 1) for count, _, whole in (p.partition("/") for p in text.split(","))]
    except (ValueError, ZeroDivisionError):
        raise UsageError(f"{option} takes a number such as 0.25 or 1/4, or a list of them, not {text!r}") from None


def default_folder(victim: str, data: str | None) -> Path:
    return Path("runs", f"{slug(victim)}--{slug(data or 'bundled')}")


def class_pairs(pairs: list[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise UsageError(f"--class-map takes MODEL_CLASS=DATA_CLASS, not {pair!r}")
    return {model.strip(): data.strip() for model, data in (pair.split("=", 1) for pair in pairs)}
