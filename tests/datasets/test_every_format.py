"""What must hold for each reader."""

import json
import pickle
import tempfile
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import art_od
from art_od.core.classes import plain_spelling
from art_od.datasets.reading import files
from art_od.run.selection import Selection
from tests.datasets.writers import (
    FORMATS,
    HEIGHT,
    SCENE,
    SCHEMES,
    WIDTH,
    coco,
    cvat,
    cvat_yolo,
    kitti,
    label_studio,
    labelme,
    scene_of,
    voc,
    write,
    yolo,
)

pytestmark = pytest.mark.parametrize("writer", FORMATS)


def span(length):
    return st.lists(st.integers(0, 4 * length), min_size=2, max_size=2, unique=True).map(sorted)


@st.composite
def scenes(draw):
    word = st.text("abcXYZéß猫", min_size=1, max_size=5)
    name = st.builds(lambda first, rest: " ".join(["k" + first, *rest]), word, st.lists(word, max_size=1))
    names = draw(st.lists(name, min_size=1, max_size=4, unique_by=plain_spelling))
    box = st.builds(
        lambda name, x, y: (name, x[0] / 4, y[0] / 4, x[1] / 4 + 1, y[1] / 4 + 1),
        st.sampled_from(names),
        span(WIDTH - 1),
        span(HEIGHT - 1),
    )
    stem = st.builds(str.__add__, st.sampled_from("aA0é"), st.text("ab01é&, .-", max_size=6).map("{}x".format))
    stems = draw(st.lists(stem, min_size=1, max_size=4, unique_by=str.casefold))
    return {stem + draw(st.sampled_from([".png", ".JPG", ".bmp"])): draw(st.lists(box, max_size=4)) for stem in stems}


@settings(derandomize=True, max_examples=20, deadline=None, database=None)
@given(scene=scenes())
def test_what_is_written_is_read_back(writer, scene):
    with tempfile.TemporaryDirectory() as folder:
        assert scene_of(art_od.load_dataset(writer(Path(folder), scene))) == scene


def annotation_files(root):
    return sorted(each for each in root.rglob("*") if each.suffix in (".json", ".xml", ".txt", ".yaml", ".names"))


def test_files_from_windows_and_macos(writer, tmp_path):
    scene = {"café au lait.PNG": SCENE["a.png"], "b.png": SCENE["b.png"]}
    root = writer(tmp_path / "archive" / "données, 2024", scene)
    for file in annotation_files(root):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
        file.rename(file.with_suffix(file.suffix.upper()))
    decomposed = unicodedata.normalize("NFD", "café au lait.png")
    for file in root.rglob("*.PNG"):
        file.rename(file.with_name(decomposed))
    for folder in [root, *(each for each in root.rglob("*") if each.is_dir())]:
        strays = {"README.txt": "Read me.", "Thumbs.db": "?", "._a.png": "?", "meta.json": "{}", "site.xml": "<map/>"}
        for name, text in strays.items():
            write(folder / name, text)
    write(root.parent / "__MACOSX" / "a.png", "?")
    for path in (root, root.parent):
        assert scene_of(art_od.load_dataset(path)) == {decomposed: SCENE["a.png"], "b.png": SCENE["b.png"]}


def test_validation_is_the_default_split(writer, tmp_path, monkeypatch):
    scenes = {split: {"a.png": [("cat", x, 6, 20, 30)]} for x, split in enumerate(("train", "valid", "test"))}
    for split, scene in scenes.items():
        root = writer(tmp_path / "set", scene, split)
    default = art_od.load_dataset(root)
    assert (scene_of(default), "'valid'" in default.notes[0]) == (scenes["valid"], True)
    assert {"valid", "obj_valid_data"} & {*default.records[0].path.parts}
    for chosen in (art_od.load_dataset(f"{root},split=test"), art_od.load_dataset(root, split="test")):
        assert (scene_of(chosen), chosen.notes, chosen.name) == (scenes["test"], [], f"{root},split=test")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link").symlink_to(root)
    spellings = ("set/", "./set/../set", "link", "set,split=VAL", f"{SCHEMES.get(writer, writer.__name__)}:set")
    assert {art_od.load_dataset(each).name for each in spellings} == {default.name}
    with pytest.raises(art_od.UsageError, match="no split 'dev'; it has test, train, valid"):
        art_od.load_dataset(root, split="dev")
    for source, options in ((root, {"spilt": "test"}), (f"{root},spilt=test", {})):
        with pytest.raises(art_od.UsageError, match="spilt"):
            art_od.load_dataset(source, **options)


def test_spellings_of_a_class_merge(writer, tmp_path):
    scene = {"a.png": [("Traffic Light", 4, 6, 20, 30), ("traffic_light", 2, 2, 9, 9)]}
    dataset = art_od.load_dataset(writer(tmp_path, scene))
    assert (dataset.class_names, dataset[0].truth.labels.tolist()) == (("Traffic Light",), [0, 0])
    assert "merged" in dataset.notes[0]


def test_images_with_one_stem_stay_apart(writer, tmp_path):
    scene = {"x/a.png": SCENE["a.png"], "y/a.png": SCENE["b.png"], "a-2.png": []}
    dataset = art_od.load_dataset(writer(tmp_path, scene))
    counts = {"/".join(record.path.parts[-2:]): len(record.truth) for record in dataset.records}
    assert (counts["x/a.png"], counts["y/a.png"]) == (2, 1)
    assert sorted(map(dataset.stem, dataset.records)) == ["a", "a-2", "a-3"]


def assert_only_one_is_bad(root, message):
    dataset = art_od.load_dataset(root)
    selection = Selection(dataset, skip_bad_images=True)
    assert [image.record.path.name for image in selection.images] == ["a.png", "c.png"]
    (bad,) = set(range(3)) - {dataset.records.index(image.record) for image in selection.images}
    for use in (lambda: dataset.inspect(dataset.records[bad]), lambda: dataset[bad]):
        with pytest.raises(art_od.UsageError, match=message) as raised:
            use()
        assert (selection.skipped, "\n" in str(raised.value)) == ([str(raised.value)], False)
        assert str(root) in str(raised.value)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (Path.unlink, "missing"),
        (lambda file: file.write_bytes(file.read_bytes()[:-500]), r"b\.png: cannot read"),
        (lambda file: file.write_bytes(b""), r"b\.png: cannot read"),
    ],
)
def test_a_bad_image_concerns_only_itself(writer, tmp_path, damage, message):
    damage(next(writer(tmp_path).rglob("b.png")))
    assert_only_one_is_bad(tmp_path, message)


def test_a_box_of_negative_size_concerns_only_its_image(writer, tmp_path):
    if writer is labelme:
        pytest.skip("its corners may come in any order")
    assert_only_one_is_bad(writer(tmp_path, {**SCENE, "b.png": [("dog", 30, 2, 28, 12)]}), "negative")


def test_a_box_outside_concerns_only_its_image(writer, tmp_path):
    assert_only_one_is_bad(writer(tmp_path, {**SCENE, "b.png": [("dog", 300, 2, 310, 12)]}), "outside|shares")


ROW_FAULTS = {
    coco: [
        ('"image_id": 1,\n   "category_id": 2', '"image_id": 1, "category_id": 9', "image 1: .*category_id 9"),
        ("    8,\n    10\n", '8, "wide"', "image 1: .*bbox"),
        ("    8,\n    10\n", "8, NaN", "image 1: .*finite"),
        ('"image_id": 1,', '"image_id": 1, "attributes": {"rotation": 30.0},', "rotated"),
        ('"b.png",\n   "width": 64', '"b.png", "width": 65', "64x48, but its record says 65x48"),
        ('"b.png",\n   "width": 64', '"b.png", "width": "wide"', "not a size"),
        ('"file_name": "b.png",', "", "no file_name"),
    ],
    voc: [
        ("</annotation>", "", r"b\.xml: this is not valid XML"),
        ("<xmax>10", "<xmax>1,5", r"b\.xml: object 1: <xmax>: '1,5'"),
        ("<name>dog</name>", "", "no <name>"),
        ("</name>", "</name><difficult>maybe</difficult>", "difficult"),
        ("<width>64", "<width>65", "64x48, but its record says 65x48"),
    ],
    yolo: [
        ("1 ", "2 ", r"b\.txt: line 1: the class 2 is out of range"),
        ("1 ", "-1 ", "out of range"),
        ("1 ", "0.5 ", "out of range"),
        ("\n", " 0.9\n", "not 5 numbers"),
        ("0.125", "0,125", "'0,125' is not a number"),
        ("0.125", "nan", "not a number"),
        ("1 ", "#REF! ", "'#REF!' is not a number"),
    ],
    kitti: [(" 9 0\n", "\n", r"b\.txt: line 1: .* 12 numbers"), (" 10 ", " ten ", "'ten' is not a number")],
    labelme: [
        ("{", "{{", r"b\.json: this is not valid JSON"),
        ('"rectangle"', '"rectangel"', "did you mean 'rectangle'"),
        ("     10,", '"ten",', r"b\.json: .*shapes\.0\.points"),
        ('"imageWidth": 64', '"imageWidth": 65', "64x48, but its record says 65x48"),
    ],
    cvat: [
        ('xbr="10"', 'xbr="1,5"', r"image b\.png: <box> xbr: '1,5'"),
        ('xbr="10"', 'xbr="10" rotation="30.0"', "rotated"),
        ('"b.png" width="64"', '"b.png" width="65"', "64x48, but its record says 65x48"),
    ],
}
ROW_FAULTS[label_studio] = ROW_FAULTS[cvat_yolo] = ROW_FAULTS[yolo]


def test_a_faulty_row_concerns_only_its_image(writer, tmp_path):
    (file,) = [
        each for each in annotation_files(writer(tmp_path)) if each.stem in ("b", "instances_val", "annotations")
    ]
    text = file.read_text()
    for old, new, message in ROW_FAULTS[writer]:
        assert old in text
        file.write_text(text.replace(old, new, 1))
        assert_only_one_is_bad(tmp_path, message)


def test_an_oversized_annotation_file_is_refused_unread(writer, tmp_path):
    (file,) = [
        each for each in annotation_files(writer(tmp_path)) if each.stem in ("b", "instances_val", "annotations")
    ]
    with file.open("ab") as stream:
        stream.truncate(
            2 * 2**30 + 1 if writer in (coco, cvat) else files.MAX_TEXT_BYTES + 1
        )  # Sparse: it takes no space.
    with pytest.raises(art_od.UsageError, match=f"{file.name}: .* over the limit"):
        list(art_od.load_dataset(tmp_path))


def test_a_data_set_can_be_sent_to_a_worker(writer, tmp_path):
    dataset = art_od.load_dataset(writer(tmp_path))
    assert scene_of(pickle.loads(pickle.dumps(dataset))) == SCENE
    assert dataset.records[1].truth.boxes.untyped_storage().nbytes() == 16


def test_the_command_lists_what_it_skipped_and_which_split_it_read(writer, tmp_path, cli, toy, toy_spec):
    scene = {name: [(toy.class_names[0], 4, 6, 20, 30)] for name in SCENE}
    root = writer(writer(tmp_path / "set", scene, "train"), scene, "valid")
    next(each for each in root.rglob("c.png") if {"valid", "obj_valid_data"} & {*each.parts}).unlink()
    command = ("evaluate", "--victim", toy_spec, "--attack", "noise", "--data", root)
    assert cli(*command)[0] == 2
    assert cli(*command, "--skip-bad-images", "--out", "run")[0] == 0
    (row,) = json.loads(Path("run/results.json").read_text())["rows"]
    assert (row["images"], len(row["skipped_images"]), "'valid'" in row["data_notes"][0]) == (2, 1, True)
