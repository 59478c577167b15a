"""`art-od defend harden`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from art_od.cli import options
from art_od.cli.options import of_training
from art_od.core.errors import UsageError
from art_od.core.options import number
from art_od.run.options import RunOptions


@options.taking("classes", "confidence", "seed", "device", "workers")
def command(
    victim: Annotated[str, Option(metavar="SPEC", help="The detector.")],
    data: Annotated[str, Option(metavar="PATH", help="Training images, with or without annotations.")],
    out: Annotated[
        Path, Option(metavar="FILE", help="A file like the detector's own, such as hard.onnx, or a .safetensors one.")
    ],
    against: Annotated[
        str, of_training(metavar="THREAT", help="attacks, corruptions, or the threats in a file of requirements.")
    ] = "attacks",
    # `Recipe` has the defaults of these, and some depend on the method.
    keep: Annotated[
        float | None, of_training(metavar="PERCENT", help="Of the clean accuracy, which must be kept; by default 90.")
    ] = None,
    method: Annotated[
        str | None, of_training(help="free (default), components, class-wise, both, robustdet or context.")
    ] = None,
    epsilon: Annotated[
        str | None, of_training(metavar="LEVELS", help="The attacks' L-inf bound in 8-bit levels; by default 10.")
    ] = None,
    rms: Annotated[float | None, of_training(metavar="LEVELS", help="An RMS bound instead; 0.5 for free.")] = None,
    distil: Annotated[
        bool | None,
        of_training(help="Learn from the original detector; the default for free, and without annotations."),
    ] = None,
    attack_steps: Annotated[int | None, of_training(help="Of each attack in training; by default 1.")] = None,
    steps: Annotated[
        int | None, of_training(help="By default 2000; 1600 for free, and 300 for context and robustdet.")
    ] = None,
    batch: Annotated[
        int | None, of_training(help="Images a step; by default 8, 1 for free, and 2 for context and robustdet.")
    ] = None,
    learning_rate: Annotated[
        float | None,
        of_training(
            help="By default 0.0001; 0.0005 for robustdet, 0.0002 for context, and 0.0015 of each layer for free."
        ),
    ] = None,
    test_data: Annotated[
        str | None,
        Option(
            metavar="PATH", help="Images for the test at the end; by default a validation split, or the last fifth."
        ),
    ] = None,
    test_images: Annotated[
        int | None, Option(metavar="N", min=0, help="How many to test on; by default up to 100. 0 skips the test.")
    ] = None,
    **keywords: Any,
) -> None:
    """Write a sturdier copy of a detector, and compare it with the original. If it is stopped, it resumes.

    The exit status is 1, and no file is left, if no weights keep the accuracy. With --classes, the comparison attacks
    and scores only those; the training still keeps up every class.
    """
    from art_od.analyses.hardening.call import harden
    from art_od.analyses.hardening.images import split_images
    from art_od.analyses.hardening.output import Output
    from art_od.analyses.hardening.threats import threats_named
    from art_od.defences.accuracy import AccuracyLost
    from art_od.defences.hardening.recipe import Recipe
    from art_od.report.terminal import print_ending, print_table
    from art_od.results.protocol import Protocol

    threats = threats_named(against)
    given = {
        "method": method,
        "keep": keep,
        "confidence": keywords["confidence"],
        "epsilon": None if epsilon is None else Protocol(epsilon=number("--epsilon", epsilon, 255)).epsilon,  # type: ignore[arg-type]
        "rms": rms,
        "distil": distil,
        "attack_steps": attack_steps,
        "steps": steps,
        "batch": batch,
        "learning_rate": learning_rate,
        "seed": keywords["seed"],
    }
    usual = {name: value for name, value in threats.options.items() if name != "rms" or epsilon is None}
    recipe = Recipe.of(**usual | {name: value for name, value in given.items() if value is not None})
    run_options = RunOptions(**keywords, progress=True)
    split = split_images(data, test_data, test_images)
    if split.test is None and (run_options.classes is not None or test_data):
        raise UsageError("--classes and --test-data are for the test at the end, which has no images")
    output = Output(out)
    try:
        hardening = harden(victim, split, threats, recipe, output, run_options, _say)
    except AccuracyLost as error:
        _say(f"No model was written: {error}. Give more images, a smaller --learning-rate or a lower --keep.")
        raise Exit(1) from error
    if hardening.table is None or hardening.page is None:
        _say("It was not tested; `art-od breaking-point` does that, on images that it was not trained on.")
        return
    print_table(hardening.table)
    print_ending([], hardening.page.conclusion, output.folder)
    raise Exit(0 if hardening.spec else 1)


def _say(text: str) -> None:
    print(text, flush=True)
