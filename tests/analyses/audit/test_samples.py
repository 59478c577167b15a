"""Each part of an audit takes the images that it needs, and its shortcuts change no image's result."""

import collections
import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import art_od
from art_od.analyses.audit import call, measure, samples
from art_od.attacks import Corruption
from art_od.attacks.auto import transfer
from art_od.metrics.estimate import estimate, rate
from art_od.results.detections import RowDetections
from art_od.results.row import read_rows
from art_od.results.store import open_store
from art_od.run import feeding
from art_od.run.workers.attacker import Attacker
from art_od.testing.false_defences import changed
from art_od.testing.toy import ToyDetector
from art_od.threats.camera import distant_place
from art_od.threats.corruption import CAMERA, CORRUPTIONS, SEVERITIES, mixed_severity
from tests.report.test_conclusions import conclusion


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def only(monkeypatch):
    """Leaves out all but some parts, which keeps a test short."""

    def choose(*parts):
        left_out = {part: "left out" for part in measure.PARTS if part not in parts}
        monkeypatch.setattr(call, "_lacking", lambda *_: left_out)

    return choose


@pytest.fixture
def twelve(toy_data, tmp_path):
    (tmp_path / "twelve").mkdir()
    pictures = [Image.open(path).convert("RGB") for path in sorted((toy_data / "val").glob("*.png"))]
    for number in range(12):
        pictures[number % len(pictures)].rotate(3 * number).save(tmp_path / "twelve" / f"{number}.png")
    return tmp_path / "twelve"


@pytest.mark.parametrize("mean", [0.99, 0.93, 0.85, 0.6])
def test_stopping_by_the_rule_keeps_the_coverage(mean):
    random = np.random.default_rng(0)
    held = []
    for _ in range(600):
        objects = 1 + random.geometric(0.2, 640)
        lost = random.binomial(objects, random.beta(3 * mean, 3 * (1 - mean), 640))
        count = 0
        needed = samples.FIRST_SAMPLE
        while needed > count:
            count = needed
            low, high = estimate(rate(lost[:count], objects[:count])).interval
            needed = min(640, samples.images_needed(count, [(low, high)], samples.WIDEST))
        held.append(low <= 100 * mean <= high and high - low <= samples.WIDEST)
    assert np.mean(held) > 0.925


def test_an_attack_gets_more_images_only_while_its_interval_is_wide(only, toy_spec, twelve, monkeypatch):
    only("standard")
    monkeypatch.setattr(samples, "FIRST_SAMPLE", 3)
    counts = []
    for widest, out in ((math.inf, "few"), (0, "all")):
        monkeypatch.setattr(measure, "WIDEST", widest)
        result = art_od.audit(toy_spec, twelve, out=out)
        (row,) = result.rows  # Those of the smaller samples are gone.
        counts.append(result.scorecards[0]["standard"]["images"])
        assert row["images"] == counts[-1] and row["pooled_ap50_drop"] == result.scorecards[0]["standard"]["figure"]
    assert counts == [3, 12]

    def compared_images():
        return {each["images"] for each in art_od.compare("few", "all").differences}

    assert compared_images() == {3}
    art_od.evaluate(toy_spec, "auto", twelve, out="few")
    assert compared_images() == {12}


@pytest.mark.slow
def test_a_gate_that_a_sample_cannot_decide_names_the_command_that_adds_images(only, toy, twelve, monkeypatch, cli):
    only("patch")
    monkeypatch.setattr(samples, "FIRST_SAMPLE", 3)
    monkeypatch.setattr(measure, "WIDEST", math.inf)
    art_od.audit(toy, twelve, out="old")
    art_od.audit(changed(toy, logits=lambda logits: logits + 0.01), twelve, out="new")
    status, _, _ = cli("compare", "old", "new", "--fail-if-worse", 1, "--out", "gate")
    assert status == 3 and "art-od evaluate --attack auto-patch" in conclusion("gate")


@pytest.mark.slow
def test_corruptions_get_more_images_while_their_interval_is_wide_or_a_gate_asks(
    only, toy_spec, twelve, monkeypatch, cli
):
    only("camera")
    monkeypatch.setattr(samples, "FIRST_SAMPLE", 3)
    victims = {
        "few": f"{toy_spec},label=mine",
        "all": changed(ToyDetector(), logits=lambda x: x + 0.01).with_changes(name="mine"),
    }
    for widest, out, count in ((math.inf, "few", 3), (0, "all", 12)):
        monkeypatch.setattr(measure, "WIDEST_KEPT", widest)
        assert art_od.audit(victims[out], twelve, out=out).scorecards[0]["camera"]["images"] == count

    options = "--corruption camera --severity mixed"
    assert cli("compare", "few", "all", "--fail-if-worse", 1, "--out", "gate")[0] == 3
    assert f"art-od evaluate {options} into" in conclusion("gate")
    assert cli("evaluate", "--victim", victims["few"], "--data", twelve, *options.split(), "--out", "few")[0] == 0
    assert {each["images"] for each in art_od.compare("few", "all").differences} == {12}


@pytest.mark.slow
def test_a_timed_audit_measures_every_part_on_the_images_that_fit(only, toy_spec, twelve, monkeypatch, cli):
    only("standard", "patch")
    clock = type("Clock", (), {"now": 0.0, "monotonic": lambda self: self.now})()
    for module in (call, samples, feeding):
        monkeypatch.setattr(module, "time", clock)
    attack = Attacker.attack

    def slowly(self, images, references):
        # The later images of the last part take longer than was foreseen.
        clock.now += len(images) * (40 if clock.now > 75 else 10)
        return attack(self, images, references)

    monkeypatch.setattr(Attacker, "attack", slowly)
    common = ("audit", "--victim", toy_spec, "--data", twelve, "--out", "run", "--batch-size", 1, "--minutes")
    assert cli(*common, 3)[0] == 3
    results = json.loads(Path("run/results.json").read_text())
    (card,) = results["scorecards"]
    assert 2 < card["standard"]["images"] < 12 and card["patch"]["images"] >= 2 and 120 < clock.now < 180 + 2 * 40
    assert [row["status"] for row in results["rows"]] == ["ok", "ok"]
    assert cli(*common, 0)[0] == 2


def test_an_image_gets_each_severity_equally_often_and_each_kind_meets_every_severity():
    for kinds in (CORRUPTIONS, CAMERA):
        for draw in range(5):
            counts = collections.Counter(mixed_severity(kind, draw) for kind in kinds)
            assert counts == dict.fromkeys(SEVERITIES, len(kinds) // 5)
        assert all({mixed_severity(kind, draw) for draw in range(5)} == set(SEVERITIES) for kind in kinds)


def test_a_mixed_severity_gives_the_image_and_the_objects_of_the_one_that_is_drawn(toy, toy_data):
    x = torch.rand(6, 3, 40, 60, generator=torch.Generator().manual_seed(0))
    mixed = Corruption(toy, name="rain", severity="mixed", seed=0)
    made = mixed.generate(x)
    assert len(set(mixed.severities)) > 1
    for place, severity in enumerate(mixed.severities):
        assert torch.equal(made[place], Corruption(toy, name="rain", severity=severity, seed=0).generate(x)[place])

    art_od.evaluate(toy, "corruption,name=distance,severity=mixed", toy_data, out="run")
    with open_store(Path("run")) as store:
        found = RowDetections(read_rows(store)[0])
        for image, facts, before, after in zip(
            found.images, found.attack_facts, found.truths, found.attacked_truths, strict=True
        ):
            share = distant_place(image.size, facts.evidence["severity"]).width / image.size[1]
            widths = [each.boxes[:, 2] - each.boxes[:, 0] for each in (before, after)]
            assert torch.allclose(share * widths[0], widths[1], atol=1e-3)


@pytest.mark.slow
def test_victims_share_the_black_box_attacks_first_half_and_get_the_images_that_they_would_alone(
    only, toy_data, monkeypatch
):
    only("black_box")
    monkeypatch.setattr(transfer, "_STEPS", 4)
    steps = []
    step = transfer.AutoTransfer._step
    monkeypatch.setattr(transfer.AutoTransfer, "_step", lambda *own: steps.append(own[-1]) or step(*own))
    victims = [ToyDetector(), ToyDetector(1)]
    shared = art_od.audit(victims, toy_data, limit=1).rows[1]
    assert steps.count(0) == steps.count(1) == 1
    (alone,) = art_od.evaluate(victims[1], "auto-transfer", toy_data, limit=1).rows
    for name in ("l1", "adversarial", "queries_mean", "surrogate_queries_mean"):
        assert shared[name] == alone[name]
