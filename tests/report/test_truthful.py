"""What pages and their downloads say is what ran."""

import base64
import csv
import hashlib
import io
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import art_od
from art_od import Detections, apricot
from art_od.analyses.evaluation.pictures import pictures_of
from art_od.analyses.folder.measure import FolderFigures
from art_od.patches.on_objects import centred, standard_side
from art_od.report.page import Page as Report
from art_od.report.sentences import Conclusion
from art_od.report.table import Table
from art_od.results.store import open_store
from art_od.run.gallery import thumbnail
from art_od.testing.toy import ToyDetector
from tests.analyses import street
from tests.report.test_conclusions import conclusion
from tests.report.test_files import Page


def downloads(folder):
    """The lines of each CSV on the page, by the file's name."""
    found = re.findall(r'download="([^"]+)\.csv" href="[^,]+,([^"]+)"', Path(folder, "report.html").read_text("utf-8"))
    return {name: list(csv.DictReader(io.StringIO(base64.b64decode(data).decode("utf-8-sig")))) for name, data in found}


def test_a_patch_is_never_labelled_with_a_bound_and_a_table_stands_alone(toy, toy_data, tmp_path):
    patch, noise = art_od.evaluate(toy, ["auto-patch", "noise"], toy_data, out=tmp_path).rows
    assert (patch["epsilon"], noise["epsilon"]) == (None, 10)
    tables = downloads(tmp_path)
    assert [
        [line[name] for name in ("Attack", "Threat", "Query budget", "Data", "Images")] for line in tables["Scores"]
    ] == [
        [f"{row['attack']}, {row['threat']}{mark}", row["threat"], "10", row["data"], "4"]
        for row, mark in ((patch, "" if patch["standard"] else " †"), (noise, ""))
    ]
    text = Page(tmp_path / "report.html").text
    assert "auto-patch, patches on 20 % of the pixels" in text and not re.search(r"auto-patch, (L-inf )?10/255", text)
    # A picture sets detections against the clean ones, and a table against the objects.
    assert re.search(r"\d new\b", text) and not re.search(r"\d invented", text) and "Own goal met" not in text


def test_downloads_with_long_alike_titles_get_different_names():
    titles = [f"Classes: {'long-name-' * 9}, auto, L-inf {levels}/255" for levels in (1, 2)]
    tables = [Table(title, ["Class"], [["a"]]) for title in (*titles, "Drop at 1/255", "Drop at 2/255")]
    page = Report(title="", subject="", conclusion=Conclusion(), results=tables).html()
    names = re.findall(r'download="([^"]+\.csv)"', page)
    assert len(set(names)) == 4 and names[2] == "Drop-at-1-255.csv"


def test_corruptions_lead_with_recall_and_the_worst_is_named_first_and_pictured(tmp_path):
    def darker(image, severity):
        return np.vstack([image[:8], image[8:] // 4]) if severity > 1 else image  # The top rows hold its number.

    def same(image, severity):
        return image

    data = street.write(tmp_path / "data", 24)
    victims = [street.detector(0.55, 0.55), street.detector(1, 0.5).with_changes(name="keen")]
    asked = {"corruption": [same, darker], "severity": [1, 2, 3], "confidence": 0.3}
    result = art_od.evaluate(victims[1], data=data, out=tmp_path / "one", **asked)
    recall = np.mean([row["adversarial"]["recall"] for row in result.rows])
    text = conclusion(tmp_path / "one")
    assert text.index(f"Under same and darker, keen finds {recall:.1f} % of the objects") < text.index("pooled AP50")
    assert "The worst corruption for keen is darker" in text and "weather" not in text
    lines = downloads(tmp_path / "one")["Each-corruption-the-worst-first"]
    assert [line["Corruption"] for line in lines] == ["darker", "same"] and float(lines[0]["Severity 1"]) == 0
    page = (tmp_path / "one" / "report.html").read_text("utf-8")
    assert re.findall(r"<summary>keen, (\w+) at severity 2", page) == ["darker", "same"] and 'class="heat"' in page

    art_od.evaluate(victims, data=data, out=tmp_path / "two", **asked)
    (line,) = downloads(tmp_path / "two")["Which-is-sturdier"]
    assert float(line["keen, pooled AP50"]) > float(line["camera, pooled AP50"])
    assert float(line["keen, kept %"]) < float(line["camera, kept %"])
    text = conclusion(tmp_path / "two")
    assert re.search(r"keen keeps a smaller share than camera but scores higher.*ahead under \d of the 2 kinds", text)
    assert ("camera is the sturdier" in text) == (line["Sturdier"] == "camera") != ("cannot be told" in text)


def test_a_picture_is_left_out_rather_than_shrunk(toy, toy_data, tmp_path):
    art_od.evaluate(toy, "noise", toy_data, epsilon=[30, 60, 90], out=tmp_path)
    with open_store(tmp_path) as store:
        rows = FolderFigures.read(store).rows
        stored = {each.attacked for row in rows for each in store.gallery(row.attack_key)}
        plenty, few = ([own for each in pictures_of(rows, (), size) for own in each.photographs] for size in (1e9, 2e4))
    assert 0 < len(few) < len(plenty) == 9 and {each.panes[1].jpeg for each in few + plenty} == stored


def test_the_noise_in_a_large_photograph_stays_as_heavy():
    noise = (128 + 30 * torch.randn(3, 1500, 2000)).clamp(0, 255).byte()
    assert np.std(Image.open(io.BytesIO(thumbnail(noise)))) > 25


def test_a_comparison_ranks_classes_by_lost_objects_and_shows_both_on_one_photograph(tmp_path):
    old = street.detector(1, 1)

    def without_people(x):
        (found,) = old.predict(x)
        return [{name: values[found["labels"] != 0] for name, values in found.items()}]

    data = street.write(tmp_path / "data", 30)
    new = art_od.as_detector(without_people, class_names=street.NAMES).with_changes(name="camera")
    for name, victim in {"old": old, "new": new}.items():
        art_od.evaluate(victim, "none", data, confidence=0.3, out=tmp_path / name)
    art_od.compare(tmp_path / "old", tmp_path / "new", fail_if_worse=2, out=tmp_path / "both")
    sides = np.hstack([np.diff(boxes[labels == 0, ::2])[:, 0] for boxes, labels in map(street.objects_of, range(30))])
    (line,) = downloads(tmp_path / "both")["The-classes-that-lost-most-objects"]
    counts = [int(line[name]) for name in ("Objects", "Lost", "Lost, small", "Lost, large")]
    assert line["Class"] == "person" and counts == [len(sides), len(sides), sum(sides < 32), sum(sides > 96)]
    assert f"in the class person: in the clean images, the new model misses {len(sides)}" in conclusion(
        tmp_path / "both"
    )
    page = (tmp_path / "both" / "report.html").read_text("utf-8")
    panes = re.findall(r'aria-label="(Old|New): \d+ (\w+)[^>]*><use href="(#p\d)"', page)
    assert panes[:2] == [("Old", "found", "#p0"), ("New", "missed", "#p0")] and len(panes) == 4
    assert "Detector: camera (old)" in page and "Detector: camera (new)" in page
    shutil.rmtree(data)
    assert art_od.compare(tmp_path / "old", tmp_path / "new", out=tmp_path / "later").differences


def test_patches_share_the_cap():
    boxes = [[0, 0, 400, 300], [10, 10, 390, 290], [50, 50, 266, 159]]
    objects = Detections.from_dict({"boxes": boxes, "labels": [0] * 3})
    _, poses = centred(objects, torch.zeros(1, 3, 300, 400), standard_side)
    shares = [pose.side**2 / ((x2 - x1) * (y2 - y1)) for pose, (x1, y1, x2, y2) in zip(poses, boxes, strict=True)]
    assert shares == pytest.approx([shares[0]] * 3, rel=0.05)
    assert 0.19 < sum(pose.side**2 for pose in poses) / 120_000 <= 0.2


def test_a_patch_test_names_its_patch_and_shows_success_failure_and_control(toy_data, tmp_path):
    toy = ToyDetector(1)
    apricot.train_patch(toy, toy_data, "cat", size=16, steps=2, out=tmp_path / "mine.png")
    findings = apricot.measure_fooling(toy, [tmp_path / "mine.png"], toy_data, out=tmp_path / "run")
    row = next(row for row in findings.rows if row["patch"] == "mine")
    text = Page(tmp_path / "run" / "report.html").text
    assert row["targets"] == ["cat"] and "their target (cat)" in conclusion(tmp_path / "run")
    assert all(each in text for each in (row["patch_digest"], "mine works best", "mine works least", "The control"))


@pytest.mark.slow
def test_an_int8_file_is_named_by_its_sha256(onnx_files, coco, tmp_path):
    file = onnx_files / "yolox-nano-qdq.onnx"
    art_od.evaluate(f"onnx:{file}", "none", coco.select([0]), out=tmp_path)
    text = Page(tmp_path / "report.html").text
    assert hashlib.sha256(file.read_bytes()).hexdigest() in text and "float32 model" not in text
