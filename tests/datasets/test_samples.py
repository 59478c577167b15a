"""Real files of each format, against readers that are not ours."""

import contextlib
import io
import json
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from torchvision.datasets import VOCDetection
from torchvision.ops import box_convert

import art_od
from art_od.metrics.precision import average_precision


@pytest.fixture
def formats(shared):
    return shared / "data" / "formats"


@pytest.mark.parametrize(
    ("folder", "file"),
    [
        ("coco-sample", "annotations/instances_val2017.json"),
        ("formats/cvat-coco", "annotations/instances_default.json"),
        ("formats/roboflow-coco", "valid/_annotations.coco.json"),
    ],
)
@pytest.mark.parametrize("by_file", [False, True])
def test_coco_agrees_with_pycocotools(shared, folder, file, by_file):
    root = shared / "data" / folder
    with contextlib.redirect_stdout(io.StringIO()):
        reference = COCO(root / file)
    dataset = art_od.load_dataset(root / file if by_file else root)
    assert [record.id for record in dataset.records] == sorted(reference.imgs)
    assert list(dataset.class_names) == [reference.cats[each]["name"] for each in dataset.class_ids]
    for record in dataset.records:
        image, expected, truth = reference.imgs[record.id], reference.imgToAnns[record.id], record.truth
        assert (record.path.name, dataset.inspect(record)[0]) == (image["file_name"], (image["height"], image["width"]))
        boxes = box_convert(torch.tensor([each["bbox"] for each in expected]).reshape(-1, 4), "xywh", "xyxy")
        torch.testing.assert_close(truth.boxes, boxes.float())
        assert [dataset.class_ids[label] for label in truth.labels] == [each["category_id"] for each in expected]
        assert truth.iscrowd.tolist() == [bool(each["iscrowd"]) for each in expected]
        assert truth.area.tolist() == pytest.approx([each["area"] for each in expected])


def test_roboflows_parent_category_is_no_class(formats):
    assert art_od.load_dataset(formats / "roboflow-coco").class_names == ("corner", "front", "rear", "side")


def test_voc_agrees_with_torchvision(formats):
    dataset = art_od.load_dataset(formats / "voc")
    assert len(dataset) == 4
    for sample in dataset:
        root = ElementTree.parse(formats / "voc" / "Annotations" / f"{sample.id}.xml").getroot()
        parsed = VOCDetection.parse_voc_xml(root)["annotation"]
        corners = [[int(each["bndbox"][key]) for key in ("xmin", "ymin", "xmax", "ymax")] for each in parsed["object"]]
        assert (sample.truth.boxes + torch.tensor([1, 1, 0, 0])).tolist() == corners
        assert [dataset.class_names[i] for i in sample.truth.labels] == [each["name"] for each in parsed["object"]]
        assert sample.truth.iscrowd.tolist() == [each["difficult"] == "1" for each in parsed["object"]]
        assert sample.image.shape == (3, int(parsed["size"]["height"]), int(parsed["size"]["width"]))


@pytest.mark.parametrize("inner", ["", "data.yaml", "valid"])
def test_yolo_boxes_and_polygons(formats, inner):
    dataset = art_od.load_dataset(formats / "yolo" / inner)
    assert (dataset.name, dataset.class_names) == (f"{formats / 'yolo'},split=val", ("bollard", "car", "person"))
    assert [len(sample.truth) for sample in dataset] == [5, 3, 6, 1]
    for record in dataset.records:
        rows = (formats / "yolo/valid/labels" / f"{record.path.stem}.txt").read_text().splitlines()
        for row, label, box in zip(rows, record.truth.labels, record.truth.boxes, strict=True):
            first, *values = map(float, row.split())
            points = np.reshape(values, (-1, 2)) * Image.open(record.path).size
            as_box = box_convert(torch.tensor(points[:2].ravel()), "cxcywh", "xyxy").tolist()
            assert label == first
            assert box.tolist() == pytest.approx(as_box if len(points) == 2 else [*points.min(0), *points.max(0)])


def test_yolos_faulty_test_split_and_absent_training_split(formats):
    with pytest.raises(art_od.UsageError, match=r"35_png.*\.txt: line 1: the class 3 is out of range"):
        art_od.load_dataset(f"{formats / 'yolo'},split=test")[0]
    with pytest.raises(art_od.UsageError, match=r"data\.yaml: cannot find \.\./train/images"):
        art_od.load_dataset(formats / "yolo", split="train")


def test_kittis_dont_care_regions_excuse_every_class(formats):
    dataset = art_od.load_dataset(formats / "kitti")
    assert dataset.class_names == ("Car", "Cyclist", "Misc", "Truck")
    truths, found = [sample.truth for sample in dataset], []
    for record in dataset.records:
        table = np.loadtxt(formats / "kitti/training/label_2" / f"{record.id}.txt", str)
        boxes, cared = table[:, 4:8].astype(np.float32), table[:, 0] != "DontCare"
        labels = [dataset.class_names.index(name) for name in table[cared, 0]]
        assert record.truth.without_crowds().boxes.tolist() == boxes[cared].tolist()
        # One more confident detection of a different class in each region.
        fields = {"boxes": np.vstack([boxes[cared], boxes[~cared]]), "labels": labels + list(range((~cared).sum()))}
        found.append(art_od.Detections.from_dict({**fields, "scores": np.where(np.sort(~cared), 0.9, 0.5)}))
    assert average_precision(truths, found).scores["ap50"] == pytest.approx(100)
    assert average_precision([truth.without_crowds() for truth in truths], found).scores["ap50"] < 90


def test_a_folder_of_several_data_sets_names_their_annotations(formats):
    with pytest.raises(art_od.UsageError, match="looks like annotations"):
        art_od.load_dataset(formats)
    dataset = art_od.load_dataset(f"folder:{formats}")
    assert not dataset.annotated and all(name in dataset.notes[0] for name in ("data.yaml", "instances_default.json"))


def test_a_twelve_megapixel_photograph(shared):
    root = shared / "data" / "apricot-sample" / "full-size"
    file = root / "Annotations" / "apricot_annotations_test.json"
    (image,) = json.loads(file.read_text())["images"]
    assert art_od.load_dataset(file)[0].image.shape == (3, image["height"], image["width"])
