"""The corruptions that cameras meet, and users' own."""

import json
from pathlib import Path

import numpy as np
import pytest
from skimage.color import rgb2xyz

import art_od
from art_od.analyses.corruptions.distance import half_size
from art_od.core.detections import Detections
from art_od.testing import check_corruption
from art_od.threats import camera
from art_od.threats.corruption import CAMERA, CorruptionThreat
from tests.analyses import street


def light(image):
    """Linear, by scikit-image."""
    return rgb2xyz(image.astype(np.uint8)[..., [1, 1, 1]])[..., 1]


@pytest.mark.parametrize("name", CAMERA)
def test_each_conforms(name):
    check_corruption(name)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda image, severity: image / 255, "must return uint8"),
        (lambda image, severity: image[1:], "must return uint8 values shaped"),
        (lambda image, severity: image, "changes nothing"),
        (lambda image, severity: image // 2, "severity 5 must change an image more"),
        (lambda image, severity: street.dim(image, severity)[:, ::-1], "it moves the objects"),
        (
            lambda image, severity: image ^ np.random.default_rng().integers(0, 9, image.shape, np.uint8),
            "one seed gave two",
        ),
    ],
)
def test_the_conformance_check_finds_faults(function, message):
    with pytest.raises((AssertionError, art_od.UsageError), match=message):
        check_corruption(function)


def test_low_light_has_the_mean_and_the_noise_of_its_sensor():
    grey = np.full((300, 300, 3), 200, np.uint8)
    electrons = light(grey).mean() * 4000 / 2**6
    found = light(camera.low_light(grey, 3)) * 4000 / 2**4
    assert (found.mean(), found.var()) == pytest.approx((electrons, electrons + 2**2), rel=0.03)


def test_glare_falls_with_the_square_of_the_angle_and_mud_covers_its_share():
    veil = light(camera.glare(np.zeros((600, 600, 3), np.uint8), 1))
    row, column = np.argwhere(veil > 0.99).mean(0).astype(int)
    assert veil[row + 60, column] / veil[row + 120, column] == pytest.approx(4, rel=0.15)
    white = np.full((200, 300, 3), 255, np.uint8)
    assert (light(camera.soiling(white, 4)) < 1 - 0.25 * 0.92 * 0.94).mean() == pytest.approx(0.35, abs=0.02)


@pytest.mark.parametrize("severity", [1, 3, 5])
def test_distance_moves_the_boxes_with_the_scene(severity):
    image = np.zeros((301, 500, 3), np.uint8)
    image[40:160, 300:420, 0] = 255
    rows, columns = np.nonzero(camera.distance(image, severity)[..., 0] > 127)
    objects = Detections.from_dict({"boxes": [[300, 40, 420, 160]], "labels": [0]})
    moved = CorruptionThreat("distance", severity).moved(objects, (301, 500), {})
    assert moved.boxes[0].tolist() == pytest.approx(
        [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=0.6
    )
    assert moved.area.tolist() == [120**2]


def test_the_size_at_which_half_are_lost_is_found_with_an_interval_that_holds_it():
    luck, held, sizes = np.random.default_rng(0), 0, []
    for _ in range(100):
        images = luck.integers(0, 60, 200)
        sides = (2 ** luck.uniform(4.5, 8, 200)[:, None] / camera.DISTANCES).ravel()
        limits = 20 * 2 ** (luck.normal(0, 0.3, 60)[images] + luck.normal(0, 0.6, 200))
        size = half_size(images.repeat(5), sides, sides > limits.repeat(5), range(60), 200)
        held += size.interval[0] < 20 < size.interval[1]
        sizes.append(size.pixels)
    assert held >= 90 and np.median(sizes) == pytest.approx(20, rel=0.03)


@pytest.mark.slow
def test_each_hurts_a_trained_detector_and_the_report_names_the_size(small_yolo, coco, tmp_path):
    result = art_od.evaluate(small_yolo, data=coco, corruption="camera", severity=[1, 5], limit=10, out=tmp_path)
    drops = {(row["corruption"], row["severity"]): row["pooled_ap50_drop"] for row in result.rows}
    assert all(drops[name, 5] > max(20, drops[name, 1]) for name in CAMERA) and drops["distance", 1] < 50
    (means,), (distance,) = result.corruptions, result.distances
    assert (means["family"], means["complete"]) == ("camera", False) and 15 < distance["half_lost_at"] < 120
    assert "loses half of its objects at a size of" in (tmp_path / "report.html").read_text()


PLUGIN = """
import art_od

@art_od.hookimpl
def art_od_corruptions():
    return {"halved": lambda image, severity: image // {factor}}
"""


def test_a_plugins_corruption_runs_by_name_and_its_rows_open_without_it(cli, install_plugin, toy_spec, toy_data):
    from art_od.core.plugins import manager

    install_plugin("own-weather", PLUGIN.replace("{factor}", "2"))
    assert "halved" in cli("list", "corruptions")[1]
    arguments = ["--victim", toy_spec, "--data", toy_data, "--severity", 2, "--out", "run"]
    assert cli("evaluate", "--corruption", "halved,rain", *arguments)[0] == 0
    manager._offers()["corruptions"].pop()
    assert cli("report", "run")[0] == 0
    results = json.loads(Path("run/results.json").read_text())
    assert results["rows"][0]["threat"] == "halved at severity 2"
    assert {each["family"] for each in results["corruptions"]} == {"own", "camera"}


def test_a_function_is_a_corruption_that_never_passes_for_an_installed_one(toy, toy_data, tmp_path):
    def measured(factor):
        def rain(image, severity):
            return image // factor

        return art_od.evaluate(toy, data=toy_data, corruption=rain, severity=1, out=tmp_path).requested[0]

    first, second = measured(2), measured(3)
    assert first["threat"] == "own rain at severity 1" and second["l1"] > first["l1"]
    with pytest.raises(art_od.UsageError, match="two corruptions have the same name"):
        art_od.evaluate(toy, data=toy_data, corruption=[lambda x, _: x // 2, lambda x, _: x // 3])
