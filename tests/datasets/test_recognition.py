"""A file is known by its content, wherever that lies in it, and annotations are never passed over."""

import json

import pytest

from art_od import UsageError, load_dataset
from tests.datasets.test_video import clip
from tests.datasets.writers import (
    SCENE,
    coco_content,
    cvat,
    kitti,
    label_studio,
    labelme,
    pictures,
    scene_of,
    voc,
    write,
    yolo,
)

FILLER = "x" * 2**21


def test_labelme_with_its_image_before_its_shapes(tmp_path):
    for file in labelme(tmp_path).glob("*.json"):
        write(file, json.dumps(json.loads(file.read_text()) | {"imageData": FILLER}, sort_keys=True))
    assert scene_of(load_dataset(tmp_path)) == SCENE
    assert scene_of(load_dataset(tmp_path / "a.json")) == {"a.png": SCENE["a.png"]}


def test_coco_with_a_long_preamble(tmp_path):
    pictures(tmp_path, SCENE)
    write(tmp_path / "export.json", json.dumps({"info": FILLER, **coco_content()}))
    assert scene_of(load_dataset(tmp_path)) == SCENE


@pytest.mark.parametrize("writer", [voc, cvat, kitti, label_studio, yolo])
def test_a_long_comment_comes_first(tmp_path, writer):
    for file in list(writer(tmp_path).rglob("*.*")):
        if file.suffix == ".xml":
            write(file, file.read_text().replace("<annotation", f"<!-- {FILLER[:70000]} --><annotation", 1))
        elif file.suffix in (".txt", ".yaml") and file.stem != "classes":
            write(file, f"# {FILLER[:70000]}\n{file.read_text()}").rename(str(file).replace("data.yaml", "pets.yaml"))
    assert scene_of(load_dataset(tmp_path)) == SCENE


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("export.json", '{"ima'),
        ("export.json", '{"images": [{"id'),
        ("annotations/mine.json", "{}"),
        ("a.json", '{"shapes": []}'),
        ("a.txt", "0 0.5 0.5 0.1 0.1"),
        ("all.txt", "a.png 4,6,20,30,0"),
        ("export.csv", "file,xmin,ymin,xmax,ymax"),
        ("val.csv", "a.png,4,6,20,30,cat"),
        ("createml.json", '[{"image": "a.png", "annotations": [{"label": "cat", "coordinates": {"x": 1}}]}]'),
        ("via.json", '{"a.png1": {"regions": []}}'),
        ("export.ndjson", '{"file": "a.png", "top": 1, "left": 1, "height": 9, "width": 9}'),
        ("deep/down/a.xml", "<annotation><object/></annotation>"),
        ("a.xml", "<annot"),
        ("pets.yaml", "names: [cat"),
        ("val.tfrecord", "?"),
        ("labels.zip", "?"),
    ],
)
def test_something_like_annotations_is_refused_with_the_way_out(tmp_path, name, text):
    pictures(tmp_path, SCENE)
    write(tmp_path / name, text)
    with pytest.raises(UsageError, match=f"{name}: .* give folder:{tmp_path}$"):
        load_dataset(tmp_path)
    assert load_dataset(f"folder:{tmp_path}").notes[0].endswith(f"passed over: {name}")


def test_the_same_holds_beside_videos(tmp_path):
    write(clip(tmp_path / "a.mp4", 2).with_name("gt.txt"), "1,1,2,2,9,9,1,1,1")
    with pytest.raises(UsageError, match=r"gt\.txt: .* give video:"):
        load_dataset(tmp_path)
    assert len(load_dataset(tmp_path / "gt.txt")[0].truth) == 1


@pytest.mark.parametrize("name", ["valid/export.json", "valid/a.json"])
def test_a_damaged_split_is_not_replaced_by_another(tmp_path, name):
    for split in ("valid", "test"):
        pictures(tmp_path / split, SCENE)
    if name.endswith("a.json"):
        labelme(tmp_path, split="test")
    else:
        write(tmp_path / "test" / "export.json", json.dumps(coco_content()))
    write(tmp_path / name, '{"ima')
    with pytest.raises(UsageError, match=f"{name}: this is not valid JSON"):
        load_dataset(tmp_path)[0]
