"""`art-od defend`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option, Typer

from art_od.cli import options
from art_od.core.errors import UsageError

app = Typer(help="Flag and remove patches, fine-tune against attacks, and certify.", rich_markup_mode="markdown")

Victim = Annotated[str, Option(metavar="SPEC", help="The detector.")]
Clean = Annotated[str, Option(metavar="PATH", help="Images without patches.")]
File = Annotated[Path, Option(metavar="FILE", help="The .safetensors file to write.")]
Batch = Annotated[int, Option(help="Images a step.")]


@app.command(epilog=options.examples("defend flying-patches --data mine/ --patch patches/clock.png --out flying/"))
def flying_patches(
    data: Clean,
    out: Annotated[Path, Option(metavar="DIR", help="An empty folder for the COCO data.")],
    patch: Annotated[list[str] | None, options.specs("--patch", "A patch's PNG.")] = None,
    source: Annotated[str, Option(help="high-confidence, mixed or gaussian.")] = "high-confidence",
    copies: Annotated[int, Option(help="Of each image.")] = 1,
    limit: options.Limit = None,
    seed: options.Seed = 0,
) -> None:
    """Write a data set of images with patches pasted at random."""
    from art_od.api.patches import as_patch
    from art_od.patches.flying import write_flying_patches

    patches = [as_patch(each) for each in patch or ()]
    made = write_flying_patches(_data(data, limit), out, patches, source=source, copies=copies, seed=seed)  # type: ignore[arg-type]
    print(f"Wrote {len(made)} images in {out}")


@app.command(
    epilog=options.examples("defend train-detector --victim darknet:yolo.cfg --data flying/ --out finder.safetensors")
)
def train_detector(
    victim: Annotated[str, Option(metavar="SPEC", help="The detector to start from.")],
    data: Annotated[str, Option(metavar="PATH", help="Flying patches.")],
    out: File,
    objective: Annotated[str, Option(help="joint keeps the detector's classes; patch-only drops them.")] = "joint",
    replaces: Annotated[str | None, Option(metavar="CLASS", help="The class whose output the patch takes.")] = None,
    steps: int = 2000,
    batch: Batch = 8,
    learning_rate: float = 1e-4,
    seed: options.Seed = 0,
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


@app.command(
    epilog=options.examples(
        "defend train-flagger --victim hf:MODEL --data mine/ --dev flying/ --out flagger.safetensors"
    )
)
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


@app.command(epilog=options.examples("defend train-autoencoder --data mine/ --out windows.safetensors"))
def train_autoencoder(
    data: Clean,
    out: File,
    steps: int = 20_000,
    batch: Annotated[int, Option(help="Windows a step.")] = 64,
    learning_rate: float = 1e-4,
    width: Annotated[int, Option(help="Channels of the first layer.")] = 16,
    latent: Annotated[int, Option(help="Channels of the 4x4 code.")] = 16,
    seed: options.Seed = 0,
    device: options.Device = "auto",
) -> None:
    """Train the window autoencoder and its mixture."""
    from art_od.apricot import WindowAutoencoder

    model, dataset = WindowAutoencoder(width=width, latent=latent, device=device), _new_file_and_data(out, data)
    model.fit(dataset, steps=steps, batch=batch, learning_rate=learning_rate, seed=seed).save(out)
    print(f"Wrote {out}")


@app.command(epilog=options.examples("defend test finder.safetensors --data APRICOT/"))
def test(
    file: Annotated[Path, Argument(help="What one of the three train commands wrote, or the name colour-residual.")],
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
    from art_od.defences import ColourResidual
    from art_od.registry.trained import TUNED, load_tuned
    from art_od.report.findings import check_folder

    check_folder(out)
    kinds, dataset = (TUNED, DetectionFlagger.kind, WindowAutoencoder.kind), _data(data, limit)
    kind = ColourResidual.kind if str(file) == ColourResidual.kind else Artefact.load(file, *kinds).name
    flagger: Any
    if kind == ColourResidual.kind:
        flagger = ColourResidual()
    elif kind == TUNED:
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


@app.command(
    epilog=options.examples("defend fit sac --victim darknet:yolo.cfg --data photographs/ --out sac.safetensors")
)
def fit(
    defence: Annotated[str, Argument(metavar="SPEC", help="A defence against patches, such as sac.")],
    victim: Victim,
    data: Clean,
    out: File,
    limit: options.Limit = None,
    device: options.Device = "auto",
) -> None:
    """Fit a defence against patches once, so that evaluations need no training data."""
    from art_od.defences.patches.base import PatchDefence
    from art_od.registry.loading import load_defence

    if not isinstance(built := load_defence(defence), PatchDefence):
        raise UsageError(f"{defence} has nothing to fit into a file; jedi, sac and their like have")
    dataset = _new_file_and_data(out, data, limit)
    built.arm(_detector(victim, device), dataset).save(out)
    print(f"Wrote {out}; use it as --defence {defence},file={out}")


@app.command(
    epilog=options.examples(
        "defend harden --victim darknet:yolo.cfg --method free --data photographs/ --out hard.safetensors"
    )
)
def harden(
    context: Context,
    victim: Victim,
    data: Annotated[str, Option(metavar="PATH", help="Training images, with or without annotations.")],
    out: File,
    method: Annotated[
        str,
        options.of_training(
            help="free is the one to try first. Others: components, class-wise, both, robustdet, context."
        ),
    ] = "both",
    epsilon: Annotated[
        str, options.of_training(metavar="LEVELS", help="The attacks' L-inf bound in 8-bit levels.")
    ] = "10",
    rms: Annotated[
        float | None, options.of_training(metavar="LEVELS", help="An RMS bound in its place; 1 for free.")
    ] = None,
    distil: Annotated[
        bool | None,
        options.of_training(help="Learn from the original detector; the default for free, and without annotations."),
    ] = None,
    attack_steps: Annotated[int, options.of_training(help="Of each attack in training.")] = 1,
    steps: Annotated[int, options.of_training(help="300 for context and robustdet.")] = 2000,
    batch: Annotated[int, options.of_training(help="Images a step; 2 for free, context and robustdet.")] = 8,
    learning_rate: Annotated[
        float, options.of_training(help="0.001 for free, 0.0005 for robustdet, 0.0002 for context.")
    ] = 1e-4,
    test_data: Annotated[
        str | None, Option(metavar="PATH", help="Images for the test at the end; by default the last fifth of --data.")
    ] = None,
    test_images: Annotated[
        int | None, Option(metavar="N", min=0, help="How many to test on; by default up to 50. 0 skips the test.")
    ] = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
) -> None:
    """Fine-tune a detector against attacks, and compare it with the original. If it is stopped, it resumes."""
    from art_od.api.hardening import before_and_after, harden_into, held_out
    from art_od.cli.printing import print_result
    from art_od.defences.hardening.recipe import Recipe
    from art_od.evaluation.protocol import Protocol
    from art_od.report.breaking import breaking_table

    levels, *others = options.numbers("--epsilon", epsilon)
    if others:
        raise UsageError("--epsilon takes one number here")
    values = {
        "epsilon": Protocol(epsilon=levels).epsilon,
        "steps": steps,
        "batch": batch,
        "learning_rate": learning_rate,
    }
    # Each method has defaults of its own.
    given = {name: each for name, each in values.items() if context.get_parameter_source(name).name != "DEFAULT"}  # type: ignore[union-attr]
    recipe = Recipe.of(method=method, rms=rms, distil=distil, attack_steps=attack_steps, seed=seed, **given)
    training, test = held_out(_new_file_and_data(out, data), _data(test_data) if test_data else None, test_images)
    harden_into(out, victim, training, recipe, device)
    print(f"Wrote {out}, trained on {len(training)} images; load it as tuned:{out}")
    if test is None:
        print("It was not tested; `art-od breaking-point` does that, on images that it was not trained on.")
        return
    folder = out.with_name(f"{out.stem}-test")
    result = before_and_after(out, victim, test, seed=seed, device=device, out=folder, progress=True)
    print_result(result, list(filter(None, [breaking_table(result.breaking_points)])))
    raise Exit(1 if result.failed else 0)


@app.command(epilog=options.examples("defend certify --victim onnx:best.onnx --data mine/ --sigma 0.05 --radius 0.1"))
def certify(
    victim: Victim,
    data: Annotated[str, Option(metavar="PATH", help="Annotated images.")],
    radius: Annotated[float, Option(help="The L2 length of the change, with pixels from 0 to 1.")] = 0.36,
    sigma: float = 0.25,
    samples: int = 2000,
    limit: options.Limit = None,
    seed: options.Seed = 0,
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
