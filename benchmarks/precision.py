"""Does bfloat16 weaken an attack? The same attack, seeds and images in both precisions, compared pair by pair.

    python benchmarks/precision.py --data COCO --out runs/precision

Each precision has a run folder of its own in `--out`, `auto` and `float32`, and resumes. It uses bfloat16 on every CPU,
also where that is the slower precision.
"""

import argparse
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from scipy import stats

import art_od
from art_od.core import devices
from art_od.datasets.images import read_picture
from art_od.metrics.estimate import Figure, difference, estimate
from art_od.metrics.pooled import pooled_ap50
from art_od.results.detections import RowDetections
from art_od.results.row import read_rows
from art_od.results.store import REFERENCE, open_store
from art_od.run.inputs import DEFAULT_VICTIM, as_dataset

ATTACK = "tog-untargeted"


def measure(victim: art_od.Detector, data: art_od.Dataset, precision: str, out: Path) -> tuple[np.ndarray, Figure]:
    """The float32 model's loss on each attacked image, and the pooled AP50."""
    out = out / precision
    (row,) = art_od.evaluate(victim, ATTACK, data, precision=precision, save_images=True, out=out).requested
    with open_store(out) as store:
        stored = RowDetections(read_rows(store, [row["id"]])[0])
        references = [store.score(REFERENCE, stored.row.scorer_key, image) for image in stored.row.images.keys]
        score = pooled_ap50(stored.matches(clean=False))
    scorer, losses = victim.accelerated("float32"), []
    for record, reference in zip(data.records, references, strict=True):
        image = read_picture(out / str(row["images_dir"]) / f"{data.stem(record)}.png")[None] / 255
        with torch.no_grad():
            losses.append(scorer.query(image).loss([reference]).item())
    print(f"{row['precision']:9} AP50 {row['clean']['ap50']:.1f} -> {row['adversarial']['ap50']:.2f}", end=" ")
    print(f"(drop {row['ap50_drop']:.1f} %), mean final loss {np.mean(losses):.2f}")
    return np.array(losses), score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--out", required=True, type=Path)
    parser.add_argument("--victim", default=DEFAULT_VICTIM)
    parser.add_argument("--limit", type=int)
    arguments = parser.parse_args()
    victim = art_od.load_detector(arguments.victim)
    data = as_dataset(arguments.data, arguments.limit)
    with patch.object(devices, "_cpu_gains_from_bfloat16", return_value=True):
        (mixed, mixed_ap50), (full, full_ap50) = (measure(victim, data, p, arguments.out) for p in ("auto", "float32"))
    low, high = stats.ttest_rel(mixed, full).confidence_interval()
    print(f"loss, auto - float32: {np.mean(mixed - full):+.2f} (95 %: {low:+.2f} to {high:+.2f});", end=" ")
    print(f"auto is higher on {np.sum(mixed > full)} of {len(full)} images")
    print(f"pooled AP50, auto - float32: {estimate(difference(mixed_ap50, full_ap50))}")


if __name__ == "__main__":
    main()
