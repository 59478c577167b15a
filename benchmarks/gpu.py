"""For whoever has a GPU: the CUDA tests and the benchmark, in under eight minutes and with no download.

    python benchmarks/gpu.py [--out gpu.json] [--victim SPEC]... [--data PATH]

Without --victim it times a DETR and a small SSD with seeded weights. On those `auto` could stop at once, so it takes
all ten steps. Each part is a process of its own, which is ended when its time is up; the file says so.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from PIL import Image
from torchvision.models.detection import ssdlite320_mobilenet_v3_large

import art_od
from art_od.attacks import Auto
from art_od.core.devices import pick_device
from art_od.datasets.formats.folder import bundled
from art_od.datasets.images import to_picture
from art_od.results.provenance import environment

HERE = Path(__file__).resolve().parent
SEEDED = ["python:gpu:seeded_detr", "python:gpu:seeded_ssd"]
SIZES = [(640, 480), (640, 427), (480, 640), (640, 426), (500, 375)]  # COCO's most common.
TESTS = ["tests/run/test_batches.py", "tests/estimators/test_replay.py", "tests/estimators/test_acceleration.py"]


def seeded_detr() -> torch.nn.Module:
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    torch.manual_seed(0)
    config = DetrConfig(backbone_config=ResNetConfig(out_features=["stage4"]), num_labels=91)
    return DetrForObjectDetection(config).eval()


def seeded_ssd() -> torch.nn.Module:
    torch.manual_seed(0)
    return ssdlite320_mobilenet_v3_large(weights=None, weights_backbone=None).eval()


def write_photographs(folder: Path, count: int) -> None:
    pictures = [to_picture(sample.image) for sample in bundled()]
    for number, picture, size in zip(range(count), itertools.cycle(pictures), itertools.cycle(SIZES), strict=False):
        picture.resize(size, Image.Resampling.BICUBIC).rotate(number / 10).save(folder / f"{number}.jpg")


def throughput(victim: str, data: str, device: str, count: int) -> dict[str, Any]:
    """The second half of the images is timed, so that loading and warming up are left out."""
    detector = art_od.load_detector(victim, device=device)
    every_query = patch.object(Auto, "stops_early", False) if victim in SEEDED else nullcontext()
    seconds = []
    for limit in (1, count // 2, count):
        started = time.perf_counter()
        with every_query:
            (row,) = art_od.evaluate(detector, "auto", data, limit=limit, device=device).rows
        seconds.append(time.perf_counter() - started)
    figures = {name: row[name] for name in ("attack", "images", "queries_mean", "ap50_drop", "precision", "error")}
    return {
        **figures,
        "images_a_second": (row["images"] - count // 2) / max(seconds[2] - seconds[1], 1e-9),
        "images_a_second_while_attacking": row["seconds_per_image"] and 1 / row["seconds_per_image"],
    }


def part(command: list[str], seconds: float, result: Path | None = None) -> dict[str, Any]:
    settings = {**os.environ, "HF_HUB_OFFLINE": "1", "PYTHONPATH": os.pathsep.join([str(HERE), *sys.path[1:]])}
    started, whole = time.perf_counter(), [sys.executable, *command]
    try:
        done = subprocess.run(whole, env=settings, capture_output=True, text=True, timeout=seconds, check=False)
        outcome: dict[str, Any] = {"status": done.returncode, "output": (done.stdout + done.stderr)[-4000:]}
    except subprocess.TimeoutExpired:
        outcome = {"status": "out of time"}
    if result and result.exists():
        outcome["figures"] = json.loads(result.read_text())
        result.unlink()
    return {**outcome, "seconds": round(time.perf_counter() - started)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--victim", action="append")
    parser.add_argument("--data")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--images", type=int, default=256)
    parser.add_argument("--out", type=Path, default=Path("gpu.json"))
    parser.add_argument("--only-throughput", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    victims, device = arguments.victim or SEEDED, str(pick_device(arguments.device))
    if arguments.only_throughput:
        count = min(arguments.images, len(art_od.load_dataset(arguments.data)))
        arguments.out.write_text(json.dumps(throughput(victims[0], arguments.data, device, count)))
        return
    with tempfile.TemporaryDirectory() as scratch:
        if not arguments.data:
            write_photographs(Path(scratch), arguments.images)
        shared, figures = ["--device", device, "--data", arguments.data or scratch], Path(scratch, "figures")
        parts: dict[str, Any] = {
            "tests": (["-m", "pytest", "-q", "-k", "cuda", *(str(HERE.parent / each) for each in TESTS)], 90)
        }
        for victim in victims:
            own, share = [*shared, "--victim", victim], 180 / len(victims)
            alone = [__file__, *own, "--only-throughput", "--images", str(arguments.images), "--out", str(figures)]
            parts[f"throughput of {victim}"] = alone, share, figures
            beside = [str(HERE / "speed.py"), *own, "--seconds", "2", "--json", str(figures)]
            parts[f"{victim} beside stock ART"] = beside, share, figures
        results: dict[str, Any] = {"format": 1, "environment": environment(device), "parts": {}}
        for name, settings in parts.items():
            results["parts"][name] = outcome = part(*settings)
            print(f"{name}: status {outcome['status']} after {outcome['seconds']} s", flush=True)
            arguments.out.write_text(json.dumps(results, indent=2))
    print(f"{results['environment']['hardware']}: wrote {arguments.out}")
    sys.exit(any(outcome["status"] != 0 for outcome in results["parts"].values()))


if __name__ == "__main__":
    try:
        main()
    except art_od.UsageError as error:
        sys.exit(str(error))
