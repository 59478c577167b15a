"""The time and memory of `verify`, and whether it finds a planted weak slice.

python benchmarks/verifying.py time|scale|planted --victim SPEC --data COCO_FOLDER [--limit N] [--out DIR]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import art_od
from art_od.threats.camera import low_light

_THREATS = [
    {"corruption": "low_light", "severity": 3},
    {"corruption": "rain", "severity": 3},
    {"corruption": "fog", "severity": 3},
    {"attack": "auto", "rms": 0.125},
]


def requirements(times: int, threats: list[dict[str, Any]]) -> dict[str, Any]:
    """Ten for each of `times`. Each threat has one about every image, and each ten ask about another tag."""
    listed: list[dict[str, Any]] = []
    for number in range(times):
        where = {"where": {f"tag {number}": "0"}}
        listed += [{"measure": "pooled_ap50", "under": each, "keeps": 60} for each in threats]
        listed += [{"measure": "recall", "classes": "person", **where, "under": each, "keeps": 60} for each in threats]
        clean = [{"measure": "recall", "sizes": "large", "at_least": 60}, {"measure": "false_alarms", "at_most": 1}]
        listed += [{**each, **where} for each in (clean * 5)[: 10 - 2 * len(threats)]]
    named = [{"name": f"Requirement {number}", **each} for number, each in enumerate(listed, 1)]
    return {"format": 1, "confidence": 0.4, "requirements": named}


def timed(arguments: argparse.Namespace, folder: Path, times: int, threats: list[dict[str, Any]]) -> str:
    """One run of the command, with `times` as many requirements and tags."""
    (folder / "requirements.yaml").write_text(json.dumps(requirements(times, threats)))
    random = np.random.default_rng(0)
    lines = [["file", *(f"tag {number}" for number in range(3 * times))]]
    lines += [[each.path.name, *map(str, random.integers(3, size=3 * times))] for each in dataset(arguments).records]
    (folder / "tags.csv").write_text("\n".join(map(",".join, lines)))
    command: list[Any] = [
        sys.executable,
        "-m",
        "art_od",
        "verify",
        folder / "requirements.yaml",
        "--tags",
        folder / "tags.csv",
    ]
    command += ["--victim", arguments.victim, "--data", arguments.data, "--out", folder / "run", *arguments.further]
    started = time.perf_counter()
    process = subprocess.Popen([*command, "--limit", str(arguments.limit)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) in (0, 1, 3)
    seconds = time.perf_counter() - started
    return f"{seconds:.0f} s, {usage.ru_utime + usage.ru_stime:.0f} s of CPU, {usage.ru_maxrss / 2**20:.2f} GB"


def dataset(arguments: argparse.Namespace) -> art_od.Dataset:
    return art_od.load_dataset(arguments.data).select(range(arguments.limit))


def planted(arguments: argparse.Namespace, folder: Path) -> None:
    """Every tenth image is darkened, and has one of the ten values of a tag."""
    data = dataset(arguments)
    records = []
    for number, (record, sample) in enumerate(zip(data.records, data, strict=True)):
        path = record.path
        if number % 10 == 3:
            path = folder / f"{number}.png"
            Image.fromarray(low_light(sample.image.permute(1, 2, 0).numpy(), 4)).save(path)
        tags = {"camera": str(number % 10), "site": str(number % 7), "shift": str(number % 3)}
        records.append(art_od.Record(id=record.id, path=path, truth=record.truth, tags=tags))
    changed = art_od.Dataset(records, name="planted", class_names=data.class_names)
    for each in art_od.evaluate(arguments.victim, "none", changed, confidence=0.4, out=folder / "run").weak_slices:
        print(f"{each['name']}: {each['value']}, recall {each['recall']:.1f} against {each['recall_of_rest']:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["time", "scale", "planted"])
    parser.add_argument("--victim", required=True)
    parser.add_argument("--data", required=True)
    parser.add_argument("--limit", type=int, default=500)
    parser.add_argument("--out", type=Path, help="Keeps the run. `scale` reuses the rows that `time` has left there.")
    arguments, further = parser.parse_known_args()
    arguments.further = further
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.out or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        if arguments.what == "planted":
            planted(arguments, folder)
            return
        for name, times in {"time": {"First": 1, "Again": 1}, "scale": {"Once": 1, "Ten times": 10}}[
            arguments.what
        ].items():
            print(f"{name}: {timed(arguments, folder, times, _THREATS)}", flush=True)


if __name__ == "__main__":
    main()
