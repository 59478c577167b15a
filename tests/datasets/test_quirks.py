"""What is particular to each format."""

import json
import shutil

import pytest

import art_od
from art_od import Detections, UsageError, load_dataset
from art_od.metrics.outcomes import error_rates
from art_od.metrics.precision import average_precision
from tests.datasets.writers import (
    SCENE,
    coco,
    coco_content,
    kitti,
    picture,
    pictures,
    scene_of,
    voc,
    voc_text,
    write,
    yolo,
)


@pytest.mark.parametrize(
    ("listed", "referred"),
    [(str, int), (int, str), (float, int), (int, float), (lambda n: f"n/{n}",) * 2, (lambda n: 2**70 - n,) * 2],
)
def test_coco_ids_of_any_type(tmp_path, listed, referred):
    content = coco_content()
    for each in content["images"] + content["categories"]:
        each["id"] = listed(each["id"])
    for each in content["annotations"]:
        each.update(image_id=referred(each["image_id"]), category_id=referred(each["category_id"]))
    dataset = load_dataset(coco(tmp_path, content=content))
    assert (scene_of(dataset), dataset.class_ids) == (SCENE, (listed(1), listed(2)))


def test_coco_optional_fields(tmp_path):
    content = coco_content()
    content["images"][0] = {"id": 0, "file_name": "a.png"}
    content["images"][1].update(width="64", height=48.0, image_id=1)
    content["annotations"][0].update(area=None, iscrowd=None, segmentation={"counts": "x", "size": [48, 64]})
    content["annotations"][1].update(area="7", iscrowd="1")
    dataset = load_dataset(coco(tmp_path, content=content))
    assert scene_of(dataset) == SCENE
    assert (dataset[0].truth.area.tolist(), dataset[0].truth.iscrowd.tolist()) == ([16 * 24, 7], [False, True])


@pytest.mark.parametrize(
    ("file", "folder", "prefix"),
    [
        ("annotations/instances_val2017.json", "images/val2017", ""),
        ("annotations/val.json", "valid/images", ""),
        ("annotations.json", "frames", ""),
        ("labels.json", "data", ""),
        ("result.json", "images/day", "images\\day\\"),
        ("valid/_annotations.coco.json", "valid", "C:\\Users\\Zoë\\"),
        ("annotations/instances_default.json", "images", "/home/someone/"),
        ("annotations/instances_default.json", "images", "../images/"),
    ],
)
def test_coco_layouts(tmp_path, file, folder, prefix):
    pictures(tmp_path / folder, SCENE)
    pictures(tmp_path / "train", SCENE)
    content = coco_content({prefix + name: objects for name, objects in SCENE.items()})
    for path in (write(tmp_path / file, json.dumps(content)), tmp_path):
        dataset = load_dataset(path)
        assert (scene_of(dataset), dataset.records[0].path.resolve().parent) == (SCENE, tmp_path / folder)
        assert [dataset.stem(record) for record in dataset.records] == ["a", "b", "c"]


def test_coco_never_borrows_another_image(tmp_path):
    shutil.move(coco(tmp_path / "set") / "val", tmp_path / "set" / "train")
    with pytest.raises(UsageError, match=r"a\.png: this image is missing"):
        load_dataset(tmp_path / "set")[0]
    assert scene_of(load_dataset(f"{tmp_path}/set,images={tmp_path}/set/train")) == SCENE
    for twin in ("gone/a.png", "A.png"):
        dataset = load_dataset(coco(tmp_path / "twins", content=coco_content({**SCENE, twin: []})))
        with pytest.raises(UsageError, match="missing"):
            dataset[3]


def test_cocos_captions_and_keypoints_are_passed_over(tmp_path):
    for name in ("captions_val.json", "person_keypoints_val.json"):
        write(tmp_path / "annotations" / name, '{"images": [], "annotations": []}')
    assert scene_of(load_dataset(coco(tmp_path))) == SCENE


def test_a_roboflow_parent_with_its_childs_name(tmp_path):
    content = coco_content()
    content["categories"] = [{"id": 0, "name": "cat", "supercategory": "none"}] + [
        {**each, "supercategory": "cat"} for each in content["categories"]
    ]
    dataset = load_dataset(coco(tmp_path, content=content))
    assert (dataset.class_ids, dataset.notes) == ((1, 2), [])


def test_annotations_of_an_unlisted_image_are_a_bad_image(tmp_path):
    content = coco_content()
    del content["images"][1]
    with pytest.raises(UsageError, match=r"instances_val\.json: annotations refer to the image 1"):
        list(load_dataset(coco(tmp_path, content=content)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content.pop("categories"), "categories: field required"),
        (lambda content: content.pop("annotations"), "annotations: field required"),
        (lambda content: content.update(images=[]), "no images"),
        (lambda content: content["images"][1].update(id="0"), "two images have the id 0"),
        (lambda content: content["categories"][1].update(id=1), "both 'cat' and 'dog'"),
        (lambda content: content["annotations"][0].pop("image_id"), "no image_id"),
        (lambda content: [each.update(bbox=[0.1, 0.2, 0.3, 0.4]) for each in content["annotations"]], "in pixels"),
    ],
)
def test_faults_of_a_whole_coco_file(tmp_path, change, message):
    change(content := coco_content())
    with pytest.raises(UsageError, match=rf"instances_val\.json: .*{message}"):
        load_dataset(coco(tmp_path, content=content))


def test_voc_image_sets_inside_a_devkit(tmp_path):
    root = voc(tmp_path / "VOCdevkit" / "VOC2012")
    for name, text in {"val": "a\r\nb.png\r\n", "train": "c\nd\n", "trainval": "a\n", "cat_val": "a  1\n"}.items():
        write(root / "ImageSets" / "Main" / f"{name}.txt", text)
    dataset = load_dataset(tmp_path)
    assert (list(scene_of(dataset)), "(of train, trainval, val)" in dataset.notes[0]) == (["a.png", "b.png"], True)
    with pytest.raises(UsageError, match=r"train\.txt: d has no annotation file"):
        load_dataset(root, split="train")[1]


def test_voc_parts_stale_names_and_bare_images(tmp_path):
    part = "<part><name>head</name><bndbox><xmin>9</xmin><ymin>9</ymin><xmax>12</xmax><ymax>12</ymax></bndbox></part>"
    write(voc(tmp_path) / "Annotations" / "a.xml", voc_text("b.png", SCENE["a.png"], part))
    (tmp_path / "Annotations" / "b.xml").rename(tmp_path / "Annotations" / "renamed.xml")
    picture(tmp_path / "JPEGImages" / "bare.png")
    picture(tmp_path / "JPEGImages" / "c.jpg")
    dataset = load_dataset(tmp_path)
    assert (scene_of(dataset), dataset.notes[0].endswith(": bare.png")) == (SCENE, True)


def test_voc_files_that_count_from_zero(tmp_path):
    voc(tmp_path, {"a.png": [("cat", -1, 4, 20, 30)]})
    dataset = load_dataset(tmp_path)
    assert (scene_of(dataset), "from 0" in dataset.notes[0]) == ({"a.png": [("cat", 0, 5, 20, 30)]}, True)
    assert scene_of(load_dataset(f"{tmp_path},origin=1")) == {"a.png": [("cat", -1, 4, 20, 30)]}


def test_a_difficult_object_is_neither_a_miss_nor_a_false_positive(tmp_path):
    text = voc_text("a.png", [("cat", 30, 8, 60, 40), ("cat", 4, 6, 20, 30), ("dog", 0, 32, 9, 44)])
    write(voc(tmp_path) / "Annotations" / "a.xml", text.replace("</name>", "</name><difficult>1</difficult>", 1))
    truth = load_dataset(tmp_path)[0].truth

    def score(*extra):
        """AP50, misses and false positives when these come before the two plain objects."""
        rows = [*extra, (4, 6, 20, 30, 0), (0, 32, 9, 44, 1)]
        fields = {"boxes": [row[:4] for row in rows], "labels": [row[4] for row in rows]}
        found = Detections.from_dict({**fields, "scores": [0.9] * len(extra) + [0.6] * 2})
        rates = error_rates([found], [truth], 2)
        ap50 = round(average_precision([truth], [found]).scores["ap50"])
        return ap50, rates["false_negative_rate"], rates["false_positives_per_image"]

    assert score() == score((30, 8, 60, 40, 0)) == (100, 0, 0)
    assert score((30, 8, 60, 40, 1)) == score((40, 20, 45, 25, 0)) == (75, 0, 1)


@pytest.mark.parametrize(
    "settings",
    [
        "val: images/val\ntest:\nnames:\n  1: dog\n  0: cat",
        "path: /content/elsewhere\nval: images\\val\\\nnames: [cat, dog]",
        "val: C:\\data\\images\\val\nnc: 2\nnames:\n- cat\n- dog",
        "path: images\nval: [val]\nnames: [cat, dog]",
        "val: val.txt\nnames: [cat, dog]",
        "train: gone\nminival: val.txt\nnames: [cat, dog]",
        "train: gone\nval_night: images/val\nval_size: 3\nnames: [cat, dog]",
        "val: [images/val/a.png, ./images/val/b.png, images/val/c.png]\nnames: [cat, dog]",
    ],
)
def test_yolo_data_files(tmp_path, settings):
    (yolo(tmp_path) / "data.yaml").unlink()
    write(tmp_path / "val.txt", "".join(f"./images/val/{name}\n" for name in SCENE))
    write(tmp_path / "pets.yml", settings)
    assert scene_of(load_dataset(tmp_path)) == SCENE


def test_yolo_splits_of_any_name(tmp_path):
    write(
        yolo(tmp_path) / "data.yaml", "val: images/val\nminival: [images/val/a.png]\nnight: few.txt\nnames: [cat, dog]"
    )
    write(tmp_path / "few.txt", "./images/val/b.png\n./images/val/c.png")
    assert [len(load_dataset(tmp_path, split=split)) for split in (None, "minival", "night")] == [3, 1, 2]


def test_yolo_names_stay_text_and_keypoints_are_no_polygon(tmp_path):
    write(yolo(tmp_path) / "data.yaml", "val: images/val\nnames: [no, 010]\nkpt_shape: [1, 2]")
    write(tmp_path / "labels" / "val" / "b.txt", "1.0 0.5 0.5 0.5 0.5 0.1 0.1\n")
    (tmp_path / "labels" / "val" / "c.txt").unlink()
    dataset = load_dataset(tmp_path)
    assert (dataset.class_names, "c.png" in dataset.notes[0]) == (("no", "010"), True)
    assert list(scene_of(dataset).values())[1:] == [[("010", 16, 12, 48, 36)], []]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("val: [images", "not valid YAML"),
        ("", "not a YOLO data file"),
        ("val: images/val", "'names' must list"),
        ("val: images/val\nnc: 3\nnames: [cat, dog]", "nc is 3"),
        ("train: images/val\nval: /gone/valid/images\nnames: [cat, dog]", "cannot find /gone"),
    ],
)
def test_faults_of_a_yolo_data_file(tmp_path, settings, message):
    write(yolo(tmp_path) / "data.yaml", settings)
    with pytest.raises(UsageError, match=rf"data\.yaml: .*{message}"):
        load_dataset(tmp_path)


def test_yolo_without_any_label_is_refused(tmp_path):
    shutil.rmtree(yolo(tmp_path) / "labels")
    with pytest.raises(UsageError, match="found no label files"):
        load_dataset(tmp_path)


def test_kittis_image_sets_divide_its_training_folder(tmp_path):
    pictures(kitti(tmp_path, split="training") / "testing" / "image_2", SCENE)
    pictures(tmp_path / "training" / "image_3", SCENE)
    for name, text in {"train": "a", "val": "b", "test": "a"}.items():
        write(tmp_path / "ImageSets" / f"{name}.txt", text)
    assert [record.path for record in load_dataset(tmp_path).records] == [tmp_path / "training/image_2/b.png"]
    with pytest.raises(UsageError, match="no split 'test'"):
        load_dataset(tmp_path, split="test")


def test_two_images_for_one_kitti_file_are_ambiguous(tmp_path):
    picture(kitti(tmp_path) / "val" / "image_2" / "a.jpg")
    with pytest.raises(UsageError, match=r"a\.txt: its image could be a\.jpg or a\.png"):
        load_dataset(tmp_path)[0]


def test_a_folder_of_images(tmp_path):
    for name in ("10.png", "2.JPG", "2.png", "more/2.png", ".thumbnails/2.png", "run/images/2.png"):
        picture(tmp_path / name)
    for name, text in {"notes.txt": "A box.", "meta.json": '{"by": "me"}', "run/run.sqlite": ""}.items():
        write(tmp_path / name, text)
    (tmp_path / "more" / "loop").symlink_to(tmp_path)
    dataset = load_dataset(tmp_path)
    assert [(record.id, dataset.stem(record)) for record in dataset.records] == [
        ("2.JPG", "2"),
        ("2.png", "2-2"),
        ("10.png", "10"),
        ("more/2.png", "2-3"),
    ]
    assert (dataset.annotated, len(load_dataset(tmp_path / "2.png"))) == (False, 1)


def test_a_folder_of_images_in_splits(tmp_path):
    for split in ("train", "val"):
        picture(tmp_path / split / "a.png")
    assert [load_dataset(tmp_path, split=split)[0].id for split in (None, "train")] == ["val/a.png", "train/a.png"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "A cat, photographed on 2024-01-02 at 10:11:12."),
        ("index.csv", "file,width,height\na.png,64,48"),
        ("a.png.json", '{"title": "a.png", "geoData": {"latitude": 1.5, "longitude": 2.5}}'),
        ("album.json", '{"label": "holiday", "images": [{"file_name": "a.png"}]}'),
        ("classes.txt", "cat"),
        ("clip.mp4", ""),
    ],
)
def test_a_run_without_annotations_lists_what_it_passed_over(tmp_path, name, text):
    pictures(tmp_path, SCENE)
    write(tmp_path / name, text)
    for dataset in (load_dataset(tmp_path), load_dataset(f"folder:{tmp_path}")):
        assert (len(dataset), dataset.annotated) == (3, False)
        assert dataset.notes == [f"no annotations were read, and these files were passed over: {name}"]


def test_saved_images_stay_in_the_run_folder(tmp_path, toy):
    scene = {"../../outside.png": [(toy.class_names[0], 4, 6, 20, 30)], "x" * 251 + ".png": []}
    (tmp_path / "set" / "val").mkdir(parents=True)
    root = coco(tmp_path / "set", scene)
    before = set(tmp_path.rglob("*"))
    (row,) = art_od.evaluate(toy, "noise", root, save_images=True, out=tmp_path / "run").rows
    written = [each for each in set(tmp_path.rglob("*")) - before if each.suffix == ".png"]
    assert {each.name for each in (tmp_path / "run" / row["images_dir"]).iterdir()} == {
        "outside.png",
        "x" * 200 + ".png",
    }
    assert all(each.is_relative_to(tmp_path / "run") for each in written)


def test_stray_files_do_not_make_photographs_another_format(tmp_path):
    pictures(tmp_path / "shots", SCENE)
    for name, text in {"classes.txt": "cat", "notes.txt": "", "index.parquet": "PAR1"}.items():
        write(tmp_path / name, text)
    assert load_dataset(tmp_path).notes[0].endswith("passed over: index.parquet, classes.txt, notes.txt")
