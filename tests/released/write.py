"""Writes what users store. The folders here come from it, each with the art-od of the commit that it is named after.

With that art-od importable, in a new folder: `python -m tests.released.write COMMIT`. Their content never changes.
The files of the later run folders are compressed, and `unpack` restores them.
"""

import contextlib
import json
import lzma
import shutil
import sqlite3
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import torch
from art.defences.preprocessor.preprocessor import PreprocessorPyTorch
from PIL import ImageChops

import art_od
from art_od import apricot, attacks, defences
from art_od.cli import main
from art_od.testing.toy import ToyDetector
from tests import shapes

SHAPES = "python:tests.shapes:trained"
TOY = "python:art_od.testing.toy:ToyDetector"
STUDY = f"""format: 1
title: Stored
detectors: {{shapes: "{SHAPES}"}}
victims: shapes
attacks: {{chance: noise, tog: tog-untargeted, patch: "dpatch,size=200"}}
queries: 1
data: images
images: 1
"""
PATCH = {"size": 8, "batch": 1}
HIDING = {**PATCH, "hides": True, "shape": "square", "angle": 20}

SHAKEN = "python:tests.released.write:shaken"
STUDIES = {
    "study.yaml": f"""format: 1
title: Stored transfer
design: transferability
detectors: {{shapes: "{SHAPES}", shaken: "{SHAKEN}"}}
victims: shapes
transfer: {{models: shaken}}
attacks: {{chance: noise, tog: tog-untargeted}}
data: small
images: 2
published: [{{victim: shaken, attack: tog, drop: 12.5}}]
""",
    "remedies.yaml": f"""format: 1
title: Stored remedies
design: remedies
detectors: {{shapes: "{SHAPES}"}}
victims: shapes
data: small
train_data: training
remedies:
  blind: {{defence: blind}}
  residual: {{defence: colour-residual, patches: auto-patch}}
  hardened: {{harden: {{method: free, steps: 4}}, patches: auto-patch}}
  absent: {{defence: jpeg, patches: "transpatch,source=unicorn"}}
""",
}
_SMALL = f"--victim {SHAPES} --data small"
ON_ANY_PROCESSOR = ("--device", "cpu", "--precision", "float32")
ORDINARY = f"evaluate {_SMALL} --attack auto --attack noise --attack auto-targeted --out rows"
COMMANDS = [
    ORDINARY,
    f"evaluate {_SMALL} --attack auto,version=1 --attack rendering --attack daedalus --limit 2 --out rows",
    f"evaluate {_SMALL} --attack auto-transfer,version=2 --surrogate {TOY} --limit 2 --out rows",
    f"evaluate {_SMALL} --attack tog-fabrication --defence context-alarm --train-data training --out rows",
    f"evaluate {_SMALL} --attack tog-vanishing --classes disc,wedge --confidence 0.6 --epsilon 4 --out rows",
    f"breaking-point {_SMALL} --victim {SHAKEN} --out breaking",
    f"audit {_SMALL} --limit 2 --out audit",
    "study study.yaml --out study",
    "study remedies.yaml --out remedies",
    f"evaluate --victim {SHAPES} --data walk --class-map disc=person --attack auto --out video",
]
FORMAT_2_COMMANDS = [
    f"breaking-point {_SMALL} --limit 2 --confidence 0.6 --out rows",
    f"evaluate {_SMALL} --corruption fog --severity 2 --limit 2 --confidence 0.6 --out rows",
]
STOPPED = f"evaluate {_SMALL} --attack noise --attack tog-untargeted --out stopped"
PATCH_TEST = f"patch test {_SMALL} --patch patch.png --patch hiding.png --placements 2 --device cpu --out patch-test"


class Dimmer(attacks.Attack):
    """Somebody's own attack."""

    def perturb(self, batch):
        return (batch.images - self.bound).clamp(0, 1)


class Blind(PreprocessorPyTorch):
    """A defence that changes no image and gives a useless gradient, so that it seems to help."""

    def __init__(self):
        super().__init__(device_type="cpu", apply_fit=False)

    def forward(self, x, y=None):
        return x.detach() + (x.flip(3) - x.flip(3).detach()), y


@art_od.hookimpl
def art_od_defences():
    return {"blind": Blind}


def service(x):
    return shapes.trained().predict(x)


def shaken():
    """The detector of shapes, with noise in its weights."""
    detector = shapes.trained()
    generator = torch.Generator().manual_seed(0)
    for weights in detector.model.parameters():
        weights += 0.01 * torch.randn(weights.shape, generator=generator)
    return detector


def begun_runs():
    """By folder, the arguments of runs that are stopped at their third image."""
    own = art_od.as_detector(service, class_names=shapes.NAMES)
    return {
        "stopped": {"victim": SHAPES, "attacks": "auto", "protocol": art_od.Protocol(queries=2)},
        "stopped-own": {"victim": own, "attacks": Dimmer, "defences": "feature-squeezing,bit_depth=7"},
    }


def gives_nan_when_attacked():
    factors = iter([1, torch.nan])

    class Faulty(ToyDetector.pass_type):
        def predictions(self):
            return [replace(found, boxes=found.boxes * next(factors)) for found in super().predictions()]

    detector = ToyDetector(1)
    detector.pass_type = Faulty
    return detector


@contextlib.contextmanager
def stopping_after(count):
    generate, calls = attacks.Attack.generate, []

    def counted(*arguments, **keywords):
        if len(calls) == count:
            raise KeyboardInterrupt
        calls.append(1)
        return generate(*arguments, **keywords)

    attacks.Attack.generate = counted
    try:
        with contextlib.suppress(KeyboardInterrupt):
            yield
    finally:
        attacks.Attack.generate = generate


def write_d9bd792():
    Path("images").mkdir()
    annotated = shapes.dataset(Path("images"), range(4))
    Path("study.yaml").write_text(STUDY)
    sys.argv = ["art-od", "study", "study.yaml", "--out", "study", "--precision", "float32"]
    with contextlib.suppress(SystemExit):
        main()
    for out, arguments in begun_runs().items():
        with stopping_after(3):
            art_od.evaluate(**arguments, data="images", device="cpu", precision="float32", out=out)
    with contextlib.suppress(ValueError):
        art_od.evaluate([SHAPES, gives_nan_when_attacked()], "noise", "images", limit=1, out="spoilt")

    apricot.train_patch(SHAPES, "images", "disc", steps=2, out="patch.png", **PATCH)
    universal = attacks.UniversalTOG(shapes.trained(), size=8, epochs=1, seed=0).fit(annotated)
    universal.save("tog-universal.safetensors")
    hardened = defences.adversarial_fine_tuning(ToyDetector(), annotated, steps=2, batch=1, learning_rate=0.01)
    apricot.save_tuned(hardened, "tuned.safetensors", base=TOY)
    windows = apricot.WindowAutoencoder(width=1, latent=2).fit(annotated.select([0]), steps=1)
    windows.save("windows.safetensors")
    x = (annotated[0].image[None] / 255).numpy()
    expected = {
        "patch after 4 steps": apricot.train_patch(SHAPES, "images", "disc", steps=4, **PATCH)
        .pixels.flatten()
        .tolist(),
        "universal": float(abs(universal.generate(x) - x).sum()),
        "tuned": hardened.predict(x)[0]["scores"][:5].tolist(),
        "windows": float(windows.score(annotated[0].image)["reconstruction"].mean()),
    }
    Path("expected.json").write_text(json.dumps(expected))
    for derived in (*Path().glob("*/report.html"), *Path().glob("*/run.lock")):
        derived.unlink()


@contextlib.contextmanager
def data_named_relatively():
    """Rows name their data by its absolute path. Without that, the same command makes the same row in any folder."""
    construct = art_od.Dataset.__init__

    def renamed(self, records, *, name, **keywords):
        construct(self, records, name=name.removeprefix(f"{Path.cwd()}/"), **keywords)

    with mock.patch.object(art_od.Dataset, "__init__", renamed):
        yield


@contextlib.contextmanager
def installed_as_plugin():
    with tempfile.TemporaryDirectory() as site, mock.patch.object(sys, "path", [*sys.path, site]):
        metadata = Path(site, "released-1.0.dist-info")
        metadata.mkdir()
        (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: released\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text("[art_od]\nplugin = tests.released.write\n")
        yield


def run(command, *options):
    sys.argv = ["art-od", *command.split(), *options]
    try:
        main()
    except SystemExit as stop:
        return stop.code or 0


def small_scene(seed):
    picture, truth = shapes.scene(seed)
    return picture.reduce(2), (truth["boxes"] / 2).tolist(), truth["labels"].tolist()


def write_small_scenes(folder, seeds):
    """At half their size, in COCO's layout."""
    (folder / "annotations").mkdir(parents=True)
    (folder / "val").mkdir()
    images = []
    annotations = []
    for seed in seeds:
        picture, boxes, labels = small_scene(seed)
        picture.save(folder / "val" / f"{seed}.png")
        images.append({"id": seed, "file_name": f"{seed}.png"})
        for (x1, y1, x2, y2), label in zip(boxes, labels, strict=True):
            box = [x1, y1, x2 - x1, y2 - y1]
            annotations.append({"id": len(annotations) + 1, "image_id": seed, "category_id": label, "bbox": box})
    categories = [{"id": label, "name": name} for label, name in enumerate(shapes.NAMES) if label]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "annotations" / "instances_val.json").write_text(json.dumps(content))


def write_walk(folder):
    """Four frames in MOTChallenge's layout, in which a disc moves to the right."""
    picture, boxes, _ = next(each for each in map(small_scene, range(99)) if each[2] == [1])
    x1, y1, x2, y2 = boxes[0]
    (folder / "img1").mkdir(parents=True)
    (folder / "gt").mkdir()
    (folder / "seqinfo.ini").write_text("[Sequence]\nname=walk\nframeRate=5\nseqLength=4\n")
    lines = []
    for shift in range(4):
        ImageChops.offset(picture, shift, 0).save(folder / "img1" / f"{shift + 1:06}.jpg", quality=95)
        lines.append(f"{shift + 1},1,{x1 + shift},{y1},{x2 - x1},{y2 - y1},1,1,1\n")
    (folder / "gt" / "gt.txt").write_text("".join(lines))


def speckled(data):
    """The first image, with colourful noise in a corner."""
    x = art_od.load_dataset(data)[0].image[None] / 255
    x[..., :16, :16] = torch.rand(3, 16, 16, generator=torch.Generator().manual_seed(0))
    return x.numpy()


def write_fitted_things():
    """Returns what each does."""
    data = art_od.load_dataset("small")
    training = art_od.load_dataset("training")
    x = (data[0].image[None] / 255).numpy()
    expected = {}
    for name, settings in {"patch": PATCH, "hiding": HIDING}.items():
        apricot.train_patch(SHAPES, "training", "disc", steps=2, out=f"{name}.png", **settings)
        longer = apricot.train_patch(SHAPES, "training", "disc", steps=4, **settings)
        expected[f"{name} after 4 steps"] = longer.pixels.flatten().tolist()

    universal = attacks.UniversalTOG(shapes.trained(), size=16, tile=8, epochs=1, seed=0).fit(training)
    universal.save("tog-universal.safetensors")
    expected["universal"] = float(abs(universal.generate(x) - x).sum())

    hardened = defences.adversarial_fine_tuning(ToyDetector(), data, steps=2, batch=1, learning_rate=0.01)
    apricot.save_tuned(hardened, "tuned.safetensors", base=TOY)
    expected["tuned"] = hardened.predict(x)[0]["scores"][:5].tolist()

    windows = apricot.WindowAutoencoder(width=1, latent=2).fit(data.select([0]), steps=1)
    windows.save("windows.safetensors")
    expected["windows"] = float(windows.score(data[0].image)["reconstruction"].mean())

    residual = defences.ColourResidual().arm(shapes.trained(), training)
    residual.save("colour-residual.safetensors")
    expected["pixels painted"] = int((residual(speckled("small"))[0] != speckled("small")).sum())
    return expected


def write_a6bbe26():
    write_small_scenes(Path("small"), range(4))
    write_small_scenes(Path("training"), range(100, 106))
    write_walk(Path("walk"))
    for name, text in STUDIES.items():
        Path(name).write_text(text)
    with data_named_relatively(), installed_as_plugin():
        for command in COMMANDS:
            assert run(command, *ON_ANY_PROCESSOR) == 0, command
        with stopping_after(7):
            run(STOPPED, *ON_ANY_PROCESSOR)
        Path("expected.json").write_text(json.dumps(write_fitted_things()))
        assert run(PATCH_TEST) == 0
    pack()


def write_b180a25():
    write_small_scenes(Path("small"), range(4))
    with data_named_relatively():
        for command in FORMAT_2_COMMANDS:
            assert run(command, *ON_ANY_PROCESSOR) == 0, command
    Path("expected.json").write_text("{}")
    pack()


def pack():
    """Drops what is derived or names this folder, and compresses the rest."""
    for store in Path().glob("*/run.sqlite"):
        with contextlib.closing(sqlite3.connect(store, isolation_level=None)) as database:
            for table, column in (("documents", "body"), ("rows", "facts")):
                if column in [each[1] for each in database.execute(f"PRAGMA table_info({table})")]:
                    database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, '')", [f"{Path.cwd()}/"])
            database.execute("VACUUM")
    for derived in (*Path().glob("*/report.html"), *Path().glob("*/run.lock"), *Path().glob("*/run.log")):
        derived.unlink()
    for checkpoint in Path().glob("remedies/remedies/hardened-*"):  # Larger than all the rest together.
        checkpoint.unlink()
    for derived in Path().glob("*/tables"):
        shutil.rmtree(derived)
    for large in (*Path().glob("*/run.sqlite"), *Path().glob("*/results.json")):
        large.with_name(f"{large.name}.xz").write_bytes(lzma.compress(large.read_bytes()))
        large.unlink()


def unpack(release, folder):
    """Copies what a release wrote into `folder`."""
    shutil.copytree(Path(__file__).parent / release, folder, dirs_exist_ok=True)
    for packed in Path(folder).glob("*/*.xz"):
        packed.with_suffix("").write_bytes(lzma.decompress(packed.read_bytes()))
        packed.unlink()


if __name__ == "__main__":
    {"d9bd792": write_d9bd792, "a6bbe26": write_a6bbe26, "b180a25": write_b180a25}[sys.argv[1]]()
