"""Small data sets in each format. A scene is `{file name: [(class, x1, y1, x2, y2), ...]}` on images of 64x48."""

import json
from xml.sax.saxutils import escape

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 64, 48
SCENE = {"a.png": [("cat", 4, 6, 20, 30), ("dog", 30, 8, 60, 40)], "b.png": [("dog", 2, 2, 10, 12)], "c.png": []}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def picture(path, seed=0, size=(WIDTH, HEIGHT), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
    Image.fromarray(pixels).save(path, **options)
    return pixels


def pictures(folder, scene):
    for seed, name in enumerate(scene):
        picture(folder / name, seed)


def classes_of(scene):
    return sorted({name for objects in scene.values() for name, *_ in objects})


def coco_content(scene=SCENE):
    names = classes_of(scene)
    return {
        "images": [{"id": id_, "file_name": name, "width": WIDTH, "height": HEIGHT} for id_, name in enumerate(scene)],
        "annotations": [
            {"image_id": id_, "category_id": names.index(name) + 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for id_, objects in enumerate(scene.values())
            for name, x1, y1, x2, y2 in objects
        ],
        "categories": [{"id": id_, "name": name} for id_, name in enumerate(names, 1)],
    }


def coco(root, scene=SCENE, split="val", content=None):
    pictures(root / split, scene)
    text = json.dumps(content or coco_content(scene), indent=1, ensure_ascii=False)
    write(root / "annotations" / f"instances_{split}.json", text)
    return root


def voc_text(file_name, objects, extra=""):
    body = "".join(
        f"<object>\n<name>{escape(name)}</name>{extra}\n<bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for name, x1, y1, x2, y2 in objects
    )
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    return f"<annotation>\n<filename>{escape(file_name)}</filename>{size}\n{body}</annotation>\n"


def voc(root, scene=SCENE, split=""):
    images, annotations = (root / split, root / split) if split else (root / "JPEGImages", root / "Annotations")
    pictures(images, scene)
    for name, objects in scene.items():
        write((annotations / name).with_suffix(".xml"), voc_text(name, objects))
    return root


def yolo(root, scene=SCENE, split="val"):
    names = classes_of(scene) or ["cat"]
    pictures(root / "images" / split, scene)
    for file_name, objects in scene.items():
        rows = [
            f"{names.index(name)} {(x1 + x2) / 2 / WIDTH} {(y1 + y2) / 2 / HEIGHT} "
            f"{(x2 - x1) / WIDTH} {(y2 - y1) / HEIGHT}\n"
            for name, x1, y1, x2, y2 in objects
        ]
        write((root / "labels" / split / file_name).with_suffix(".txt"), "".join(rows))
    splits = "".join(f"{each.name}: images/{each.name}\n" for each in (root / "images").iterdir())
    write(root / "data.yaml", f"{splits}names: {json.dumps(names, ensure_ascii=False)}\n")
    return root


def kitti(root, scene=SCENE, split="val"):
    pictures(root / split / "image_2", scene)
    for file_name, objects in scene.items():
        rows = [f"{name} 0 0 -1.5 {x1} {y1} {x2} {y2} 1 1 1 0 0 9 0\n" for name, x1, y1, x2, y2 in objects]
        write((root / split / "label_2" / file_name).with_suffix(".txt"), "".join(rows))
    return root


FORMATS = [coco, voc, yolo, kitti]


def objects_of(dataset, truth):
    named = zip(truth.labels.tolist(), truth.boxes.tolist(), strict=True)
    return [(dataset.class_names[label], *(round(corner, 2) for corner in box)) for label, box in named]


def scene_of(dataset):
    """What a data set holds, after checking and decoding every image."""
    scene = {}
    for record, sample in zip(dataset.records, dataset, strict=True):
        assert dataset.inspect(record)[0] == sample.image.shape[1:]
        scene[record.path.name] = objects_of(dataset, sample.truth)
    return scene
