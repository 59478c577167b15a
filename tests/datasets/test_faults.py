"""Data that once gave a wrong figure in silence, or a message with the wrong cause."""

import json
import math
import shutil

import numpy as np
import pytest
import torch
from torchvision.ops import box_convert

import art_od
from art_od import Protocol, UsageError, load_dataset
from art_od.datasets.sampling import example
from tests.datasets.writers import (
    FORMATS,
    HEIGHT,
    SCENE,
    WIDTH,
    coco,
    coco_content,
    cvat,
    image_folder,
    kitti,
    label_studio,
    labelme,
    mot,
    picture,
    pictures,
    scene_of,
    voc,
    write,
    yolo,
)


def finder_of(objects, names):
    """A detector that reports these objects in every image."""
    found = {"boxes": [box for _, *box in objects], "labels": [names.index(name) for name, *_ in objects]}
    found = {**found, "scores": np.linspace(0.95, 0.6, len(objects))}
    return art_od.as_detector(lambda images: [found] * len(images), class_names=names)


def row_of(detector, data, **settings):
    return art_od.evaluate(detector, "noise", data, **settings).rows[0]


def scattered(count=40, seed=0):
    random = np.random.default_rng(seed)
    x, y = (np.sort([random.choice(side, 2, replace=False) for _ in range(count)]) for side in (WIDTH, HEIGHT))
    boxes = np.stack([x[:, 0], y[:, 0], x[:, 1], y[:, 1]], 1).tolist()
    return {f"{n}.png": [(("cat", "dog")[k % 2], *box) for k, box in enumerate(boxes[n::4])] for n in range(4)}


def rewritten(scene, change):
    return {file: [(name, *change(*box)) for name, *box in objects] for file, objects in scene.items()}


def test_the_same_boxes_give_the_same_ap_in_every_format(tmp_path):
    scene = scattered()
    detector = finder_of([(name, x1 + 1, y1, x2 + 1, y2) for name, x1, y1, x2, y2 in scene["1.png"]], ["dog", "cat"])
    scores = [
        row_of(detector, writer(tmp_path / writer.__name__, scene))["clean"] for writer in (*FORMATS, mot, image_folder)
    ]
    assert 0 < scores[0]["ap"] < scores[0]["ap50"] < 50
    assert [each["ap50"] for each in scores] == pytest.approx([scores[0]["ap50"]] * len(scores))
    assert [each["ap"] for each in scores] == pytest.approx([scores[0]["ap"]] * len(scores), abs=0.5)


@pytest.mark.parametrize(
    ("writer", "mistake", "form"),
    [
        (coco, lambda x1, y1, x2, y2: (x1, y1, x1 + x2, y1 + y2), "xyxy"),
        (coco, lambda x1, y1, x2, y2: ((x1 + x2) / 2, (y1 + y2) / 2, (3 * x2 - x1) / 2, (3 * y2 - y1) / 2), "cxcywh"),
        (yolo, lambda x1, y1, x2, y2: ((3 * x1 - x2) / 2, (3 * y1 - y2) / 2, (x1 + x2) / 2, (y1 + y2) / 2), "xywh"),
        (label_studio, lambda x1, y1, x2, y2: (x1 - x2 / 2, y1 - y2 / 2, x1 + x2 / 2, y1 + y2 / 2), "xyxy"),
        (kitti, lambda x1, y1, x2, y2: (x1, y1, x2 - x1, y2 - y1), "xywh"),
        (kitti, lambda x1, y1, x2, y2: (y1, x1, y2, x2), "yxyx"),
    ],
)
def test_boxes_in_another_form_are_refused_with_the_way_out(tmp_path, writer, mistake, form):
    writer(tmp_path, rewritten(scattered(), mistake))
    with pytest.raises(UsageError, match=rf"\d+ of 40 boxes do not fit .* add ,boxes={form} "):
        load_dataset(tmp_path)
    assert scene_of(load_dataset(f"{tmp_path},boxes={form}")) == scattered()


def test_skipping_bad_images_does_not_hide_the_form_of_a_torch_data_set():
    boxes = [box_convert(torch.tensor([box for _, *box in own]), "xyxy", "xywh") for own in scattered().values()]
    items = [(torch.zeros(3, HEIGHT, WIDTH), {"boxes": box[None], "labels": [0]}) for own in boxes for box in own]
    with pytest.raises(UsageError, match="boxes=xywh"):
        row_of(finder_of([], ["cat"]), load_dataset(items, class_names=["cat"]), skip_bad_images=True)
    assert load_dataset(items, class_names=["cat"], boxes="xywh")[0].truth.boxes.tolist() == [
        list(scattered()["0.png"][0][1:])
    ]


def test_cocos_own_boxes_as_corners(coco_path, tmp_path):
    content = json.loads((coco_path / "annotations" / "instances_val2017.json").read_text())
    for each in content["annotations"]:
        each["bbox"] = box_convert(torch.tensor(each["bbox"]), "xywh", "xyxy").tolist()
    with pytest.raises(UsageError, match="would as corners"):
        load_dataset(write(tmp_path / "val.json", json.dumps(content)))
    assert load_dataset(coco_path).notes == []


@pytest.mark.parametrize("writer", [coco, kitti, labelme, cvat, mot])
def test_boxes_that_truly_overhang_are_kept_with_a_note(tmp_path, writer):
    scene = rewritten(scattered(), lambda x1, y1, x2, y2: (x1 - 9, y1 - 9, x2 + 9, y2 + 9))
    dataset = load_dataset(writer(tmp_path, scene))
    assert list(scene_of(dataset).values()) == list(scene.values()) and "reach beyond" in dataset.notes[-1]


TURNED = [
    (32 + x * math.cos(0.5) - y * math.sin(0.5), 24 + x * math.sin(0.5) + y * math.cos(0.5))
    for x, y in ((-12, -5), (12, -5), (12, 5), (-12, 5))
]
UPRIGHT = {"a.png": [("cat", 20, 19, 44, 29)]}
DEGREES = math.degrees(0.5)


def replaced(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def turned_labelme(root):
    content = json.loads((file := labelme(root, UPRIGHT) / "a.json").read_text())
    content["shapes"][0].update(shape_type="oriented_rectangle", points=TURNED)
    write(file, json.dumps(content))


@pytest.mark.parametrize(
    "make",
    [
        lambda root: write(
            yolo(root, UPRIGHT) / "labels/val/a.txt", "0" + "".join(f" {x / WIDTH} {y / HEIGHT}" for x, y in TURNED)
        ),
        lambda root: replaced(
            coco(root, UPRIGHT) / "annotations/instances_val.json",
            '"bbox"',
            f'"attributes": {{"rotation": {DEGREES}}}, "bbox"',
        ),
        lambda root: replaced(cvat(root, UPRIGHT) / "annotations.xml", "xtl", f'rotation="{DEGREES}" xtl'),
        lambda root: replaced(
            voc(root, UPRIGHT) / "Annotations/a.xml",
            "<bndbox>",
            f"<attributes><attribute><name>rotation</name><value>{DEGREES}</value></attribute></attributes><bndbox>",
        ),
        lambda root: replaced(
            voc(root, UPRIGHT) / "Annotations/a.xml",
            "<bndbox>",
            "<robndbox><cx>32</cx><cy>24</cy><w>24</w><h>10</h><angle>0.5</angle></robndbox><bndbox>",
        ),
        turned_labelme,
    ],
)
def test_one_rule_for_rotated_boxes(tmp_path, make):
    make(tmp_path)
    with pytest.raises(UsageError, match=r"rotated boxes.*rotated=enclose"):
        load_dataset(tmp_path)[0]
    (box,) = load_dataset(f"{tmp_path},rotated=enclose")[0].truth.boxes.tolist()
    assert box == pytest.approx([*np.min(TURNED, 0), *np.max(TURNED, 0)], abs=1.01)  # VOC counts from 1.


@pytest.mark.parametrize("row", ["0.25 0.25 0.75 0.25 0.75 0.5 0.25 0.5", "0.25 0.3 0.7 0.25 0.75 0.5 0.5 0.45"])
def test_four_points_that_are_no_rotated_box(tmp_path, row):
    write(yolo(tmp_path, UPRIGHT) / "labels/val/a.txt", f"0 {row}")
    assert scene_of(load_dataset(tmp_path)) == {"a.png": [("cat", 16, 12, 48, 24)]}


def test_the_cap_on_detections_is_noted_and_can_be_lifted(tmp_path):
    objects = [("cat", 4 * x, 4 * y, 4 * x + 3, 4 * y + 3) for x in range(15) for y in range(10)]
    data, detector = coco(tmp_path, {"a.png": objects}), finder_of(objects, ["cat"])
    capped, lifted = (row_of(detector, data, protocol=Protocol(max_detections=most)) for most in (100, 300))
    assert (round(capped["clean"]["ap"], 1), capped["standard"], "--max-detections" in capped["notes"][0]) == (
        66.3,
        True,
        True,
    )
    assert (round(lifted["clean"]["ap"]), lifted["standard"], lifted["max_detections"]) == (100, False, 300)
    assert "300 detections" in lifted["reasons"][0] and not any("cap" in note for note in lifted["notes"])


def test_the_command_lifts_the_cap_beside_the_standard_row(cli, toy_spec, toy_data, tmp_path):
    command = ("evaluate", "--victim", toy_spec, "--attack", "noise", "--data", toy_data, "--out", "run")
    assert (cli(*command)[0], cli(*command, "--max-detections", "0")[0]) == (0, 2)
    assert "up to 1 detections" in cli(*command, "--max-detections", "1")[1]
    results = json.loads((tmp_path / "run" / "results.json").read_text())
    first, second = (row["clean"]["ap50"] for row in results["rows"])
    assert first > second and len(results["worst_cases"]) == 2


@pytest.mark.parametrize("writer", FORMATS)
@pytest.mark.parametrize("names", [["K", "k"], ["A-", "A"]])
def test_an_exact_class_name_comes_first(tmp_path, writer, names):
    objects = [(names[0], 4, 6, 20, 30), (names[1], 30, 8, 60, 40)]
    swapped = [(names[1], 4, 6, 20, 30), (names[0], 30, 8, 60, 40)]
    data = load_dataset(writer(tmp_path, {"a.png": objects}))
    alike = [(names[1], *box) for _, *box in objects]
    detectors = finder_of(objects, names), finder_of(swapped, names), finder_of(alike, names[1:])
    assert [round(row_of(each, data)["clean"]["ap50"]) for each in detectors] == [100, 0, 100]
    assert example(data, 0, names)[1].labels.tolist() == [0, 1]


def test_a_class_that_the_data_lacks_does_not_stand_for_its_other_spelling(tmp_path):
    data = coco(tmp_path, {"a.png": [("k", 4, 6, 20, 30)]})
    assert row_of(finder_of([("K", 4, 6, 20, 30)], ["K", "k"]), data)["clean"]["ap50"] == 0


@pytest.mark.parametrize("writer", FORMATS)
def test_nothing_but_empty_labels_blames_the_data(cli, tmp_path, toy, toy_spec, writer):
    root = writer(tmp_path / "set", {"a.png": [], "b.png": []})
    for file in (*root.rglob("classes.txt"), *root.rglob("obj.names"), *root.rglob("data.yaml")):
        replaced(file, "cat", toy.class_names[0])
    _, output, errors = cli("evaluate", "--victim", toy_spec, "--attack", "noise", "--data", root)
    assert "annotations of these images are empty" in output + errors
    assert "finds nothing" not in output and "loaded wrongly" not in output


@pytest.mark.parametrize(
    ("writer", "inner", "beside"),
    [(yolo, "images/val", "labels/, data.yaml"), (voc, "JPEGImages", "Annotations/"), (coco, "val", "annotations/")],
)
def test_the_images_of_a_data_set_point_to_its_annotations(tmp_path, writer, inner, beside):
    (note,) = load_dataset(writer(tmp_path) / inner).notes
    assert f"passed over: {beside};" in note and f"give {tmp_path} as the data" in note


@pytest.mark.parametrize("empty_folder", [False, True])
def test_a_missing_split_names_those_that_exist(tmp_path, empty_folder):
    yolo(tmp_path / "train", split="")
    (tmp_path / "train" / "data.yaml").unlink()
    write(
        tmp_path / "data.yaml", "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [cat, dog]"
    )
    if empty_folder:
        (tmp_path / "valid" / "images").mkdir(parents=True)
    with pytest.raises(UsageError, match="the splits that exist are train, so add ,split=train"):
        load_dataset(tmp_path)
    assert scene_of(load_dataset(tmp_path, split="train")) == SCENE


@pytest.mark.parametrize("path", ["/Users/someone/project/data", "C:\\Users\\someone\\data\\", "../datasets/data"])
def test_another_machines_path_is_found_beside_the_file(tmp_path, path):
    (yolo(tmp_path / "data") / "data.yaml").unlink()
    write(tmp_path / "data.yaml", f"path: {path}\nval: images/val\nnames: [cat, dog]")
    assert scene_of(load_dataset(tmp_path)) == SCENE


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: [each.update(neg_category_ids=[1]) for each in content["images"]], "an LVIS file"),
        (lambda content: [each.update(neg_category_ids=[]) for each in content["images"]], "an LVIS file"),
        (
            lambda content: content.update(
                annotations=[{"image_id": 0, "file_name": "a.png", "segments_info": [{"id": 1}]}]
            ),
            "panoptic",
        ),
        (lambda content: content.update(annotations=[{"image_id": 0, "caption": "A cat."}]), "captions"),
    ],
)
def test_cocos_relatives_are_refused_by_name(tmp_path, change, message):
    change(content := coco_content())
    with pytest.raises(UsageError, match=message):
        load_dataset(coco(tmp_path, content=content))


@pytest.mark.parametrize("writer", [*FORMATS, mot, image_folder])
def test_text_in_another_encoding_is_named(tmp_path, writer):
    for file in writer(tmp_path, {"a.png": [("k汽车", 4, 6, 20, 30)]}).rglob("*.*"):
        if file.suffix != ".png":
            file.write_bytes(file.read_text().encode("gbk"))
    with pytest.raises(UsageError, match="not UTF-8"):
        load_dataset(tmp_path)[0]


def test_each_image_is_found_on_its_own(tmp_path):
    written = ["a.png", "C:\\work\\b.png", "/data/upload/1/0badf00d-c.png", "http://example.invalid/my%20d.png", "e"]
    places = ["val/a.png", "val/b.png", "val/c.png", "images/my d.png", "images/e.png"]
    pictures(tmp_path, places)
    write(tmp_path / "annotations/instances_val.json", json.dumps(coco_content(dict.fromkeys(written, SCENE["b.png"]))))
    assert [record.path for record in load_dataset(tmp_path).records] == [tmp_path / place for place in places]


def test_a_mask_does_not_stand_in_for_a_missing_image(tmp_path):
    pictures(coco(tmp_path) / "masks", SCENE)
    (tmp_path / "val" / "b.png").unlink()
    with pytest.raises(UsageError, match=r"val/b\.png: this image is missing"):
        load_dataset(tmp_path)[1]


def test_images_that_were_sorted_into_folders(tmp_path):
    shutil.rmtree(coco(tmp_path) / "val")
    for name in ("day/a.png", "night/b.png", "day/c.png", "night/c.png"):
        picture(tmp_path / "images" / name)
    dataset = load_dataset(tmp_path)
    assert [len(dataset[index].truth) for index in (0, 1)] == [2, 1]
    with pytest.raises(UsageError, match=r"c\.png could be"):
        dataset[2]
