"""`art-od patch`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from art_od.cli import options
from art_od.cli.options import specs
from art_od.core.errors import UsageError
from art_od.core.files import slug
from art_od.patches.settings import PatchSettings

app = Typer(help="Train, print and test physical patches.", rich_markup_mode="markdown")

_BACKGROUNDS = 15


@app.command(epilog=options.examples("patch train --victim onnx:best.onnx --data mine/ --hide person"))
@options.taking("seed", "device", "precision", "acceleration")
@options.taking(of=PatchSettings)
def train(
    victim: Annotated[list[str], specs("--victim", "A detector to train against.")],
    data: Annotated[str, Option(metavar="PATH", help="Background images; they need no annotations.")],
    target: Annotated[str | None, Option(metavar="CLASS", help="The class that the patch should be taken for.")] = None,
    hide: Annotated[str | None, Option(metavar="CLASS", help="In its place: the class that it should hide.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="The PNG; by default patches/CLASS.png.")] = None,
    **keywords: Any,
) -> None:
    """Train a patch that makes a detector report a class, or miss one. The same command resumes."""
    name = target or hide
    if not name or (target and hide):
        raise UsageError("name one class: with --target it appears, and with --hide it vanishes")
    if out is None:
        out = Path("patches", f"hide-{slug(name)}.png" if hide else f"{slug(name)}.png")

    from art_od.analyses.patch_test.call import train_patch

    train_patch(victim, data, name, out=out, hides=bool(hide), **keywords)
    print(f"Wrote {out}")


@app.command("print", epilog=options.examples("patch print patches/clock.png --inches 6"))
def print_(
    patch: Annotated[str, Argument(help="The patch's PNG.")],
    inches: Annotated[float, Option(help="The patch's width on paper.")] = 10,
    margin: Annotated[float, Option(help="The white border, in inches.")] = 1,
    out: Annotated[Path | None, Option(metavar="FILE", help="The PDF; by default beside the PNG.")] = None,
) -> None:
    """Write a PDF with the patch at its true size."""
    from art_od.analyses.patch_test.call import as_patch
    from art_od.patches.printing import write_pdf
    from art_od.registry.specs import Spec

    loaded = as_patch(patch)
    out = out or Path(patch if Path(patch).exists() else Spec.parse(patch).target).expanduser().with_suffix(".pdf")
    if out.suffix.lower() != ".pdf":
        raise UsageError(f"{out}: --out must be a .pdf file")
    write_pdf(loaded, out, inches=inches, margin=margin)
    print(f"Wrote {out}; print it at 100 %, without fitting it to the page")


@app.command(epilog=options.examples("patch test --victim onnx:best.onnx --data other/ --patch patches/clock.png"))
@options.taking("seed", *options.WORK)
def test(
    victim: Annotated[list[str], specs("--victim", "A detector to show the patches to.")],
    patch: Annotated[list[str] | None, specs("--patch", "A patch's PNG, to paste into --data.")] = None,
    data: Annotated[
        str | None, Option(metavar="PATH", help="Images to paste into; without --patch, photographs.")
    ] = None,
    photos: Annotated[str | None, Option(metavar="PATH", help="APRICOT, or your photographs with patch boxes.")] = None,
    target: Annotated[str | None, Option(metavar="CLASS", help="The target of the patch in your photographs.")] = None,
    limit: Annotated[
        int | None, Option(metavar="N", help=f"The first N images; by default {_BACKGROUNDS}, and all photos.")
    ] = None,
    placements: Annotated[int, Option(metavar="N", help="How often each patch goes into each image.")] = 1,
    *,
    out: Path | None,
    **keywords: Any,
) -> None:
    """Measure fooling rates, or how well a patch hides its class, beside a random patch as a control.

    The results go to runs/patch-test, unless --out names another folder. The same command resumes.
    """
    from art_od.analyses.patch_test.call import measure_fooling
    from art_od.cli.findings import print_findings
    from art_od.run.inputs import as_dataset

    if not patch and placements != 1:
        raise UsageError("--placements goes with --patch")
    if not patch and photos and data:
        raise UsageError("--data has the images to paste into, so beside --photos it needs --patch")
    backgrounds = None
    if patch:
        backgrounds = as_dataset(data, _BACKGROUNDS if limit is None else limit)
    elif not photos:
        photos = data
    photographs = as_dataset(photos, limit) if photos else None
    folder = out or Path("runs", "patch-test")
    findings = measure_fooling(
        victim,
        patch or [],
        backgrounds,
        photos=photographs,
        target=target,
        placements=placements,
        out=folder,
        progress=True,
        **keywords,
    )
    print_findings(findings, folder)
