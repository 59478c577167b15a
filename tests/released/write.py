"""Writes what users store. The folders here come from it, each with the art-od of the commit that it is named after.

With that art-od importable, in a new folder: `python -m tests.released.write`. Their content never changes.
"""

import contextlib
import json
import sys
from dataclasses import replace
from pathlib import Path

import torch

import art_od
from art_od import apricot, attacks, defences
from art_od.cli import main
from art_od.testing.toy import ToyDetector
from tests import shapes
from tests.released.surface import surface

SHAPES, TOY = "python:tests.shapes:trained", "python:art_od.testing.toy:ToyDetector"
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


class Dimmer(attacks.Attack):
    """Somebody's own attack."""

    def perturb(self, batch):
        return (batch.images - self.bound).clamp(0, 1)


def service(x):
    return shapes.trained().predict(x)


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


def write():
    Path("images").mkdir()
    annotated = shapes.dataset(Path("images"), range(4))
    Path("surface.txt").write_text("\n".join(surface()) + "\n")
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


if __name__ == "__main__":
    write()
