"""How long does `art-od compare` take on large runs, here and in another checkout?

python benchmarks/compare_time.py FOLDER OTHER_CHECKOUT [--images 2000]

FOLDER holds what `make_populations.py` stored. Two of its detectors are replayed on small images that carry a number.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

import art_od

SIDE = 32
SCALE = SIDE / 640
BITS = 2 ** torch.arange(12)


def replay(file: Path, images: int, out: Path) -> None:
    """Write a run folder of `noise`. It runs in either checkout, so it uses only public names."""
    with np.load(file) as stored:
        truths = torch.from_numpy(stored["truth"])
        found = torch.from_numpy(stored["clean"])
        size = int(stored["images"])

    def own(table: torch.Tensor, number: int) -> dict[str, Any]:
        rows = table[table[:, 0] == number % size]
        return {"boxes": rows[:, 1:5] * SCALE, "labels": rows[:, 5].long(), "scores": rows[:, 6]}

    def predict(x: np.ndarray) -> list[dict[str, Any]]:
        return [own(found, int(BITS[torch.as_tensor(image[0, 0, :12]) > 0.5].sum())) for image in x]

    items = []
    for number in range(images):
        image = torch.full((3, SIDE, SIDE), 0.5)
        image[0, 0, :12] = (BITS & number > 0).float()
        truth = own(truths, number)
        items.append((image, {"boxes": truth["boxes"], "labels": truth["labels"]}))
    names = [f"class {label}" for label in range(100)]
    detector = art_od.as_detector(predict, class_names=names)
    art_od.evaluate(detector, "noise", art_od.load_dataset(items, class_names=names), out=out, skip_bad_images=True)


def cpu_seconds(checkout: Path, *arguments: object) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    environment = {**os.environ, "PYTHONPATH": str(checkout)}
    command = [sys.executable, *map(str, arguments)]
    subprocess.run(command, cwd=checkout, env=environment, stdout=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("other", type=Path)
    parser.add_argument("--images", type=int, default=2000)
    parser.add_argument("--replay", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.replay:
        replay(arguments.folder, arguments.images, arguments.other)
        return
    script = Path(__file__).resolve()
    files = sorted(arguments.folder.resolve().glob("*.npz"))[:2]
    for name, checkout in {"this": script.parents[1], "other": arguments.other.resolve()}.items():
        seconds = []
        for images in (4, arguments.images):
            with tempfile.TemporaryDirectory() as folder:
                runs = [Path(folder, file.stem) for file in files]
                for file, run in zip(files, runs, strict=True):
                    cpu_seconds(checkout, script, file, run, "--images", images, "--replay")
                seconds.append(cpu_seconds(checkout, "-m", "art_od", "compare", *runs))
        start_up, whole = seconds
        print(f"{name}: {whole - start_up:.1f} s of CPU beyond the {start_up:.1f} s that four images take", flush=True)


if __name__ == "__main__":
    main()
