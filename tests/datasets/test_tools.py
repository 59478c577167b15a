"""What is particular to the exports of CVAT, LabelMe, Label Studio and Hugging Face."""

import base64
import json
import pickle
import shutil
import tempfile
from pathlib import Path

import cv2
import datasets
import numpy as np
import pytest
from hypothesis import given, settings

from art_od import UsageError, load_dataset
from tests.datasets.test_every_format import scenes
from tests.datasets.test_faults import scattered
from tests.datasets.writers import (
    HEIGHT,
    SCENE,
    WIDTH,
    classes_of,
    cvat_box,
    cvat_text,
    cvat_yolo,
    hf_rows,
    image_folder,
    label_studio,
    labelme,
    labelme_content,
    mot,
    picture,
    pictures,
    scene_of,
    write,
)


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path_factory.mktemp("cache"))


def objects_in(dataset):
    return list(scene_of(dataset).values())


@settings(derandomize=True, max_examples=15, deadline=None, database=None)
@given(scene=scenes())
def test_what_is_written_is_read_back(scene):
    with tempfile.TemporaryDirectory() as folder:
        assert scene_of(load_dataset(image_folder(Path(folder, "hf"), scene), boxes="xywh")) == scene
        assert objects_in(load_dataset(table_of(Path(folder, "hf"), scene), boxes="xywh")) == list(scene.values())
        assert objects_in(load_dataset(mot(Path(folder, "mot"), scene))) == list(scene.values())


def test_cvats_other_shapes(tmp_path):
    picture(tmp_path / "images" / "a.png")
    shapes = """<tag label="cat"/><polyline label="cat" points="1,1;9,9"/>
    <polygon label="cat" points="4.0,6.0;9.0,7.0;5.0,9.0" group_id="1"/>
    <polygon label="cat" points="14.0,16.0;20.0,17.0;15.0,30.0" group_id="1"/>
    <mask label="dog" rle="0, 12" left="2" top="3" width="4" height="3"/>
    <ellipse label="dog" cx="30" cy="24" rx="15" ry="6" rotation="30"/>"""
    write(
        tmp_path / "annotations.xml", cvat_text(f'<image id="0" name="a.png">{shapes}</image>', ["dog", "cat", "eel"])
    )
    dataset = load_dataset(tmp_path)
    ((mask, ellipse, pieces),), outline = (
        objects_in(dataset),
        cv2.ellipse2Poly((3000, 2400), (1500, 600), 30, 0, 360, 1),
    )
    assert (mask, pieces, dataset.class_names) == (("dog", 2, 3, 6, 6), ("cat", 4, 6, 20, 30), ("dog", "cat", "eel"))
    assert ellipse[1:] == pytest.approx([*outline.min(0) / 100, *outline.max(0) / 100], abs=0.05)
    assert dataset.notes == ["passed over the shapes that are no box or outline: polyline (1)"]


def test_a_cvat_project_has_subsets(tmp_path):
    body = ""
    for x, subset in enumerate(("Train", "Validation")):
        picture(tmp_path / "images" / subset / "a.png")
        body += f'<image id="{x}" name="a.png" subset="{subset}">' + cvat_box(x, 2, 9, 9, 'label="cat"') + "</image>"
    dataset = load_dataset(write(tmp_path / "annotations.xml", cvat_text(body)))
    assert (objects_in(dataset), dataset.records[0].path.parent.name) == ([[("cat", 1, 2, 9, 9)]], "Validation")


def test_labelmes_other_shapes(tmp_path):
    content = labelme_content("a.png", [])
    content["shapes"] = [
        {"label": "cat", "points": [[10, 10], [13, 14]], "shape_type": "circle"},
        {"label": "cat", "points": [[1, 1]], "shape_type": "point"},
        {"label": "dog", "points": [[30, 20], [35, 15], [40, 20], [35, 25]]},
        {"label": "eel", "points": [[1, 2], [5, 2], [3, 4]], "shape_type": "polygon", "group_id": 0},
        {"label": "eel", "points": [[11, 12], [15, 12], [13, 14]], "shape_type": "polygon", "group_id": 0},
        {"label": "__ignore__", "points": [[50, 2], [60, 2], [60, 9]], "shape_type": "polygon"},
    ]
    write(labelme(tmp_path, {"a.png": []}) / "a.json", json.dumps(content))
    dataset = load_dataset(tmp_path)
    truth = dataset[0].truth
    assert truth.without_crowds().boxes.tolist() == [[5, 5, 15, 15], [30, 15, 40, 25], [1, 2, 15, 14]]
    assert (dataset.class_names, truth.labels[truth.iscrowd].tolist()) == (("cat", "dog", "eel"), [0, 1, 2])
    assert "point (1)" in dataset.notes[0]


@pytest.mark.parametrize("embedded", [False, True])
def test_labelmes_image_may_lie_elsewhere_or_inside(tmp_path, embedded):
    pixels, content = picture(path := tmp_path / "shots" / "a.png"), labelme_content("..\\shots\\a.png", SCENE["a.png"])
    if embedded:
        content["imageData"] = base64.b64encode(path.read_bytes()).decode()
        path.unlink()
    for given_path in (write(tmp_path / "marks" / "a.json", json.dumps(content)), tmp_path / "marks"):
        dataset = pickle.loads(pickle.dumps(load_dataset(given_path)))
        assert scene_of(dataset) == {"a.png": SCENE["a.png"]}
        assert np.array_equal(dataset[0].image.permute(1, 2, 0), pixels)


@pytest.mark.parametrize("writer", [label_studio, cvat_yolo])
def test_yolo_labels_that_were_exported_without_images(tmp_path, writer):
    for file in writer(tmp_path / "export", {f"0badf00d-{name}": own for name, own in SCENE.items()}).rglob("*.png"):
        file.unlink()
    with pytest.raises(UsageError, match="images=FOLDER"):
        load_dataset(tmp_path / "export")
    pictures(tmp_path / "shots", [*SCENE, "unseen.png"])
    assert scene_of(load_dataset(f"{tmp_path}/export,images={tmp_path}/shots")) == SCENE


def test_labelimg_keeps_the_classes_among_the_labels(tmp_path):
    shutil.move(label_studio(tmp_path) / "classes.txt", tmp_path / "labels")
    assert scene_of(load_dataset(tmp_path)) == SCENE
    for file in [*tmp_path.rglob("*.*")]:
        shutil.move(file, tmp_path)
    assert scene_of(load_dataset(tmp_path)) == scene_of(load_dataset(tmp_path / "classes.txt")) == SCENE
    write(tmp_path / "classes.txt", "cat\n\ndog\n")
    with pytest.raises(UsageError, match="line 2 is empty"):
        load_dataset(tmp_path)


def table_of(root, scene=SCENE, *, as_records=False):
    pictures(root, scene)
    names = classes_of(scene) or ["cat"]
    rows, number = hf_rows(scene, names), datasets.List(datasets.Value("float32"))
    fields = {"bbox": number, "category": datasets.ClassLabel(names=names)}
    feature = datasets.List(fields) if as_records else {key: datasets.List(own) for key, own in fields.items()}
    if as_records:
        rows = [[dict(zip(row, each, strict=True)) for each in zip(*row.values(), strict=True)] for row in rows]
    images = [{"bytes": (root / name).read_bytes(), "path": None} for name in scene]
    features = datasets.Features({"image": datasets.Image(), "objects": feature})
    return datasets.Dataset.from_dict({"image": images, "objects": rows}, features)


@pytest.mark.parametrize("as_records", [False, True])
def test_hugging_face_data_in_every_container(tmp_path, as_records):
    table = table_of(tmp_path / "pictures", as_records=as_records)
    splits = datasets.DatasetDict(train=table.select([2]), validation=table)
    table.save_to_disk(tmp_path / "saved")
    splits.save_to_disk(tmp_path / "splits")
    for name, own in splits.items():
        own.to_parquet(tmp_path / "hub" / "data" / f"{name}-00000-of-00001.parquet")
    for source in (
        table,
        table.with_format("torch"),
        splits,
        *(tmp_path / name for name in ("saved", "splits", "hub")),
    ):
        dataset = pickle.loads(pickle.dumps(load_dataset(source, boxes="xywh")))
        assert objects_in(dataset) == list(SCENE.values())
        assert np.array_equal(dataset[1].image.permute(1, 2, 0), table[1]["image"])
    assert objects_in(load_dataset(table.select([1, 0]), boxes="xywh")) == [SCENE["b.png"], SCENE["a.png"]]


def test_the_form_of_its_boxes_is_asked_for_unless_only_one_fits(tmp_path):
    with pytest.raises(UsageError, match="give the option boxes=xywh"):
        load_dataset(table_of(tmp_path))
    dataset = load_dataset(table_of(tmp_path, scattered()))
    assert (objects_in(dataset), "as xywh" in dataset.notes[0]) == (list(scattered().values()), True)


def test_an_image_folder_with_numbered_classes_and_shares(tmp_path):
    picture(tmp_path / "test" / "a.png")
    row = {"file_name": "a.png", "objects": {"bbox": [[0.5, 0.5, 0.25, 0.5]], "categories": [1]}}
    write(tmp_path / "test" / "metadata.jsonl", f"\ufeff{json.dumps(row)}\r\n\r\n")
    with pytest.raises(UsageError, match="class_names="):
        load_dataset(f"{tmp_path},boxes=cxcywh")
    dataset = load_dataset(f"{tmp_path},class_names=cat,dog,boxes=cxcywh")
    assert objects_in(dataset) == [[("dog", 3 * WIDTH / 8, HEIGHT / 4, 5 * WIDTH / 8, 3 * HEIGHT / 4)]]
    with pytest.raises(UsageError, match="line 1: the class 1 is not among"):
        load_dataset(tmp_path, class_names=["cat"], boxes="cxcywh")[0]


def test_a_table_without_objects_or_cut_short(tmp_path):
    table = table_of(tmp_path / "pictures")
    with pytest.raises(UsageError, match="one called objects, and has image"):
        load_dataset(table.remove_columns("objects"))
    table.to_parquet(file := tmp_path / "a.parquet")
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(UsageError, match=r"a\.parquet: cannot read"):
        load_dataset(file)
