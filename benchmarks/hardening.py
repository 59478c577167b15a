"""What `defend harden` gains with its defaults: it trains on the first half of the data, and is tested on the second.

python -m benchmarks.hardening --data COCO_FOLDER --out DIR [--limit 100] [--whole] [--against THREAT] FILE.onnx...

With --whole the command makes its own proof. Otherwise only the two rungs around each breaking point are measured.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import art_od
from art_od.metrics.accuracy_kept import accuracy_kept
from art_od.metrics.estimate import Estimate, estimate
from art_od.metrics.ladder import FIRST
from art_od.results.detections import RowDetections
from art_od.run.options import RunOptions
from art_od.run.run import open_run
from art_od.run.trials import Named
from benchmarks.convergence import enclosing


def halves(data: Path, folder: Path) -> list[str]:
    """The specs of the two, whose annotations are written into `folder`."""
    content = json.loads(next(data.glob("annotations/*.json")).read_text())
    images = sorted(content["images"], key=lambda image: image["id"])
    pictures = art_od.load_dataset(data).records[0].path.parent
    specs = []
    for name, own in (("first", images[: len(images) // 2]), ("second", images[len(images) // 2 :])):
        ids = {image["id"] for image in own}
        objects = [each for each in content["annotations"] if each["image_id"] in ids]
        (folder / f"{name}.json").write_text(json.dumps({**content, "images": own, "annotations": objects}))
        specs.append(f"coco:{folder / name}.json,images={pictures}")
    return specs


def shown(found: Estimate | None, places: int = 0) -> str:
    assert found and found.interval
    return f"{found.value:.{places}f} ({found.interval[0]:.{places}f} to {found.interval[1]:.{places}f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--data", required=True, type=Path)
    parser.add_argument("--out", required=True, type=Path)
    parser.add_argument("--limit", type=int, default=100)
    parser.add_argument("--whole", action="store_true")
    parser.add_argument("--against", default="attacks")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    training, test = halves(arguments.data, arguments.out)
    for file in arguments.files:
        hard = arguments.out / f"{file.stem}-{Path(arguments.against).stem}.onnx"
        command = [sys.executable, "-m", "art_od", "defend", "harden", "--victim", f"onnx:{file}", "--data", training]
        command += ["--out", str(hard), "--against", arguments.against]
        command += (
            ["--test-data", test, "--test-images", str(arguments.limit)] if arguments.whole else ["--test-images", "0"]
        )
        if arguments.whole or not hard.exists():
            started = time.perf_counter()
            _, _, usage = os.wait4(subprocess.Popen(command).pid, 0)
            wall, cpu = (time.perf_counter() - started) / 60, (usage.ru_utime + usage.ru_stime) / 60
            print(f"{file.stem}: {wall:.1f} minutes, {cpu:.1f} of CPU, {usage.ru_maxrss / 2**20:.2f} GB", flush=True)
        if arguments.whole:
            continue
        victims = [Named.of(f"onnx:{each}") for each in (file, hard)]
        with open_run(test, victims, RunOptions(limit=arguments.limit, out=arguments.out / file.stem)) as run:
            old = enclosing(run, victims[0], FIRST - 1)
            new = enclosing(run, victims[1], max(old.rows))
            before, after = RowDetections(old.first), RowDetections(new.first)
            kept = accuracy_kept(before.truths, before.clean, after.clean, old.first.confidence)
            points = " | ".join(f"{each.curve.nearest_measured_rms():.3f}" for each in (old, new))
            shares = " | ".join(shown(estimate(each)) for each in kept.values())
            doubts = [str(doubt) for each in (old, new) for row in each.rows.values() for doubt in row.doubts]
            print(
                f"| {file.stem} | {shares} | {points} | {shown(new.curve.ratio_to(old.curve), 2)} |",
                *doubts,
                flush=True,
            )


if __name__ == "__main__":
    main()
