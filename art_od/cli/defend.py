"""`art-od defend`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from art_od.cli import options
from art_od.core.errors import UsageError

app = Typer(help="Flag patches, fine-tune against attacks, and certify.", rich_markup_mode=None)

Victim = Annotated[str, Option(metavar="SPEC", help="The detector.")]
Clean = Annotated[str, Option(metavar="PATH", help="Images without patches.")]
File = Annotated[Path, Option(metavar="FILE", help="The .safetensors file to write.")]
Batch = Annotated[int, Option(help="Images a step.")]


@app.command()
def flying_patches(
    data: Clean,
    out: Annotated[Path, Option(metavar="DIR", help="An empty folder for the COCO data.")],
    patch: Annotated[list[str] | None, options.specs("--patch", "A patch's PNG.")] = None,
    source: Annotated[str, Option(help="high-confidence, mixed or gaussian.")] = "high-confidence",
    copies: Annotated[int, Option(help="Of each image.")] = 1,
    limit: options.Limit = None,
    seed: int = 0,
) -> None:
    """Write a data set of images with patches pasted at random."""
    from art_od.api.patches import as_patch
    from art_od.patches.flying import write_flying_patches

    patches = [as_patch(each) for each in patch or ()]
    made = write_flying_patches(_data(data, limit), out, patches, source=source, copies=copies, seed=seed)  # type: ignore[arg-type]
    print(f"Wrote {len(made)} images in {out}")


@app.command()
def train_detector(
    victim: Annotated[str, Option(metavar="SPEC", help="The detector to start from.")],
    data: Annotated[str, Option(metavar="PATH", help="Flying patches.")],
    out: File,
    objective: Annotated[str, Option(help="joint keeps the detector's classes; patch-only drops them.")] = "joint",
    replaces: Annotated[str | None, Option(metavar="CLASS", help="The class whose output the patch takes.")] = None,
    steps: int = 2000,
    batch: Batch = 8,
    learning_rate: float = 1e-4,
    seed: int = 0,
    device: options.Device = "auto",
) -> None:
    """Fine-tune a detector to find patches."""
    from art_od.apricot import save_tuned, train_patch_detector
    from art_od.core.classes import is_placeholder

    dataset, detector = _new_file_and_data(out, data), _detector(victim, device)
    schedule: dict[str, Any] = {"steps": steps, "batch": batch, "learning_rate": learning_rate, "seed": seed}
    tuned = train_patch_detector(detector, dataset, objective=objective, replaces=replaces, **schedule)  # type: ignore[arg-type]
    save_tuned(tuned, out, base=victim)
    lost = [name for name in detector.class_names if name not in tuned.class_names and not is_placeholder(name)]
    print(
        f"Wrote {out}; load it as tuned:{out}" + (f". The patch took the place of {lost[0]}" if len(lost) == 1 else "")
    )


@app.command()
def train_flagger(
    victim: Victim,
    data: Clean,
    dev: Annotated[str, Option(metavar="PATH", help="Images with patch boxes, such as APRICOT,split=dev.")],
    out: File,
    limit: options.Limit = None,
    device: options.Device = "auto",
) -> None:
    """Fit the density, uncertainty and combined scores of each detection."""
    from art_od.apricot import DetectionFlagger

    clean, patched = _new_file_and_data(out, data, limit), _data(dev, limit)
    DetectionFlagger(_detector(victim, device)).fit(clean, patched).save(out)
    print(f"Wrote {out}")


@app.command()
def train_autoencoder(
    data: Clean,
    out: File,
    steps: int = 20_000,
    batch: Annotated[int, Option(help="Windows a step.")] = 64,
    learning_rate: float = 1e-4,
    width: Annotated[int, Option(help="Channels of the first layer.")] = 16,
    latent: Annotated[int, Option(help="Channels of the 4x4 code.")] = 16,
    seed: int = 0,
    device: options.Device = "auto",
) -> None:
    """Train the window autoencoder and its mixture."""
    from art_od.apricot import WindowAutoencoder

    model, dataset = WindowAutoencoder(width=width, latent=latent, device=device), _new_file_and_data(out, data)
    model.fit(dataset, steps=steps, batch=batch, learning_rate=learning_rate, seed=seed).save(out)
    print(f"Wrote {out}")


@app.command()
def test(
    file: Annotated[Path, Argument(help="What one of the three train commands wrote.")],
    data: Annotated[str, Option(metavar="PATH", help="Images with patch boxes: flying patches, APRICOT or yours.")],
    victim: Annotated[str | None, Option(metavar="SPEC", help="A flagger's detector, or a moved base.")] = None,
    limit: options.Limit = None,
    device: options.Device = "auto",
    out: options.ResultsOut = Path("runs", "flagging"),
) -> None:
    """Measure a flagging method: AP and AR or ROC curves, and heat maps."""
    from art_od.apricot import DetectionFlagger, WindowAutoencoder, measure_flagging
    from art_od.cli.printing import print_findings
    from art_od.core.artefacts import Artefact
    from art_od.core.devices import pick_device
    from art_od.registry.trained import TUNED, load_tuned
    from art_od.report.findings import check_folder

    check_folder(out)
    kind, dataset = Artefact.load(file, TUNED, DetectionFlagger.kind, WindowAutoencoder.kind).name, _data(data, limit)
    flagger: Any
    if kind == TUNED:
        flagger = load_tuned(str(file), base=victim).to(pick_device(device))
    elif kind == WindowAutoencoder.kind:
        flagger = WindowAutoencoder(device=device).load(file)
    elif victim is None:
        raise UsageError(f"{file}: name the detector that this was fitted on with --victim")
    else:
        flagger = DetectionFlagger(_detector(victim, device)).load(file)
    findings = measure_flagging(flagger, dataset)
    findings.write(out)
    print_findings(findings, out)


@app.command()
def harden(
    victim: Victim,
    data: Annotated[str, Option(metavar="PATH", help="Annotated training images.")],
    out: File,
    method: Annotated[str, Option(help="components (Zhang and Wang), class-wise (Chen et al.) or both.")] = "both",
    epsilon: Annotated[str, Option(metavar="LEVELS", help="The L-inf bound in 8-bit levels.")] = "10",
    attack_steps: int = 1,
    steps: int = 2000,
    batch: Batch = 8,
    learning_rate: float = 1e-4,
    seed: int = 0,
    device: options.Device = "auto",
) -> None:
    """Fine-tune a detector on attacked images."""
    from art_od.defences import adversarial_fine_tuning
    from art_od.evaluation.protocol import Protocol
    from art_od.registry.trained import save_tuned

    levels, *others = options.numbers("--epsilon", epsilon)
    if others:
        raise UsageError("--epsilon takes one number here")
    bound, dataset = Protocol(epsilon=levels).epsilon / 255, _new_file_and_data(out, data)
    detector = _detector(victim, device)
    schedule: dict[str, Any] = {"steps": steps, "batch": batch, "learning_rate": learning_rate, "seed": seed}
    attack: dict[str, Any] = {"method": method, "eps": bound * detector.convention.span, "attack_steps": attack_steps}
    save_tuned(adversarial_fine_tuning(detector, dataset, **attack, **schedule), out, base=victim)
    print(f"Wrote {out}; load it as tuned:{out}")


@app.command()
def certify(
    victim: Victim,
    data: Annotated[str, Option(metavar="PATH", help="Annotated images.")],
    radius: Annotated[float, Option(help="The L2 length of the change, with pixels from 0 to 1.")] = 0.36,
    sigma: float = 0.25,
    samples: int = 2000,
    limit: options.Limit = None,
    seed: int = 0,
    device: options.Device = "auto",
    out: options.ResultsOut = Path("runs", "certified"),
) -> None:
    """Measure the share of objects that median smoothing is certain to find."""
    from art_od.api.certifying import certified_recall
    from art_od.cli.printing import print_findings
    from art_od.defences import MedianSmoothing
    from art_od.report.findings import check_folder

    check_folder(out)
    smoothing, dataset = MedianSmoothing(sigma=sigma, samples=samples), _data(data, limit)
    findings = certified_recall(_detector(victim, device), dataset, smoothing, radius, seed)
    findings.write(out)
    print_findings(findings, out)


def _data(path: str, limit: int | None = None) -> Any:
    from art_od.api.evaluating import as_dataset, first_images

    return first_images(as_dataset(path), limit)


def _new_file_and_data(out: Path, path: str, limit: int | None = None) -> Any:
    """The data, once it is sure that hours of training will neither replace a file nor have nowhere to go."""
    if out.exists():
        raise UsageError(f"{out}: this exists already; delete it, or choose another --out")
    dataset = _data(path, limit)
    out.parent.mkdir(parents=True, exist_ok=True)
    return dataset


def _detector(spec: str, device: str) -> Any:
    from art_od.registry.loading import load_detector

    return load_detector(spec, device=device)
