"""DETR under ARES's PGD at 2/255, to set beside the figure that ARES publishes, and under `auto`.

    python benchmarks/published.py --data COCO_FOLDER --out DIR [--limit 30]

ARES takes 20 steps of one level from a random start, up the classification loss alone. It attacks the image after
the detector has enlarged it, so its attack is given enlarged copies here. `auto` gets the photographs as they are.
"""

import argparse
import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image
from transformers.image_transforms import get_size_with_aspect_ratio

import art_od
from art_od.attacks import AttackInfo, GradientAttack
from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.loop import Objective
from art_od.metrics.precision import average_precision
from art_od.results.detections import RowDetections
from art_od.results.row import read_rows
from art_od.results.store import open_store

DETR = "hf:facebook/detr-resnet-50"
_SHORTER, _LONGER = 800, 1333
_RESAMPLES = 100


class AresPgd(GradientAttack):
    info = AttackInfo(needs=("loss",), uses_annotations=True)

    def objective(self, batch: Batch) -> Objective:
        return lambda images: -self.estimator.query(images).losses(batch.references)["loss_ce"]

    def step_sizes(self, batch: Batch) -> list[float]:
        return [1 / 255] * self.queries


def enlarged(data: Path, limit: int, folder: Path) -> str:
    """The spec of the first images at the size of DETR's input, which are written into `folder`."""
    content = json.loads(next(data.glob("annotations/*.json")).read_bytes())
    pictures = art_od.load_dataset(data).records[0].path.parent
    folder.mkdir(parents=True, exist_ok=True)
    images = []
    objects = []
    for image in sorted(content["images"], key=lambda each: each["id"])[:limit]:
        picture = Image.open(pictures / image["file_name"]).convert("RGB")
        height, width = get_size_with_aspect_ratio(picture.size[::-1], _SHORTER, _LONGER)
        name = f"{image['id']}.png"
        picture.resize((width, height), Image.Resampling.BILINEAR).save(folder / name)
        images.append({"id": image["id"], "file_name": name})
        gains = np.tile([width / picture.width, height / picture.height], 2)
        own = (each for each in content["annotations"] if each["image_id"] == image["id"])
        objects += [{**each, "bbox": (gains * each["bbox"]).tolist()} for each in own]
    (folder / "objects.json").write_text(json.dumps({**content, "images": images, "annotations": objects}))
    return f"coco:{folder / 'objects.json'},images={folder}"


def scores(found: RowDetections, places: Iterable[int]) -> list[float]:
    """The clean and the attacked AP of the images at these `places`."""
    truths, *sides = ([own[at] for at in places] for own in (found.truths, found.clean, found.attacked))
    return [average_precision(truths, own).scores["ap"] or 0 for own in sides]


def report(folder: Path) -> None:
    with open_store(folder) as store:
        (row,) = read_rows(store)
        found = RowDetections(row)
        count = len(found.truths)
        clean, attacked = scores(found, range(count))
        resamples = np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))
        before, after = np.transpose([scores(found, each) for each in resamples])
    low, high = np.percentile(100 * after / before, [2.5, 97.5])
    print(f"| {folder.name} | {clean:.1f} | {attacked:.1f} | {100 * attacked / clean:.0f} ({low:.0f} to {high:.0f}) |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, type=Path)
    parser.add_argument("--out", required=True, type=Path)
    parser.add_argument("--limit", type=int, default=30)
    arguments = parser.parse_args()
    out = arguments.out
    large = enlarged(arguments.data, arguments.limit, out / "enlarged")
    art_od.evaluate(DETR, AresPgd, large, epsilon=2, queries=20, out=out / "ares")
    report(out / "ares")
    art_od.evaluate(DETR, "auto", arguments.data, limit=arguments.limit, epsilon=2, out=out / "auto")
    report(out / "auto")


if __name__ == "__main__":
    main()
