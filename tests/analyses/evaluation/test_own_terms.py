"""The deployed threshold, chosen classes, the list of objects, and a notebook's helpers."""

import contextlib
import csv
import io
import json
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import art_od
from art_od import UsageError
from art_od.attacks import Attack, AttackInfo


def by_pycocotools(data, results, *, above=0.0, names=None):
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(data / "annotations" / "instances_val.json")
        found = truth.loadRes([each for each in json.loads(results.read_text()) if each["score"] > above])
        evaluation = COCOeval(truth, found, "bbox")
        evaluation.params.catIds = truth.getCatIds(catNms=names or [])
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    matches = np.hstack([each["dtMatches"][0] for each in evaluation.evalImgs if each and each["aRng"] == [0, 1e10]])
    return evaluation.stats[1], (matches > 0).sum(), (matches == 0).sum(), len(truth.anns)


def test_recall_precision_and_false_alarms_are_pycocotools_matches(cli, toy_spec, toy_data, tmp_path, monkeypatch):
    command = ("evaluate", "--victim", toy_spec, "--data", toy_data, "--out", "run", "--epsilon", 4)
    assert "deployed" not in cli(*command)[1]
    monkeypatch.setattr(Attack, "generate", None)  # Another threshold needs no new attack.
    assert "At the deployed threshold" in cli(*command, "--confidence", 0.3)[1]
    cli("report", "run")
    (row,) = json.loads((tmp_path / "run" / "results.json").read_text())["rows"]
    for side, word in (("clean", "clean"), ("adversarial", "auto")):
        (path,) = (tmp_path / "run" / "coco").glob(f"*--{word}--*")
        _, hits, false, objects = by_pycocotools(toy_data, path, above=0.3)
        figures = [row[side][name] for name in ("recall", "precision", "false_positives_per_image")]
        assert false and figures == pytest.approx([100 * hits / objects, 100 * hits / (hits + false), false / 4])


@pytest.mark.parametrize("annotations", [True, False])
def test_only_the_chosen_classes_are_attacked_and_scored(annotations, cli, toy, toy_data, tmp_path):
    data, seen = art_od.load_dataset(toy_data), set()
    counts = Counter(data.class_names[label] for record in data.records for label in record.truth.labels.tolist())
    (name, _), *others = counts.most_common()

    class Watching(Attack):
        info = AttackInfo(uses_annotations=annotations)

        def perturb(self, batch):
            seen.update(toy.class_names[label] for label in batch.references[0].labels.tolist())
            return batch.images + batch.uniform(-self.bound, self.bound)

    (row,) = art_od.evaluate(toy, Watching, data, classes=name.upper(), out=tmp_path / "run").rows
    assert others and seen == {name} == set(row["per_class"]) and (row["classes"], row["standard"]) == ([name], False)
    assert row["unmatched_classes"] == {"detector": [], "data": []}
    cli("report", "run")
    (path,) = (tmp_path / "run" / "coco").glob("*--Watching--*")
    assert row["adversarial"]["ap50"] == pytest.approx(100 * by_pycocotools(toy_data, path, names=[name])[0])
    assert len(art_od.evaluate(toy, Watching, data, out=tmp_path / "run").worst_cases) == 2 and seen == set(counts)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--classes", "persn"], "did you mean 'person'"),
        (["--classes", ","], "takes names"),
        (["--confidence", 50], "confidence"),
    ],
)
def test_mistakes_are_named(options, cause, cli, toy_spec, toy_data):
    status, _, error = cli("evaluate", "--victim", toy_spec, "--data", toy_data, *options)
    assert status == 2 and cause in error


def test_the_list_of_objects_adds_up_to_the_rows(toy, toy_data, tmp_path):
    victim, protocol = toy.with_changes(name="=toy"), art_od.Protocol(epsilon=4)
    rows = art_od.evaluate(victim, ["auto", "noise"], toy_data, protocol=protocol, out=tmp_path).rows
    with (tmp_path / "tables" / "objects.csv").open(encoding="utf-8-sig") as file:
        lines = list(csv.DictReader(file))
    objects = len(json.loads((toy_data / "annotations" / "instances_val.json").read_text())["annotations"])
    assert len(lines) == 2 * objects and {line["victim"] for line in lines} == {"'=toy"}
    for row in rows:
        fates = Counter(line["fate"] for line in lines if line["row"] == row["id"])
        assert {name: 100 * count / objects for name, count in fates.items()} == pytest.approx(
            {name: share for name, share in row["outcomes"].items() if share and name != "invented_per_image"}
        )
    assert all(
        float(line["score_before"]) > 0.5 and (line["fate"] == "kept") == (float(line["score_after"]) > 0.5)
        for line in lines
    )


def test_rows_become_a_table(toy, toy_data):
    result = art_od.evaluate(toy, ["auto", "noise"], toy_data)
    table = result.to_dataframe().set_index("attack")
    assert table.loc["noise", "adversarial_ap50"] == result.rows[1]["adversarial"]["ap50"] and table.shape[1] < 150


def test_draw_takes_an_image_in_any_usual_form(photo, tmp_path):
    found = {"boxes": [[40, 60, 120, 150], [150, 100, 200, 200]], "labels": [1, 0], "scores": [0.9, 0.2]}
    levels = np.uint8(np.round(255 * photo[0].transpose(1, 2, 0)))
    Image.fromarray(levels).save(path := tmp_path / "photo.png")
    forms = photo, torch.from_numpy(photo[0]), levels, np.float32(levels), Image.fromarray(levels), path, str(path)
    first, *others = (np.asarray(art_od.draw(form, [found], ["cat", "dog"], confidence=0.5)) for form in forms)
    changed = (first != levels).any(2)
    assert all(np.array_equal(first, each) for each in others)
    assert changed[150, 40:120].all() and not changed[151:].any() and not changed[:, :40].any()
    assert (np.asarray(art_od.draw(photo, found)) != levels)[200, 150:200].any()
    with pytest.raises(UsageError, match="only 1 class names"):
        art_od.draw(photo, found, ["cat"])


def test_chosen_classes_are_another_setting_even_if_the_detector_has_no_others(toy, toy_data, tmp_path):
    data = art_od.load_dataset(toy_data)
    name = data.class_names[data.records[0].truth.labels[0]]
    narrow = toy.with_changes(class_names=tuple(each if each == name else f"no {each}" for each in toy.class_names))
    for classes in (None, [name]):
        result = art_od.evaluate(
            narrow, "auto", data, classes=classes, protocol=art_od.Protocol(epsilon=4), out=tmp_path
        )
    every, chosen = result.rows
    assert every["setting"] != chosen["setting"] and len(result.worst_cases) == 2
    differences = art_od.compare(tmp_path, tmp_path).differences
    figures = [each["old"] for each in differences if each["figure"] == "clean_pooled_ap50"]
    assert figures == pytest.approx([row["clean"]["pooled_ap50"] for row in (every, chosen)])
    assert figures[0] < figures[1]
