"""Options that several commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from art_od.core.errors import UsageError
from art_od.core.files import slug


def _group(title: str) -> Callable[..., Any]:
    return functools.partial(Option, rich_help_panel=title)


of_models, of_data, of_threats = _group("Detectors and attacks"), _group("Data and scoring"), _group("Threat")
of_training, of_speed, of_output = _group("Training"), _group("Speed"), _group("Output")


def specs(name: str, help: str) -> Any:
    return of_models(name, metavar="SPEC", help=f"{help} May be repeated.", show_default=False)


def examples(*commands: str) -> str:
    """The end of a command's help."""
    return "\n\n".join(["Examples:", *(f"`art-od {each}`" for each in commands)])


Data = Annotated[str | None, of_data(metavar="PATH", help="The images and annotations to evaluate on.")]
TrainData = Annotated[
    str | None, of_data(metavar="PATH", help="Other images, for attacks and alarms that learn first.")
]
Defences = Annotated[list[str] | None, specs("--defence", "A defence in front of the detectors.")]
ClassMap = Annotated[
    list[str] | None, of_data(metavar="MODEL=DATA", help="Pair a detector's class with one of the data's.")
]
Classes = Annotated[str | None, of_data(metavar="NAMES", help="Attack and score only these, such as person,car.")]
Confidence = Annotated[
    float | None, of_data(metavar="SCORE", help="The deployed threshold, for recall, precision and false alarms.")
]
MaxDetections = Annotated[int, of_data(metavar="N", help="Score up to N detections an image; only 100 is standard.")]
Limit = Annotated[int | None, of_data(metavar="N", help="Use the first N images in id order.")]
Device = Annotated[str, of_speed(help="auto is CUDA where present, then MPS, then the CPU.")]
Precision = Annotated[str, of_speed(help="auto lets attacks use bfloat16 where the hardware has it; float32 does not.")]
NoAcceleration = Annotated[
    bool, of_speed("--no-acceleration", help="Attack the model itself, and not its accelerated copy.")
]
BatchSize = Annotated[
    int | None, of_speed(metavar="N", help="Images in one pass; by default 1 on the CPU, and elsewhere as many as fit.")
]
Debug = Annotated[bool, of_output("--debug", help="Show tracebacks on the screen too.")]
Workers = Annotated[int | None, of_speed(metavar="N", help="Run N workers on Ray: one a GPU, or on CPU cores.")]
RayAddress = Annotated[str | None, of_speed(metavar="HOST:PORT", help="Join this Ray cluster instead of starting one.")]
SaveImages = Annotated[bool, of_output("--save-images", help="Keep each attacked image as a PNG.")]
SkipBadImages = Annotated[bool, of_data("--skip-bad-images", help="Leave out and list images that cannot be used.")]
Seed = Annotated[int, of_data(metavar="N", help="Fixes every random draw.")]
Out = Annotated[Path | None, of_output(metavar="DIR", help="The run folder; by default one under runs/. It resumes.")]
ResultsOut = Annotated[Path, of_output(metavar="DIR", help="Where results.json and report.html go.")]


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
