"""How a breaking point depends on the seed, and on the size of the images.

python benchmarks/image_size.py --data COCO --victim SPEC [--limit N]
"""

import argparse

from torchvision.transforms.v2.functional import resize

import art_od


def scaled(data: art_od.Dataset, factor: float) -> art_od.Dataset:
    items = []
    for sample in data:
        assert sample.truth is not None, "the data needs annotations"
        truth, size = sample.truth.without_crowds(), [round(factor * side) for side in sample.image.shape[1:]]
        items.append((resize(sample.image, size), {"boxes": factor * truth.boxes, "labels": truth.labels}))
    return art_od.load_dataset(items, class_names=data.class_names)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--victim", required=True)
    parser.add_argument("--limit", type=int, default=16)
    arguments = parser.parse_args()
    data = art_od.load_dataset(arguments.data).select(range(arguments.limit))
    for factor, seed in ((1, 0), (1, 1), (0.5, 0), (2, 0)):
        (point,) = art_od.breaking_point(arguments.victim, scaled(data, factor), seed=seed).breaking_points
        print(
            f"sides times {factor}, seed {seed}:",
            *(point[key] for key in ("clean_ap50", "rms", "interval")),
            flush=True,
        )


if __name__ == "__main__":
    main()
