"""Does a run scale with images and with workers? The data is repeated to the length that is asked for.

    python benchmarks/scale.py images --data COCO --victim darknet:yolo.cfg     # 500 against 5,000 images, one query
    python benchmarks/scale.py workers --data COCO --victim darknet:yolo.cfg    # one worker against two, ten queries

Every worker has one thread, and every run a process of its own. A lone worker encodes and measures images on threads
beside it, so it is timed twice: on one core, and with a second core to spare. Linux only.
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
from art_od.analyses.evaluation import call
from art_od.analyses.folder.files import result_of
from art_od.run.run import Run


def repeated(dataset: art_od.Dataset, count: int) -> art_od.Dataset:
    records = [replace(dataset.records[index % len(dataset)], id=index) for index in range(count)]
    return art_od.Dataset(records, name="repeated", class_names=dataset.class_names)


def measure(arguments: argparse.Namespace, images: int, queries: int, workers: int, cores: int) -> dict[str, float]:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    data = repeated(art_od.load_dataset(arguments.data), images)
    marks = []

    def marked(run: Run) -> art_od.Result:
        marks.append(time.time())
        return result_of(run)

    with tempfile.TemporaryDirectory() as out, patch.object(call, "result_of", marked):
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
        "AP50 under attack": result.rows[0]["adversarial"]["ap50"] or 0,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["images", "workers"])
    parser.add_argument("--data", required=True)
    parser.add_argument("--victim", required=True)
    parser.add_argument("--attack", default="tog-untargeted")
    parser.add_argument("--images", type=int, default=500, help="the smaller run's, or each workers run's")
    arguments, figures = parser.parse_args(), []
    os.environ["OMP_NUM_THREADS"] = "1"
    count = arguments.images
    runs = {
        "images": [(count, 1, 1, 2), (10 * count, 1, 1, 2)],
        "workers": [(count, 10, 1, 1), (count, 10, 1, 2), (count, 10, 2, 2)],
    }[arguments.what]
    for run in runs:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            figures.append(pool.submit(measure, arguments, *run).result())
    print("(images, queries, workers, cores):", *runs)
    for name, last in figures[-1].items():
        ratios = (f"{last / each[name]:.2f}" for each in figures[:-1] if each[name])
        print(f"{name:36}", *(f"{each[name]:8.3f}" for each in figures), "  last over each:", *ratios)


if __name__ == "__main__":
    main()
