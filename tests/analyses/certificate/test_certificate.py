import functools
import json
from pathlib import Path

import pytest

import art_od
from art_od.analyses.certificate.call import certified_recall
from art_od.defences import MedianSmoothing
from art_od.testing.toy import ToyDetector
from tests.analyses.probing import undated


@pytest.mark.long
def test_median_smoothing_detects_and_certifies(rcnn, drawn):
    defence, data = MedianSmoothing(sigma=0.02, samples=61), drawn.select(range(4))
    (row,) = art_od.evaluate(rcnn, "auto", data, defences=defence).rows
    assert row["clean"]["ap50"] > 80 and row["queries_max"] == 10 and "random" in row["warnings"][0]
    near, far = (certified_recall(rcnn, data, defence, radius).rows[0] for radius in (0.005, 0.2))
    assert near["recall"] >= near["certified_recall"] > 0.5 and far["certified_recall"] == 0


def test_a_certificate_prompts_with_the_datas_classes(cli, toy_data, install_plugin):
    install_plugin(
        "open-toy",
        """
import art_od
from art_od.testing.toy import ToyDetector

class Open(ToyDetector):
    def prompted(self, class_names):
        return ToyDetector()

def load(target):
    return Open().with_changes(class_names=tuple("abcdefgh"))

@art_od.hookimpl
def art_od_detectors():
    return {"open": load}
""",
    )
    assert cli("defend", "certify", "--victim", "open:toy", "--data", toy_data, "--samples", 5, "--sigma", 1e-3)[0] == 0
    assert json.loads(Path("runs/certified/results.json").read_text())["rows"][0]["recall"] > 0.9


@pytest.fixture
def certify(toy, toy_data):
    smoothing = MedianSmoothing(sigma=0.005, samples=31)
    return functools.partial(certified_recall, victim=toy, data=toy_data, smoothing=smoothing, radius=0.0005)


def test_an_interrupted_certificate_resumes_without_repeating_an_image(watch, certify, tmp_path):
    watch.assert_it_resumes(certify, tmp_path / "certified", after=3)
    (row,) = certify(out=tmp_path / "certified").rows
    assert 0 < row["certified_recall"] <= row["recall"]


@pytest.mark.parametrize("change", ["weights", "sigma", "samples", "radius", "seed"])
def test_what_has_changed_is_not_reused(watch, certify, toy, tmp_path, change):
    changes = {
        "weights": {"victim": ToyDetector(1).with_changes(name=toy.name)},
        "sigma": {"smoothing": MedianSmoothing(sigma=0.1, samples=31)},
        "samples": {"smoothing": MedianSmoothing(sigma=0.005, samples=5)},
        "radius": {"radius": 1},
        "seed": {"seed": 1},
    }
    certify(out=tmp_path / "certified")
    rows = certify(**changes[change], out=tmp_path / "certified").rows
    assert len(watch.asked) == 4 + 4
    assert undated(rows) == undated(certify(**changes[change]).rows)


def test_data_without_annotations_is_refused(certify, toy_data, tmp_path):
    with pytest.raises(art_od.UsageError, match="needs annotations"):
        certify(data=f"folder:{toy_data / 'val'}", out=tmp_path / "certified")
    assert not (tmp_path / "certified").exists()
