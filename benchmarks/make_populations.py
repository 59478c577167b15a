"""Store the detections from which `intervals.py` and `verdicts.py` draw their samples.

python benchmarks/make_populations.py --data COCO --victim NAME=SPEC [--victim ...] --out FOLDER

Each image is attacked once, by two queries of `auto`, and that change is scaled to every rung of the ladder. This is
far cheaper than attacking at each rung, and coverage does not depend on how strong the attack is.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import art_od
from art_od.attacks import AttackContext, Auto, Corruption
from art_od.core.classes import match_classes

CORRUPTIONS = {"pixelate": 1, "jpeg_compression": 3, "contrast": 4}
RUNGS = range(-2, 3)
ATTACKED_RUNG = 1


def versions(victim: art_od.Detector, image: np.ndarray, seed: int) -> Iterator[tuple[str, np.ndarray]]:
    """A batch of one image: clean, attacked and corrupted."""
    yield "clean", image
    context = AttackContext(eps=1, queries=2, rms=2.0**ATTACKED_RUNG / 255)
    change = Auto(victim, context=context, seed=seed).generate(image) - image
    # Rounding up or down at random keeps the mean of a change that is fainter than one level.
    dither = np.random.default_rng(seed).random(image.shape, np.float32)
    for rung in RUNGS:
        levels = np.floor(255 * (image + 2.0 ** (rung - ATTACKED_RUNG) * change) + dither)
        yield f"rung {rung}", levels.clip(0, 255) / 255
    for name, severity in CORRUPTIONS.items():
        yield name, Corruption(victim, name=name, severity=severity, seed=seed).generate(image)


def store_population(victim: art_od.Detector, data: art_od.Dataset, file: Path) -> None:
    """Each version has a table with one row a box: image, x1, y1, x2, y2, label, and the score or `iscrowd`."""
    table = match_classes(victim.class_names, data.class_names)
    rows = defaultdict(list)
    for index, sample in enumerate(data):
        truth = sample.truth
        assert truth is not None and truth.iscrowd is not None, "the data must be annotated in COCO's format"
        rows["truth"].append(np.column_stack([np.full(len(truth), index), truth.boxes, truth.labels, truth.iscrowd]))
        for name, image in versions(victim, (sample.image[None] / 255).numpy(), index):
            found = art_od.Detections.from_dict(victim.predict(image)[0]).relabelled(table)
            rows[name].append(np.column_stack([np.full(len(found), index), found.boxes, found.labels, found.scores]))
    tables: dict[str, Any] = {name: np.concatenate(parts).astype(np.float32) for name, parts in rows.items()}
    np.savez(file, images=len(data), **tables)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--victim", action="append", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--limit", type=int)
    arguments = parser.parse_args()
    data = art_od.load_dataset(arguments.data)
    data = data.select(range(len(data))[: arguments.limit])
    arguments.out.mkdir(parents=True, exist_ok=True)
    for victim in arguments.victim:
        name, _, spec = victim.partition("=")
        start = time.process_time()
        store_population(art_od.load_detector(spec, device="cpu"), data, arguments.out / f"{name}.npz")
        print(f"{name}: {time.process_time() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
