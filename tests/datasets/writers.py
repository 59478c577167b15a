"""Small data sets in each format. A scene is `{file name: [(class, x1, y1, x2, y2), ...]}` on images of 64x48."""

import json
from xml.sax.saxutils import escape, quoteattr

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


def write_rows(folder, scene):
    names = classes_of(scene)
    for file_name, objects in scene.items():
        rows = [
            f"{names.index(name)} {(x1 + x2) / 2 / WIDTH} {(y1 + y2) / 2 / HEIGHT} "
            f"{(x2 - x1) / WIDTH} {(y2 - y1) / HEIGHT}\n"
            for name, x1, y1, x2, y2 in objects
        ]
        write((folder / file_name).with_suffix(".txt"), "".join(rows))


def yolo(root, scene=SCENE, split="val"):
    names = classes_of(scene) or ["cat"]
    pictures(root / "images" / split, scene)
    write_rows(root / "labels" / split, scene)
    splits = "".join(f"{each.name}: images/{each.name}\n" for each in (root / "images").iterdir())
    write(root / "data.yaml", f"{splits}names: {json.dumps(names, ensure_ascii=False)}\n")
    return root


def kitti(root, scene=SCENE, split="val"):
    pictures(root / split / "image_2", scene)
    for file_name, objects in scene.items():
        rows = [f"{name} 0 0 -1.5 {x1} {y1} {x2} {y2} 1 1 1 0 0 9 0\n" for name, x1, y1, x2, y2 in objects]
        write((root / split / "label_2" / file_name).with_suffix(".txt"), "".join(rows))
    return root


def label_studio(root, scene=SCENE, split=""):
    folder = yolo(root / split, scene, "")
    (folder / "data.yaml").unlink()
    write(folder / "classes.txt", "\n".join(classes_of(scene) or ["cat"]) + "\n")
    return root


def cvat_yolo(root, scene=SCENE, split="val"):
    pictures(root / f"obj_{split}_data", scene)
    write_rows(root / f"obj_{split}_data", scene)
    write(root / f"{split}.txt", "".join(f"data/obj_{split}_data/{name}\n" for name in scene))
    write(root / "obj.data", f"classes = 2\n{split} = data/{split}.txt\nnames = data/obj.names\nbackup = backup/\n")
    write(root / "obj.names", "\n".join(classes_of(scene) or ["cat"]))
    return root


def labelme_content(file_name, objects):
    shapes = [
        {"label": name, "points": [[x2, y1], [x1, y2]], "group_id": None, "shape_type": "rectangle", "flags": {}}
        for name, x1, y1, x2, y2 in objects
    ]
    size = {"imageHeight": HEIGHT, "imageWidth": WIDTH}
    return {"version": "5.4.1", "flags": {}, "shapes": shapes, "imagePath": file_name, "imageData": None, **size}


def labelme(root, scene=SCENE, split=""):
    pictures(root / split, scene)
    for name, objects in scene.items():
        text = json.dumps(labelme_content(name.rpartition("/")[2], objects), indent=1, ensure_ascii=False)
        write((root / split / name).with_suffix(".json"), text)
    return root


def cvat_text(body, labels=("cat", "dog"), meta=""):
    named = "".join(
        f"<label><name>{escape(name)}</name><attributes><attribute><name>worn</name></attribute></attributes></label>"
        for name in labels
    )
    head = f"<version>1.1</version>\n<meta><task><name>pets</name>{meta}<labels>{named}</labels></task></meta>"
    return f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n{head}\n{body}</annotations>\n'


def cvat_box(x1, y1, x2, y2, extra):
    return f'<box {extra} occluded="0" xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}" z_order="0"></box>\n'


def cvat(root, scene=SCENE, split=""):
    pictures(root / split / "images", scene)
    body = "".join(
        f'<image id="{number}" name={quoteattr(file_name)} width="{WIDTH}" height="{HEIGHT}">\n'
        + "".join(cvat_box(*box, f"label={quoteattr(name)}") for name, *box in objects)
        + "</image>\n"
        for number, (file_name, objects) in enumerate(scene.items())
    )
    write(root / split / "annotations.xml", cvat_text(body, classes_of(scene)))
    return root


def mot(root, scene=SCENE):
    """The scene's images are its frames, and each place in their lists is a track."""
    names = classes_of(scene)
    pictures(root / "img1", [f"{frame:06d}.png" for frame in range(1, len(scene) + 1)])
    rows = [
        f"{frame},{track},{x1},{y1},{x2 - x1},{y2 - y1},1,{names.index(name) + 1},1.0\n"
        for frame, objects in enumerate(scene.values(), 1)
        for track, (name, x1, y1, x2, y2) in enumerate(objects, 1)
    ]
    write(root / "gt" / "gt.txt", "".join(rows))
    write(root / "gt" / "labels.txt", "\n".join(names))
    return root


def hf_rows(scene, names=None):
    return [
        {
            "bbox": [[x1, y1, x2 - x1, y2 - y1] for _, x1, y1, x2, y2 in objects],
            "category": [name if names is None else names.index(name) for name, *_ in objects],
        }
        for objects in scene.values()
    ]


def image_folder(root, scene=SCENE, split=""):
    pictures(root / split, scene)
    rows = ({"file_name": name, "objects": own} for name, own in zip(scene, hf_rows(scene), strict=True))
    write(root / split / "metadata.jsonl", "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
    return root


FORMATS = [coco, voc, yolo, kitti, label_studio, cvat_yolo, labelme, cvat]
SCHEMES = {label_studio: "yolo", cvat_yolo: "yolo"}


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
