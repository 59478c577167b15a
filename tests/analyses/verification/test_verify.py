import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import art_od
from art_od.testing.toy import ToyDetector
from tests.analyses import street

DIM = {"corruption": "dim", "severity": 3}
STREET = "python:tests.analyses.street:detector"
RANGES = {(): [0, 1e10], ("small",): [0, 32**2], ("medium", "large"): [32**2, 1e10]}


def by_pycocotools(data, change, classes, sizes, images):
    """Recall, precision and false alarms at 0.4, and the AP50 of one curve over all classes."""
    truth, victim, results = COCO(data / "annotations" / "instances_val.json"), street.detector(), []
    for sample in art_od.load_dataset(data):
        pixels = change(sample.image.permute(1, 2, 0).numpy()).transpose(2, 0, 1)
        (found,) = victim.predict(np.ascontiguousarray(pixels[None]).astype(np.float32) / 255)
        for (x1, y1, x2, y2), label, score in zip(*(each.tolist() for each in found.values()), strict=True):
            box = [x1, y1, x2 - x1, y2 - y1]
            results.append({"image_id": sample.id, "category_id": label + 1, "bbox": box, "score": score})
    scorer = COCOeval(truth, truth.loadRes(results), "bbox")
    vars(scorer.params).update(imgIds=images, iouThrs=[0.5], areaRng=[RANGES[sizes]], areaRngLbl=["all"], maxDets=[100])
    scorer.params.catIds = [street.NAMES.index(name) + 1 for name in classes or street.NAMES]
    scorer.evaluate()
    matched = list(filter(None, scorer.evalImgs))
    scores, is_hit, is_ignored = (
        np.hstack([np.ravel(each[key]) for each in matched]) for key in ("dtScores", "dtMatches", "dtIgnore")
    )
    objects = sum((each["gtIgnore"] == 0).sum() for each in matched)
    sure = is_hit[(scores > 0.4) & (is_ignored == 0)] > 0
    # As the images of one class, all matches give one curve.
    scorer._paramsEval.catIds, scorer._paramsEval.imgIds = [1], list(range(len(matched)))
    scorer.params, scorer.evalImgs = scorer._paramsEval, matched
    scorer.accumulate()
    figures = {
        "recall": 100 * sure.sum() / objects,
        "precision": 100 * sure.mean(),
        "false_alarms": (~sure).sum() / len(images),
        "pooled_ap50": 100 * scorer.eval["precision"].mean(),
    }
    return figures, objects


def test_each_measure_of_each_slice_equals_that_of_pycocotools(verify, data):
    slices = [([], (), None), (["person"], ("small",), None), (["car"], ("medium", "large"), "day")]
    asked, expected = [], []
    for classes, sizes, time in slices:
        images = [each for each in range(60) if not time or not street.is_night(each)]
        clean, objects = by_pycocotools(data, lambda image: image, classes, sizes, images)
        dimmed, _ = by_pycocotools(data, lambda image: street.dim(image, 3), classes, sizes, images)
        given = {"classes": classes, "sizes": list(sizes), "where": time and {"time": time}}
        own = {key: value for key, value in given.items() if value}
        for measure in clean:
            asked += [
                {**own, "measure": measure, "at_most": 50},
                {**own, "measure": measure, "under": DIM, "at_most": 50},
            ]
            expected += [(clean[measure], objects), (dimmed[measure], objects)]
        asked.append({**own, "under": DIM, "keeps": 50})
        expected.append((100 * dimmed["recall"] / clean["recall"], objects))
    found = verify(*asked).requirements
    assert [each["figure"] for each in found] == pytest.approx([figure for figure, _ in expected])
    assert [each["objects"] for each in found] == [objects for _, objects in expected]


def test_a_verdict_needs_its_bound_and_the_whole_needs_all(verify):
    day = {"where": {"time": "day"}}
    (first,) = verify({**day, "at_least": 10}).requirements
    low, high = first["bounds"]
    assert first["interval"][0] < low < first["figure"] < high < first["interval"][1]
    limits = [low - 0.01, low + 0.01, high - 0.01, high + 0.01]
    result = verify(*({**day, "at_least": each} for each in limits), *({**day, "at_most": each} for each in limits))
    verdicts = ["pass", "inconclusive", "inconclusive", "fail"]
    assert [each["verdict"] for each in result.requirements] == verdicts + verdicts[::-1]
    assert result.verdict == "fail"
    open_one = verify({**day, "at_least": 10}, {**day, "at_least": (low + first["figure"]) / 2})
    assert open_one.verdict == "inconclusive"
    # Half the room takes four times the images, of which those by night are a share too.
    needed = open_one.requirements[1]["images_needed"]
    assert 230 <= needed <= 260 and f"About {needed - 60} more images" in open_one.requirements[1]["reason"]


@pytest.mark.parametrize(
    "limit", [{"at_least": 0}, {"measure": "false_alarms", "at_most": 9}, {"under": DIM, "keeps": 1}]
)
def test_a_slice_without_objects_never_passes(verify, tmp_path, limit):
    table = tmp_path / "scenes.csv"
    table.write_text("file,scene\n" + "\n".join(f"{n},{'empty' if n % 5 == 4 else 'busy'}" for n in range(60)))
    (found,) = verify({"where": {"scene": "empty"}, **limit}, tags=table).requirements
    assert (found["verdict"], found["figure"], found["objects"]) == ("inconclusive", None, 0)
    assert "no object" in found["reason"]


def test_under_several_threats_the_worst_decides(verify):
    (found,) = verify(
        {"where": {"time": "day"}, "under": {"corruption": "dim", "severity": [1, 5]}, "keeps": 70}
    ).requirements
    assert [each["verdict"] for each in found["threats"]] == ["pass", "fail"]
    assert (found["verdict"], found["threat"]) == ("fail", "dim at severity 5")


def test_requirements_share_a_row_of_only_the_images_that_they_need_and_a_second_run_resumes(verify, tmp_path):
    seen = []

    def dim(image, severity):
        seen.append(street.number_in(image.transpose(2, 0, 1) / 255))
        return street.dim(image, severity)

    night = {"where": {"time": "night"}, "under": DIM, "at_least": 5}
    asked = [{**night, "classes": "car"}, {**night, "classes": "car", "sizes": "large"}]
    first = verify(*asked, corruptions={"dim": dim}, out=tmp_path)
    assert set(seen) == {n for n in range(60) if street.is_night(n) and 1 in street.objects_of(n)[1]}
    assert len(first.to_dict()["rows"]) == 2
    seen.clear()
    again = verify(*asked, corruptions={"dim": dim}, out=tmp_path)
    assert again.requirements == first.requirements and len(set(seen)) == 1  # One shows that the function is the same.
    wider = verify(*asked, {"under": DIM, "at_least": 5}, corruptions={"dim": dim}, out=tmp_path)
    assert [each["figure"] for each in wider.requirements[:2]] == [each["figure"] for each in first.requirements]


def test_a_row_that_fails_or_is_doubted_never_passes(verify):
    def broken(image, severity):
        raise RuntimeError("no lamp")

    result = verify({"under": DIM, "at_least": 0}, {"at_least": 1}, corruptions={"dim": broken})
    assert [each["verdict"] for each in result.requirements] == ["inconclusive", "pass"]
    assert "no lamp" in result.requirements[0]["reason"]
    (blind,) = verify({"measure": "false_alarms", "at_most": 9}, victim=street.detector(0, 0)).requirements
    assert blind["verdict"] == "inconclusive" and "near zero" in blind["warnings"][0]


def test_without_annotations_only_a_relative_limit_is_taken(verify, data):
    bare = f"folder:{data / 'val'}"
    with pytest.raises(art_od.UsageError, match=r"line \d+: the data has no annotations.*keeps"):
        verify({"at_least": 50}, data=bare)
    with pytest.raises(art_od.UsageError, match="did you mean 'person'"):
        verify({"classes": "persn", "under": DIM, "keeps": 5}, data=bare)
    result = verify({"classes": "person", "under": DIM, "keeps": 5}, data=bare)
    assert result.verdict == "pass" and "model-labelled" in result.to_markdown()


@pytest.mark.slow
def test_an_attack_and_a_breaking_point_give_the_figures_of_the_commands_that_measure_them(verify, toy_data, tmp_path):
    toy = ToyDetector()
    name = toy.class_names[int(art_od.load_dataset(toy_data)[0].truth.labels[0])]
    same = {"data": toy_data, "tags": None, "victim": toy, "out": tmp_path / "run"}
    asked = [{"classes": name, "measure": "pooled_ap50", "under": {"rms": "1/2"}}, {"measure": "breaking_point"}]
    attacked, point = verify(*({**each, "at_least": 1} for each in asked), **same).requirements
    (row,) = art_od.evaluate(toy, "auto", toy_data, rms=0.5, classes=name).rows
    (expected,) = art_od.breaking_point(toy, toy_data).breaking_points
    assert attacked["figure"] == pytest.approx(row["adversarial"]["pooled_ap50"])
    assert point["figure"] == pytest.approx(expected["rms"]) and point["interval"][0] == expected["interval"][0]
    with pytest.raises(art_od.UsageError, match=r"line \d+: Auto needs"):
        verify({"under": {"attack": "auto"}, "keeps": 5}, out=tmp_path / "never")
    assert not (tmp_path / "never").exists()


HOSTILE = "<script>alert(1)</script> | *b* =1+1 ]]> \x01 & é"


def test_the_command_writes_its_evidence_and_users_text_stays_text(cli, data, tags):
    requirements = [
        {"name": HOSTILE, "measure": "recall", "where": {"Time": "NIGHT"}, "at_least": 80},
        {"name": "Open", "measure": "recall", "where": {"time": "day"}, "at_least": 80},
        {"name": "Rain", "measure": "precision", "under": {"corruption": "rain", "severity": 1}, "at_least": 1},
    ]
    content = {"format": 1, "title": HOSTILE, "confidence": 0.4, "requirements": requirements}
    Path("r.yaml").write_text(json.dumps(content))
    arguments = ["--victim", STREET, "--data", data, "--tags", tags, "--out", "run", "--junit", "ci/junit.xml"]
    status, out, _ = cli("verify", "r.yaml", *arguments)
    results = json.loads(Path("run/results.json").read_text())
    assert (status, results["kind"], results["verdict"]) == (1, "verification", "fail") and "Verdict: fail" in out
    assert results["requirements_sha256"] == hashlib.sha256(Path("r.yaml").read_bytes()).hexdigest()
    assert results["weak_slices"][0]["value"] == "night"

    page = Path("run/report.html").read_text()
    assert page.count("<script>") == 1 and "&lt;script&gt;alert(1)" in page
    for text in (results["requirements_sha256"], results["data_digest"], "art-od verify r.yaml", "missed person"):
        assert text in page
    assert "No attack was run" in page and "conformity with no standard" in page
    summary = Path("run/summary.md").read_text()
    assert summary.startswith(r"## Fail: \<script\>alert(1)\</script\> \| \*b\*") and "<script" not in summary.replace(
        r"\<", ""
    )

    (suite,) = ElementTree.parse("ci/junit.xml").getroot()
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["3", "1", "1"]
    cases = suite.findall("testcase")
    assert cases[0].get("name") == HOSTILE.replace("\x01", "\ufffd")
    assert [[each.tag for each in case] for case in cases] == [
        ["failure", "system-out"],
        ["error", "system-out"],
        ["system-out"],
    ]

    assert cli("report", "run")[0] == 0
    assert Path("run/report.html").read_text() == page and Path("run/rows/coco").is_dir()
    for kept, expected in ((requirements[1:], 3), (requirements[2:], 0)):
        Path("r.yaml").write_text(json.dumps({**content, "requirements": kept}))
        assert cli("verify", "r.yaml", *arguments)[0] == expected


def test_the_file_that_init_writes_runs_as_it_is_and_replaces_none(cli, tmp_path):
    data = street.write(tmp_path / "data", 6, place=lambda number: ["no", 'a: "b" #\n'][number % 2])
    assert cli("verify", "--init", "--data", data)[0] == 0
    text = Path("requirements.yaml").read_text()
    assert "person" in text and "where: {place: " in text
    status, _, error = cli("verify", "--init", "--data", data)
    assert status == 2 and "exists already" in error and Path("requirements.yaml").read_text() == text
    assert cli("verify", "requirements.yaml", "--victim", STREET, "--data", data, "--out", "run")[0] in (1, 3)
    assert len(json.loads(Path("run/results.json").read_text())["requirements"]) == 4


@pytest.mark.slow
def test_the_worked_example_judges_a_deployed_file_and_names_its_sha256(cli, onnx_files, coco_path):
    model = shutil.copy(onnx_files / "fastestdet.onnx", "best.onnx")
    example = Path(__file__).parents[3] / "examples" / "requirements.yaml"
    status, _, _ = cli(
        "verify", example, "--victim", f"onnx:{model}", "--data", coco_path, "--limit", 4, "--out", "run"
    )
    results = json.loads(Path("run/results.json").read_text())
    assert status in (1, 3) and results["victim_sha256"] == hashlib.sha256(Path(model).read_bytes()).hexdigest()
    assert results["victim_sha256"] in Path("run/report.html").read_text()
    assert all(each["figure"] is not None and not each["warnings"] for each in results["requirements"])


@pytest.mark.long
def test_ray_gives_the_same_verification(isolated, verify, data, tags, tmp_path):
    asked = {"where": {"time": "day"}, "under": {"corruption": "glare", "severity": 1}, "keeps": 50}
    content = {"format": 1, "confidence": 0.4, "requirements": [{"name": "R0", "measure": "recall", **asked}]}
    (tmp_path / "r.yaml").write_text(json.dumps(content))
    command = f"verify {tmp_path}/r.yaml --victim {STREET} --data {data} --tags {tags} --workers 2 --out {tmp_path}/run"
    subprocess.run(isolated(f"{sys.executable} -m art_od {command}"), cwd=Path(__file__).parents[3], timeout=600)
    assert (
        json.loads((tmp_path / "run/results.json").read_text())["requirements"][0]["figure"]
        == verify(asked).requirements[0]["figure"]
    )
