"""Does a run scale with images and with workers? The data is repeated to the length that is asked for.

    python benchmarks/scale.py images --data COCO --victim darknet:yolo.cfg     # 500 against 5,000 images, one query
    python benchmarks/scale.py workers --data COCO --victim darknet:yolo.cfg    # one worker against two, ten queries

Every worker has one thread, and every run a process of its own.
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import art_od
from art_od.api import running


def repeated(dataset: art_od.Dataset, count: int) -> art_od.Dataset:
    records = [replace(dataset.records[index % len(dataset)], id=index) for index in range(count)]
    return art_od.Dataset(records, name="repeated", class_names=dataset.class_names)


def measure(arguments: argparse.Namespace, images: int, queries: int, workers: int) -> dict[str, float]:
    data, marks, write_derived = repeated(art_od.load_dataset(arguments.data), images), [], running.write_derived

    def marked(store: Any) -> Any:
        marks.append(time.time())
        return write_derived(store)

    with tempfile.TemporaryDirectory() as out, patch.object(running, "write_derived", marked):
        settings: dict[str, Any] = {"protocol": art_od.Protocol(queries=queries), "workers": workers, "out": out}
        started = time.time()
        result = art_od.evaluate(arguments.victim, arguments.attack, data, device="cpu", save_images=True, **settings)
        whole = time.time() - started
        saved = sorted(path.stat().st_mtime for path in Path(out).rglob("*.png"))
        reported = Path(out, "report.html").stat().st_mtime
    return {
        "seconds an image, whole run": whole / images,
        "seconds an image, while attacking": (saved[-1] - saved[0]) / (images - 1),
        "seconds for scoring and the report": reported - marks[0],
        "peak GB of the main process": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
        "AP50 under attack": result.rows[0]["adversarial"]["ap50"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["images", "workers"])
    parser.add_argument("--data", required=True)
    parser.add_argument("--victim", required=True)
    parser.add_argument("--attack", default="tog-untargeted")
    parser.add_argument("--images", type=int, default=500, help="the smaller run's, or both workers runs'")
    arguments, figures = parser.parse_args(), []
    os.environ["OMP_NUM_THREADS"] = "1"
    count = arguments.images
    runs = [(count, 1, 1), (10 * count, 1, 1)] if arguments.what == "images" else [(count, 10, 1), (count, 10, 2)]
    for run in runs:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            figures.append(pool.submit(measure, arguments, *run).result())
    print("(images, queries, workers):", *runs)
    for name, first in figures[0].items():
        second = figures[1][name]
        print(f"{name:36} {first:8.3f} {second:8.3f}", f"  ratio {second / first:.2f}" if first else "")


if __name__ == "__main__":
    main()
