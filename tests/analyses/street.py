"""Pictures with objects of three sizes and two classes, and a detector that misses them by rule and by luck."""

import json
import zlib

import numpy as np
from PIL import Image

import art_od

NAMES = ["person", "car"]
SIDE = 160


def objects_of(number):
    """Boxes and labels. Every fifth picture is empty."""
    luck = np.random.default_rng(number)
    sides = luck.choice([14, 30, 34, 60, 100, 120], 0 if number % 5 == 4 else luck.integers(1, 6))
    corners = luck.uniform(0, 1, (len(sides), 2)) * (SIDE - sides[:, None])
    return np.hstack([corners, corners + sides[:, None]]).round(), luck.integers(0, 2, len(sides))


def is_night(number):
    return number % 3 == 0


def write(folder, count=60, **fields):
    """In COCO's layout. `fields` give each image further ones, from its number."""
    (folder / "val").mkdir(parents=True)
    (folder / "annotations").mkdir()
    images, annotations = [], []
    for number in range(count):
        level = 40 if is_night(number) else 120 + number % 60
        pixels = np.random.default_rng(number).integers(level, level + 30, (SIDE // 8, SIDE // 8, 3), np.uint8)
        pixels = pixels.repeat(8, 0).repeat(8, 1)
        pixels[:8, :80] = np.repeat([255 * (number >> bit & 1) for bit in range(10)], 8)[:, None]
        Image.fromarray(pixels).save(folder / "val" / f"{number:04}.png")
        images.append({"id": number, "file_name": f"{number:04}.png", **{k: f(number) for k, f in fields.items()}})
        for (x1, y1, x2, y2), label in zip(*(each.tolist() for each in objects_of(number)), strict=True):
            box = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1), "iscrowd": 0}
            annotations.append({"id": len(annotations) + 1, "image_id": number, "category_id": label + 1, **box})
    categories = [{"id": label + 1, "name": name} for label, name in enumerate(NAMES)]
    content = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    (folder / "annotations" / "instances_val.json").write_text(json.dumps(content))
    lines = [f"{number:04}.png,{'night' if is_night(number) else 'day'},{'ab'[number % 2]}" for number in range(count)]
    (folder.parent / "tags.csv").write_text("\n".join(["file,time,camera", *lines]))
    return folder


def number_in(image):
    return sum(int(image[:, :8, 8 * bit : 8 * bit + 8].mean() > 0.3) << bit for bit in range(10))


def detector(by_day=0.9, by_night=0.2, calls=None):
    """What it finds depends on the pixels' brightness, and its luck on every pixel."""

    def predict(x):
        number = number_in(x[0])
        if calls is not None:
            calls.append(number)
        luck = np.random.default_rng(zlib.crc32(x.tobytes()))
        boxes, labels = objects_of(number)
        is_found = luck.random(len(boxes)) < (by_night if x[0, :, 8:].mean() < 0.3 else by_day)
        false = luck.uniform(0, 60, (luck.integers(0, 3), 2))
        false = np.hstack([false, false + luck.choice([10, 50, 99], (len(false), 1))])
        return [
            {
                "boxes": np.vstack([boxes[is_found] + luck.normal(0, 0.7, (is_found.sum(), 4)), false]),
                "labels": np.append(labels[is_found], luck.integers(0, 2, len(false))),
                "scores": np.append(luck.uniform(0.35, 1, is_found.sum()), luck.uniform(0.1, 0.6, len(false))),
            }
        ]

    return art_od.as_detector(predict, class_names=NAMES).with_changes(name="camera")


def dim(image, severity):
    return (image * (1 - 0.13 * severity)).astype(np.uint8)
