"""`art-od patch`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from art_od.cli import options
from art_od.cli.options import specs
from art_od.core.errors import UsageError

app = Typer(help="Train, print and test physical patches.", rich_markup_mode="markdown")


@app.command(epilog=options.examples("patch train --victim onnx:best.onnx --data mine/ --hide person"))
def train(
    victim: Annotated[list[str], specs("--victim", "A detector to train against.")],
    data: Annotated[str, Option(metavar="PATH", help="Background images; they need no annotations.")],
    target: Annotated[str | None, Option(metavar="CLASS", help="The class that the patch should be taken for.")] = None,
    hide: Annotated[str | None, Option(metavar="CLASS", help="In its place: the class that it should hide.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="The PNG; by default patches/CLASS.png.")] = None,
    shape: Annotated[str, Option(help="circle, square, triangle or hexagon.")] = "circle",
    size: Annotated[int, Option(help="The side in pixels.")] = 600,
    steps: Annotated[int, options.of_training(help="Of the optimiser.")] = 500,
    batch: Annotated[int, options.of_training(help="Images a step.")] = 4,
    learning_rate: Annotated[float, options.of_training(help="The size of a step.")] = 0.05,
    objective: Annotated[
        str, options.of_training(help="loss, as in the paper; candidates; or auto, which prefers those.")
    ] = "auto",
    angle: Annotated[float, options.of_training(help="With --hide: the largest turn from upright, in degrees.")] = 180,
    perspective: Annotated[float, options.of_training(help="The largest tilt, up to 0.4.")] = 0,
    lighting: Annotated[float, options.of_training(help="The reach of contrast and brightness, up to 1.")] = 0,
    blur: Annotated[float, options.of_training(help="The largest blur in pixels, up to 3.")] = 0,
    total_variation: Annotated[float, options.of_training(help="The weight of smoothness.")] = 0,
    non_printability: Annotated[float, options.of_training(help="The weight of printable colours.")] = 0,
    intensity: Annotated[
        float, options.of_training(help="The weight of the L2 limit, which keeps the patch near grey.")
    ] = 0,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    no_acceleration: options.NoAcceleration = False,
) -> None:
    """Train a patch that makes a detector report a class, or miss one. The same command resumes."""
    settings = {name: value for name, value in locals().items() if name not in ("victim", "target", "data", "out")}

    from art_od.api.patches import train_patch
    from art_od.core.files import slug

    if not (name := target or hide) or (target and hide):
        raise UsageError("name one class: with --target it appears, and with --hide it vanishes")
    out, settings["hides"] = (
        out or Path("patches", "hide-" * bool(hide) + f"{slug(name)}.png"),
        bool(settings.pop("hide")),
    )
    train_patch(victim, data, name, out=out, acceleration=not settings.pop("no_acceleration"), **settings)
    print(f"Wrote {out}")


@app.command("print", epilog=options.examples("patch print patches/clock.png --inches 6"))
def print_(
    patch: Annotated[str, Argument(help="The patch's PNG.")],
    inches: Annotated[float, Option(help="The patch's width on paper.")] = 10,
    margin: Annotated[float, Option(help="The white border, in inches.")] = 1,
    out: Annotated[Path | None, Option(metavar="FILE", help="The PDF; by default beside the PNG.")] = None,
) -> None:
    """Write a PDF with the patch at its true size."""
    from art_od.api.patches import as_patch
    from art_od.patches.printing import write_pdf
    from art_od.registry.specs import Spec

    loaded = as_patch(patch)
    out = out or Path(patch if Path(patch).exists() else Spec.parse(patch).target).expanduser().with_suffix(".pdf")
    if out.suffix.lower() != ".pdf":
        raise UsageError(f"{out}: --out must be a .pdf file")
    write_pdf(loaded, out, inches=inches, margin=margin)
    print(f"Wrote {out}; print it at 100 %, without fitting it to the page")


@app.command(epilog=options.examples("patch test --victim onnx:best.onnx --data other/ --patch patches/clock.png"))
def test(
    victim: Annotated[list[str], specs("--victim", "A detector to show the patches to.")],
    patch: Annotated[list[str] | None, specs("--patch", "A patch's PNG, to paste into --data.")] = None,
    data: Annotated[
        str | None, Option(metavar="PATH", help="Images to paste into; without --patch, photographs.")
    ] = None,
    photos: Annotated[str | None, Option(metavar="PATH", help="APRICOT, or your photographs with patch boxes.")] = None,
    target: Annotated[str | None, Option(metavar="CLASS", help="The target of the patch in your photographs.")] = None,
    limit: Annotated[int | None, Option(metavar="N", help="The first N images; by default 15, and all photos.")] = None,
    placements: Annotated[int, Option(metavar="N", help="How often each patch goes into each image.")] = 1,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    out: options.ResultsOut = Path("runs", "patch-test"),
) -> None:
    """Measure fooling rates, or how well a patch hides its class, beside a random patch as a control."""
    from art_od.api.evaluating import as_dataset, first_images
    from art_od.api.patches import measure_fooling
    from art_od.cli.printing import print_findings
    from art_od.report.findings import check_folder

    check_folder(out)
    photos = photos if patch else photos or data
    findings = measure_fooling(
        victim,
        patch or [],
        first_images(as_dataset(data), 15 if limit is None else limit) if patch else None,
        photos=photos and first_images(as_dataset(photos), limit),
        target=target,
        placements=placements,
        seed=seed,
        device=device,
    )
    findings.write(out)
    print_findings(findings, out)
