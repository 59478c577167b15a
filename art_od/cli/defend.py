"""`art-od defend`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from art_od.cli import harden, options
from art_od.core.errors import UsageError
from art_od.core.options import number

if TYPE_CHECKING:
    from art_od.analyses.flagging.measure import Flagger
    from art_od.datasets.base import Dataset
    from art_od.estimators.detector import Detector

app = Typer(help="Flag and remove patches, fine-tune against attacks, and certify.", rich_markup_mode="markdown")

Victim = Annotated[str, Option(metavar="SPEC", help="The detector.")]
Clean = Annotated[str, Option(metavar="PATH", help="Images without patches.")]
File = Annotated[Path, Option(metavar="FILE", help="The .safetensors file to write.")]


@app.command(epilog=options.examples("defend flying-patches --data mine/ --patch patches/clock.png --out flying/"))
@options.taking("limit", "seed")
def flying_patches(
    data: Clean,
    out: Annotated[Path, Option(metavar="DIR", help="An empty folder for the COCO data.")],
    patch: Annotated[list[str] | None, options.specs("--patch", "A patch's PNG.")] = None,
    source: Annotated[str, Option(help="high-confidence, mixed or gaussian.")] = "high-confidence",
    copies: Annotated[int, Option(help="Of each image.")] = 1,
    *,
    limit: int | None,
    seed: int,
) -> None:
    """Write a data set of images with patches pasted at random."""
    from art_od.analyses.patch_test.call import as_patch
    from art_od.patches.flying import write_flying_patches

    patches = [as_patch(each) for each in patch or ()]
    clean = _data(data, limit)
    made = write_flying_patches(clean, out, patches, source=source, copies=copies, seed=seed)  # type: ignore[arg-type]
    print(f"Wrote {len(made)} images in {out}")


@app.command(
    epilog=options.examples("defend train-detector --victim darknet:yolo.cfg --data flying/ --out finder.safetensors")
)
@options.taking("seed", "device")
def train_detector(
    victim: Annotated[str, Option(metavar="SPEC", help="The detector to start from.")],
    data: Annotated[str, Option(metavar="PATH", help="Flying patches.")],
    out: File,
    objective: Annotated[str, Option(help="joint keeps the detector's classes; patch-only drops them.")] = "joint",
    replaces: Annotated[str | None, Option(metavar="CLASS", help="The class whose output the patch takes.")] = None,
    steps: int = 2000,
    batch: Annotated[int, Option(help="Images a step.")] = 8,
    learning_rate: float = 1e-4,
    *,
    device: str,
    **keywords: Any,
) -> None:
    """Fine-tune a detector to find patches."""
    from art_od.core.classes import is_placeholder
    from art_od.defences.flagging.patch_detector import train_patch_detector
    from art_od.registry.trained import save_tuned

    dataset = _new_file_and_data(out, data)
    detector = _detector(victim, device)
    keywords.update(objective=objective, replaces=replaces, steps=steps, batch=batch, learning_rate=learning_rate)
    tuned = train_patch_detector(detector, dataset, **keywords)
    save_tuned(tuned, out, base=victim)
    message = f"Wrote {out}; load it as tuned:{out}"
    lost = [name for name in detector.class_names if name not in tuned.class_names and not is_placeholder(name)]
    if len(lost) == 1:
        message += f". The patch took the place of {lost[0]}"
    print(message)


@app.command(
    epilog=options.examples(
        "defend train-flagger --victim hf:MODEL --data mine/ --dev flying/ --out flagger.safetensors"
    )
)
@options.taking("limit", "device")
def train_flagger(
    victim: Victim,
    data: Clean,
    dev: Annotated[str, Option(metavar="PATH", help="Images with patch boxes, such as APRICOT,split=dev.")],
    out: File,
    *,
    limit: int | None,
    device: str,
) -> None:
    """Fit the density, uncertainty and combined scores of each detection."""
    from art_od.defences.flagging.detections import DetectionFlagger

    clean = _new_file_and_data(out, data, limit)
    patched = _data(dev, limit)
    DetectionFlagger(_detector(victim, device)).fit(clean, patched).save(out)
    print(f"Wrote {out}")


@app.command(epilog=options.examples("defend train-autoencoder --data mine/ --out windows.safetensors"))
@options.taking("seed", "device")
def train_autoencoder(
    data: Clean,
    out: File,
    steps: int = 20_000,
    batch: Annotated[int, Option(help="Windows a step.")] = 64,
    learning_rate: float = 1e-4,
    width: Annotated[int, Option(help="Channels of the first layer.")] = 16,
    latent: Annotated[int, Option(help="Channels of the 4x4 code.")] = 16,
    *,
    seed: int,
    device: str,
) -> None:
    """Train the window autoencoder and its mixture."""
    from art_od.defences.flagging.windows import WindowAutoencoder

    model = WindowAutoencoder(width=width, latent=latent, device=device)
    dataset = _new_file_and_data(out, data)
    model.fit(dataset, steps=steps, batch=batch, learning_rate=learning_rate, seed=seed).save(out)
    print(f"Wrote {out}")


@app.command(epilog=options.examples("defend test finder.safetensors --data APRICOT/"))
@options.taking("limit", *options.WORK)
def test(
    file: Annotated[Path, Argument(help="What one of the three train commands wrote, or the name colour-residual.")],
    data: Annotated[str, Option(metavar="PATH", help="Images with patch boxes: flying patches, APRICOT or yours.")],
    victim: Annotated[str | None, Option(metavar="SPEC", help="A flagger's detector, or a moved base.")] = None,
    *,
    limit: int | None,
    out: Path | None,
    **keywords: Any,
) -> None:
    """Measure a flagging method: AP and AR or ROC curves, and heat maps.

    The results go to runs/flagging, unless --out names another folder. The same command resumes.
    """
    from art_od.analyses.flagging.call import measure_flagging
    from art_od.cli.findings import print_findings

    folder = out or Path("runs", "flagging")
    dataset = _data(data, limit)
    print_findings(measure_flagging(_flagger(file, victim), dataset, out=folder, progress=True, **keywords), folder)


@app.command(
    epilog=options.examples("defend fit sac --victim darknet:yolo.cfg --data photographs/ --out sac.safetensors")
)
@options.taking("limit", "device")
def fit(
    defence: Annotated[str, Argument(metavar="SPEC", help="A defence against patches, such as sac.")],
    victim: Victim,
    data: Clean,
    out: File,
    *,
    limit: int | None,
    device: str,
) -> None:
    """Fit a defence against patches once, so that evaluations need no training data."""
    from art_od.defences.patches.base import PatchDefence
    from art_od.registry.loading import load_defence

    built = load_defence(defence)
    if not isinstance(built, PatchDefence):
        raise UsageError(f"{defence} has nothing to fit into a file; jedi, sac and their like have")
    dataset = _new_file_and_data(out, data, limit)
    built.arm(_detector(victim, device), dataset).save(out)
    print(f"Wrote {out}; use it as --defence {defence},file={out}")


app.command(
    "harden",
    epilog=options.examples(
        "defend harden --victim onnx:best.onnx --data photographs/ --out hard.onnx",
        "defend harden --victim onnx:best.onnx --data photographs/ --out hard.onnx --against corruptions",
    ),
)(harden.command)


@app.command(epilog=options.examples("defend certify --victim onnx:best.onnx --data mine/ --sigma 0.05 --radius 0.1"))
@options.taking("limit", "seed", *options.WORK)
def certify(
    victim: Victim,
    data: Annotated[str, Option(metavar="PATH", help="Annotated images.")],
    radius: Annotated[float, Option(help="The L2 length of the change, with pixels from 0 to 1.")] = 0.36,
    sigma: float = 0.25,
    samples: int = 2000,
    *,
    limit: int | None,
    out: Path | None,
    **keywords: Any,
) -> None:
    """Measure the share of objects that median smoothing is certain to find.

    The results go to runs/certified, unless --out names another folder. The same command resumes.
    """
    from art_od.analyses.certificate.call import certified_recall
    from art_od.cli.findings import print_findings
    from art_od.defences.median_smoothing import MedianSmoothing

    folder = out or Path("runs", "certified")
    smoothing = MedianSmoothing(sigma=sigma, samples=samples)
    findings = certified_recall(victim, _data(data, limit), smoothing, radius, out=folder, progress=True, **keywords)
    print_findings(findings, folder)


def _levels(epsilon: str) -> int | None:
    from art_od.results.protocol import Protocol

    if "," in epsilon:
        raise UsageError("--epsilon takes one number here")
    levels: Any = number("--epsilon", epsilon, unit=255)
    return Protocol(epsilon=levels).epsilon


def _flagger(file: Path, victim: str | None) -> "Flagger":
    """On the CPU, from where the run moves it to its device."""
    from art_od.core.artefacts import Artefact
    from art_od.defences.flagging.detections import DetectionFlagger
    from art_od.defences.flagging.windows import WindowAutoencoder
    from art_od.defences.patches.residual import ColourResidual
    from art_od.registry.trained import TUNED, load_tuned

    kind = str(file)
    if kind != ColourResidual.kind:
        kind = Artefact.load(file, TUNED, DetectionFlagger.kind, WindowAutoencoder.kind).name
    if victim is not None and kind in (ColourResidual.kind, WindowAutoencoder.kind):
        raise UsageError(f"{file} looks at the images alone, so it takes no --victim")
    if kind == ColourResidual.kind:
        return ColourResidual()
    if kind == TUNED:
        return load_tuned(str(file), base=victim)
    if kind == WindowAutoencoder.kind:
        return WindowAutoencoder(device="cpu").load(file)
    if victim is None:
        raise UsageError(f"{file}: name the detector that this was fitted on with --victim")
    return DetectionFlagger(_detector(victim, "cpu")).load(file)


def _data(path: str, limit: int | None = None) -> "Dataset":
    from art_od.run.inputs import as_dataset

    return as_dataset(path, limit)


def _new_file_and_data(out: Path, path: str, limit: int | None = None) -> "Dataset":
    """The data, once it is sure that hours of training will neither replace a file nor have nowhere to go."""
    if out.exists():
        raise UsageError(f"{out}: this exists already; delete it, or choose another --out")
    dataset = _data(path, limit)
    out.parent.mkdir(parents=True, exist_ok=True)
    return dataset


def _detector(spec: str, device: str) -> "Detector":
    from art_od.registry.loading import load_detector

    return load_detector(spec, device=device)
