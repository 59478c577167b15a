"""Label Studio's exports, shaped as its converter writes them."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image

from art_od import UsageError, load_dataset
from tests.datasets.writers import (
    HEIGHT,
    SCENE,
    WIDTH,
    coco,
    coco_content,
    label_studio,
    picture,
    pictures,
    scene_of,
    voc,
    write,
)

INFO = {"info": {"contributor": "Label Studio"}}
SIZE = {"original_width": WIDTH, "original_height": HEIGHT}


def value_of(name, x1, y1, x2, y2):
    across, down = 100 / WIDTH, 100 / HEIGHT
    sides = {"width": (x2 - x1) * across, "height": (y2 - y1) * down}
    return {"x": x1 * across, "y": y1 * down, **sides, "rotation": 0, "rectanglelabels": [name]}


def annotation_of(values, **marks):
    result = [{"id": f"r{n}", **SIZE, "image_rotation": 0, "value": value} for n, value in enumerate(values)]
    return {"result": result, "was_cancelled": False, "ground_truth": False, **marks}


def task_of(name, *annotations):
    guesses = [annotation_of([value_of("eel", 1, 1, 9, 9)])]
    return {"id": 1, "annotations": annotations, "predictions": guesses, "data": {"image": name}}


def exported(root, tasks):
    pictures(root / "images", SCENE)
    return write(root / "project-1-at-2025-01-01-10-00-0a1b2c3d.json", json.dumps(tasks))


@pytest.mark.parametrize(
    "address",
    ["/data/upload/1/0badf00d-{}", "/data/local-files/?d=shots%2F{}", "s3://shots/{}", "https://x.invalid/{}?sig=abc"],
)
@pytest.mark.parametrize("is_min", [False, True])
def test_its_own_json(tmp_path, address, is_min):
    values = {address.format(name): [value_of(*each) for each in objects] for name, objects in SCENE.items()}
    tasks = [task_of(name, annotation_of(own)) for name, own in values.items()]
    if is_min:
        tasks = [
            {"image": name, "id": 1, "label": [each | SIZE for each in own], "annotator": 1, "annotation_id": 1}
            for name, own in values.items()
        ]
    for path in (exported(tmp_path, tasks), tmp_path):
        dataset = load_dataset(path)
        assert (scene_of(dataset), dataset.notes) == (SCENE, [])
        assert not any("sig=" in record.id for record in dataset.records)


def test_one_annotation_of_a_task_counts_and_tasks_without_one_do_not(tmp_path):
    first, second = ([value_of("cat", x, 6, 20, 30)] for x in (4, 8))
    tasks = [
        task_of("a.png", annotation_of(first), annotation_of(second, ground_truth=True)),
        task_of("b.png", annotation_of([], was_cancelled=True)),
        task_of("c.png"),
    ]
    dataset = load_dataset(exported(tmp_path, tasks))
    assert scene_of(dataset) == {"a.png": [("cat", 8, 6, 20, 30)]}
    assert [note.rpartition(": ")[2] for note in dataset.notes] == ["a.png", "b.png, c.png"]


def test_its_other_regions(tmp_path):
    turned = {**value_of("cat", 24, 6, 44, 16), "rotation": 30}
    shape = {key: own for key, own in value_of("", 8, 6, 16, 12).items() if key != "rectanglelabels"}
    annotation = annotation_of(
        [
            turned,
            {"points": [[0, 0], [50, 0], [25, 50]], "polygonlabels": ["dog"]},
            {"x": 50, "y": 50, "radiusX": 25, "radiusY": 12.5, "rotation": 0, "ellipselabels": ["eel"]},
            {"x": 5, "y": 5, "width": 0.3, "keypointlabels": ["nose"]},
            {"choices": ["blurred"]},
            shape,
        ]
    )
    annotation["result"].append({**annotation["result"][-1], "value": {**shape, "labels": ["fox"]}})
    file = exported(tmp_path, [task_of("a.png", annotation)])
    with pytest.raises(UsageError, match="rotated boxes"):
        load_dataset(file)[0]
    dataset = load_dataset(file, rotated="enclose")
    ((_, *box), *others) = scene_of(dataset)["a.png"]
    corners = cv2.transform(
        np.float32([[[24, 6], [44, 6], [44, 16], [24, 16]]]), cv2.getRotationMatrix2D((24, 6), -30, 1)
    )
    assert box == pytest.approx([*corners[0].min(0), *corners[0].max(0)], abs=0.01)
    assert others == [("dog", 0, 0, 32, 24), ("eel", 16, 18, 48, 30), ("fox", 8, 6, 16, 12)]
    assert dataset.notes[0].endswith("keypoint (1)")


def test_what_its_json_cannot_give_is_named(tmp_path):
    with pytest.raises(UsageError, match="brush"):
        load_dataset(exported(tmp_path, [task_of("a.png", annotation_of([{"rle": [1], "brushlabels": ["cat"]}]))]))[0]
    with pytest.raises(UsageError, match="videos"):
        load_dataset(exported(tmp_path, [{"data": {"video": "/data/upload/1/a.mp4"}, "annotations": []}]))


def portrait(path):
    """Stored on its side at 64x48. Returns the upright pixels."""
    exif = Image.Exif()
    exif[0x0112] = 6
    return np.rot90(picture(path, exif=exif), -1)


def test_its_coco_export_of_a_portrait_photograph(tmp_path):
    """Rectangles are scaled by the upright size, and polygons by the stored one."""
    content = coco_content({"a.png": [("cat", 4, 6, 20, 30), ("dog", 0, 0, 32, 24), ("dog", 5, 5, 7, 7)]}) | INFO
    content["annotations"][1]["segmentation"] = [[0, 0, 32, 0, 16, 24]]
    content["annotations"][2]["keypoints"] = [5, 5, 2, 7, 7, 2]
    upright = portrait(coco(tmp_path, content=content) / "val" / "a.png")
    dataset = load_dataset(tmp_path)
    assert scene_of(dataset) == {"a.png": [("cat", 4, 6, 20, 30), ("dog", 0, 0, 24, 32)]}
    assert np.array_equal(dataset[0].image.permute(1, 2, 0), upright)


@pytest.mark.parametrize("writer", [coco, voc])
@pytest.mark.parametrize(("box", "shape"), [((4, 6, 20, 60), (64, 48)), ((4, 6, 60, 20), (48, 64))])
def test_where_the_tool_is_unknown_one_box_shows_the_way_up_for_all(tmp_path, writer, box, shape):
    for file in writer(tmp_path, {"a.png": [("cat", *box)], "b.png": SCENE["b.png"]}).rglob("*.png"):
        portrait(file)
    dataset = load_dataset(tmp_path)
    assert [sample.image.shape[1:] for sample in dataset] == [shape] * 2 and "EXIF" in dataset.notes[0]


@pytest.mark.parametrize(("info", "x", "is_read"), [(INFO, 8, True), ({}, 4, True), ({}, 8, False)])
def test_a_picture_that_is_listed_twice_is_scored_once_or_refused(tmp_path, info, x, is_read):
    content = coco_content({"a.png": [("cat", 4, 6, 20, 30)], "./a.png": [("cat", x, 6, 20, 30)]}) | info
    dataset = load_dataset(coco(tmp_path, content=content))
    assert len(dataset) == 1
    if is_read:
        assert (scene_of(dataset), dataset.notes[0][-5:]) == ({"a.png": [("cat", 4, 6, 20, 30)]}, "a.png")
    else:
        with pytest.raises(UsageError, match=r"a\.png is listed again as 1, with other boxes"):
            dataset[0]


@pytest.mark.parametrize("points", ["0.4 0.3 2", "0.4 0.3 2 0.0 0.0 0", "0.0 0.0 0 0.0 0.0 0", "0.4 0.3 2 " * 17])
def test_its_yolo_export_with_keypoints(tmp_path, points):
    write(label_studio(tmp_path) / "labels" / "b.txt", f"1 0.5 0.5 0.5 0.5 {points}")
    assert scene_of(load_dataset(tmp_path))["b.png"] == [("dog", 16, 12, 48, 36)]


def test_a_polygon_on_the_border_has_no_keypoints(tmp_path):
    write(label_studio(tmp_path) / "labels" / "b.txt", "1 0.25 0.5 0.5 0.5 0.5 0.75 0 0.75 0.25 1")
    assert scene_of(load_dataset(tmp_path))["b.png"] == [("dog", 0, 24, 32, 48)]


def test_its_yolo_export_with_the_projects_own_class_numbers(tmp_path):
    write(label_studio(tmp_path) / "classes.txt", "dog\ncat\n")
    write(tmp_path / "notes.json", json.dumps({"categories": [{"id": "1", "name": "dog"}, {"id": 0, "name": "cat"}]}))
    assert scene_of(load_dataset(tmp_path)) == SCENE
