import json
import shutil
from collections import Counter

import pytest
from PIL import Image

import art_od
from art_od.datasets.formats.apricot import patch_boxes
from art_od.metrics.fooling import size_group

# Photos; circle, square; small, medium, large; head-on, angled, severe: the Count column of the paper's Table 2.
PUBLISHED = {
    "frcnn": [344, 180, 164, 333, 9, 2, 126, 209, 9],
    "ssd": [331, 156, 175, 297, 22, 12, 141, 188, 1],
    "retinanet": [336, 170, 166, 317, 16, 3, 127, 204, 5],
}
GROUPS = ["all", "circle", "square", "small", "medium", "large", "head-on", "angled", "severe"]


@pytest.fixture
def sample(shared):
    return shared / "data" / "apricot-sample"


@pytest.fixture
def copy(sample, tmp_path):
    return shutil.copytree(sample / "thumbnails", tmp_path / "APRICOT", copy_function=shutil.copyfile)


def counts(data):
    counted = Counter()
    for record, (box,) in zip(data.records, patch_boxes(data), strict=True):
        patch = data.patches[record.id]
        counted.update(
            (patch.model, group) for group in ("all", patch.shape, size_group(box, record.size), patch.angle)
        )
    return {model: [counted[model, group] for group in GROUPS] for model in PUBLISHED}


def test_the_papers_counts_are_reproduced(sample):
    data = art_od.load_dataset(sample / "annotations-v1.0", split="all")
    assert counts(data) == PUBLISHED
    assert [record.path.name for record in data.records if data.patches[record.id].angle is None] == ["sms7_5.jpg"]
    assert sum(patch.warped for patch in data.patches.values()) == 262
    assert {patch.target for patch in data.patches.values() if patch.name in ("frc1", "sms1")} == {"apple"}
    assert sum(len(record.truth) for record in data.records) == 825 + 3229
    assert [len(art_od.load_dataset(f"{sample}/annotations-v1.0{end}")) for end in ("", ",split=dev")] == [873, 138]


@pytest.mark.parametrize("kinds", [("all", "patch", "coco"), ("all",)])
def test_release_1_1_reads_the_same(sample, tmp_path, kinds):
    (tmp_path / "Annotations").mkdir()
    for split in ("dev", "test"):
        patches, both, objects = (
            json.loads((sample / "annotations-v1.0" / f"{start}_annotations_{split}.json").read_text())
            for start in ("apricot", "coco_apricot", "coco_exclusiveapricot")
        )
        files = {"patch": patches, "coco": objects, "all": both | {key: patches[key] for key in ("patches", "models")}}
        for kind in kinds:
            (tmp_path / "Annotations" / f"apricot_{split}_{kind}_annotations.json").write_text(json.dumps(files[kind]))
    assert counts(art_od.load_dataset(tmp_path, split="all")) == PUBLISHED


def test_photographs_decode_to_their_records(sample):
    (photo,) = art_od.load_dataset(sample / "full-size")
    assert photo.image.shape == (3, 4032, 3024)
    alone = art_od.load_dataset(sample / "thumbnails" / "Annotations" / "apricot_annotations_test.json")
    assert [len(each.truth) for each in alone] == [1] * 42 and len(alone.patches) == 42


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_read_the_same(sample, copy, encoding):
    for file in (copy / "Annotations").iterdir():
        file.write_text(json.dumps(json.loads(file.read_text()), indent=1), encoding, newline="\r\n")
    (copy / "Images" / "test" / "Thumbs.db").write_bytes(b"clutter")
    (copy / "Images").rename(copy / "images")
    data = art_od.load_dataset(copy)
    assert data.patches == art_od.load_dataset(sample / "thumbnails").patches and data[0].image.shape[0] == 3


def test_faults_are_named(copy):
    data = art_od.load_dataset(copy)
    Image.new("RGB", (10, 10)).save(data.records[0].path)
    with pytest.raises(art_od.UsageError, match="its record says"):
        data[0]
    both = copy / "Annotations" / "coco_apricot_annotations_test.json"
    content = json.loads(both.read_text())
    content["annotations"][0]["bbox"][2] = "N/A"
    both.write_text(json.dumps(content))
    with pytest.raises(art_od.UsageError, match=r"annotations\.0"):
        patch_boxes(art_od.load_dataset(copy))
    file = copy / "Annotations" / "apricot_annotations_test.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"models": []}))
    with pytest.raises(art_od.UsageError, match=r"apricot_annotations_test\.json: this does not describe patches"):
        art_od.load_dataset(copy)


def test_numbers_as_text_read_the_same(sample, copy):
    def as_text(value):
        if isinstance(value, dict):
            return {key: as_text(each) for key, each in value.items()}
        return [*map(as_text, value)] if isinstance(value, list) else value if value is None else str(value)

    for file in (copy / "Annotations").iterdir():
        file.write_text(json.dumps(as_text(json.loads(file.read_text()))))
    ours, theirs = art_od.load_dataset(copy), art_od.load_dataset(sample / "thumbnails")
    assert list(ours.patches.values()) == list(theirs.patches.values()) and len(ours.patches) == 42
    assert [each.tolist() for each in patch_boxes(ours)] == [each.tolist() for each in patch_boxes(theirs)]
