import json
from pathlib import Path

import numpy as np
import pytest
import torch
from art.estimators.certification.object_seeker import PyTorchObjectSeeker
from scipy import stats
from torchvision.ops import box_iou

import art_od
from art_od.attacks import Auto
from art_od.core.draws import Draws
from art_od.core.identity import seeded
from art_od.defences import ContextAlarm, MedianSmoothing, ObjectSeeker, adversarial_fine_tuning
from art_od.defences.hardening.strongest import class_wise_loss
from art_od.estimators.meter import Meter
from art_od.estimators.preprocessing import Step


class Rounding(Step):
    """It changes no 8-bit image, and only hides the gradient."""

    def forward(self, x, y=None):
        return (x * 255).round() / 255, y


class Shaky(Step):
    def __init__(self):
        super().__init__()
        self._batches = []

    def forward(self, x, y=None):
        if x.requires_grad and x.shape[2:] != (64, 64):  # That is the probe for a straight-through gradient.
            self._batches.append(len(x))
        return (x + 0.1 * torch.randn_like(x)).clamp(0, 1), y


def behind(detector, *defences):
    defended = detector.with_changes()
    defended.set_params(preprocessing_defences=list(defences))
    return defended


def test_a_hidden_gradient_is_marked_in_the_table_and_the_report(toy, toy_data, tmp_path):
    hidden = art_od.evaluate(toy, "auto", toy_data, defences=Rounding(), out=tmp_path / "hidden")
    assert hidden.rows[0]["ap50_drop"] == 0 and "zero or NaN on 4 of 4" in hidden.rows[0]["warnings"][0]
    page = (tmp_path / "hidden" / "report.html").read_text()
    assert "auto ‡" in page and "gradients may be masked" in page
    honest = art_od.evaluate(toy, "auto", toy_data, defences="feature-squeezing,bit_depth=8", out=tmp_path / "honest")
    assert honest.rows[0]["ap50_drop"] > 30 and "‡" not in (tmp_path / "honest" / "report.html").read_text()


@pytest.mark.long
def test_auto_sees_through_jpeg(yolo, coco):
    (row,) = art_od.evaluate(yolo, "auto", coco, limit=8, defences="jpeg").rows
    assert row["ap50_drop"] > 85 and not row["warnings"]


@pytest.mark.parametrize("attack", ["auto", "art-pgd"])
def test_the_adaptive_protocol_pays_for_averaging_over_a_random_defence(toy, toy_data, attack):
    defence, protocol = Shaky(), art_od.Protocol.adaptive(queries=12, samples=4)
    (row,) = art_od.evaluate(toy, attack, toy_data, limit=1, defences=defence, protocol=protocol).rows
    checks = 1 if attack == "auto" else 0  # Of whether its gradient misleads.
    assert defence._batches == [4] * (3 + checks) and row["queries_max"] == 12
    assert (row["standard"], row["protocol"], row["reasons"][0]) == (False, "adaptive", "the adaptive protocol")


def test_the_adaptive_protocol_has_100_queries(cli, toy_spec, toy_data):
    cli("evaluate", "--victim", toy_spec, "--data", toy_data, "--limit", 1, "--protocol", "adaptive", "--out", "run")
    assert json.loads(Path("run/results.json").read_text())["rows"][0]["queries_max"] == 100


def test_auto_averages_over_a_defences_own_samples_for_one_query(toy, photo):
    def step(samples):
        meter = Meter()
        victim = behind(toy.with_changes(meter=meter), MedianSmoothing(sigma=0.5, gradient_samples=samples))
        attack = Auto(victim, context=art_od.attacks.AttackContext(eps=0.01, queries=1))
        change = np.sign(attack.generate(photo, [{"boxes": [[60, 60, 130, 120]], "labels": [1]}]) - photo)
        assert meter.used == 1
        return change

    with seeded(0, toy.device):
        assert (step(32) == step(32)).mean() > (step(1) == step(1)).mean() + 0.1


def test_object_seeker_gives_arts_own_predictions(yolo, scenes):
    x = scenes[0][0]
    theirs = PyTorchObjectSeeker(torch.nn.Identity(), input_shape=x.shape[1:], clip_values=(0, 1), device_type="cpu")
    theirs.detector = yolo
    (expected,), (ours,) = theirs.predict(x), behind(yolo, ObjectSeeker()).predict(x)
    assert len(ours["labels"]) > (yolo.predict(x)[0]["scores"] >= 0.3).sum()
    for key in ("boxes", "labels", "scores"):
        np.testing.assert_allclose(np.sort(ours[key], 0), np.sort(expected[key], 0), atol=0.01)


def test_a_certificate_has_the_gaussians_bounds():
    """The box's left edge follows one pixel, so its smoothed value and its bounds are known."""

    def follow(x):
        return [{"boxes": [[100 * each[0, 0, 0], 10, 200, 90]], "labels": [0], "scores": [0.9]} for each in x]

    detector, image = art_od.as_detector(follow, class_names=["box"]), torch.full((3, 4, 4), 0.5)
    with seeded(0, detector.device):
        certificate = MedianSmoothing(sigma=0.1, samples=2000).certify(detector, image, radius=0.1)
        few = MedianSmoothing(sigma=0.1, samples=20).certify(detector, image, radius=0.1)
    margin = 10 * stats.norm.ppf(stats.binom.isf(1e-5, 2000, stats.norm.cdf(1)) / 2000)
    assert certificate.found.boxes[0, 0] == pytest.approx(50, abs=1)
    assert 60 < certificate.upper[0, 0] == pytest.approx(50 + margin, abs=1)
    assert 40 > certificate.lower[0, 0] == pytest.approx(50 - margin, abs=1)
    truth = torch.tensor([[45.0, 10, 200, 90]])
    within = certificate.lower + torch.rand(500, 4) * (certificate.upper - certificate.lower)
    assert certificate.worst_iou(truth).item() == pytest.approx(box_iou(within, truth).min().item(), abs=0.002)
    assert few.worst_iou(truth).item() == 0


def test_the_context_alarm_counts_pairs_that_were_never_seen(toy, toy_data):
    data = art_od.load_dataset(toy_data)
    alarm = ContextAlarm()
    alarm.learn(toy, data)
    shown = [{data.class_names[label] for label in record.truth.labels.tolist()} for record in data.records]
    for first, second in torch.combinations(torch.arange(8)).tolist():
        found = art_od.Detections.from_dict(
            {"boxes": [[0, 0, 1, 1]] * 2, "labels": [first, second], "scores": [0.9, 0.5]}
        )
        together = any({toy.class_names[first], toy.class_names[second]} <= names for names in shown)
        assert alarm.suspicion(data[0].image, found) == (0 if together else 0.5)
    with pytest.raises(art_od.UsageError, match="--train-data"):
        art_od.evaluate(toy, "noise", data, defences="context-alarm")


@pytest.mark.long
def test_each_alarm_catches_its_kind_of_attack(yolo, coco, tmp_path):
    alarms, attacks = ["context-alarm", "objectness-alarm"], ["tog-fabrication", "tog-vanishing"]
    fabricated, vanished = art_od.evaluate(
        yolo, attacks, coco, limit=10, train_data=coco.select(range(77, 113)), defences=alarms, out=tmp_path
    ).rows
    for rates in (fabricated["alarms"]["context-alarm"], vanished["alarms"]["objectness-alarm"]):
        assert rates["false_alarm_rate"] <= 30 and rates["alarm_rate"] >= rates["false_alarm_rate"] + 30, rates
    assert vanished["alarms"]["context-alarm"]["alarm_rate"] <= 10
    assert "False alarms %" in (tmp_path / "report.html").read_text()


def test_the_class_wise_loss_ignores_how_many_objects_a_class_has(yolo, scenes):
    x, (found,) = scenes[0]
    query, objects = yolo.query(torch.from_numpy(x)), art_od.Detections.from_dict(found)
    pair = art_od.Detections(boxes=objects.boxes[:2], labels=torch.tensor([0, 1]), scores=objects.scores[:2])
    few, many = (class_wise_loss(query, each, Draws.seeded(0)) for each in (pair, pair[[0, 0, 0, 1]]))
    assert few == many and query.loss([pair]) != query.loss([pair[[0, 0, 0, 1]]])


@pytest.mark.long
def test_adversarial_fine_tuning_raises_ap_under_attack(rcnn, drawn, drawn_training):
    hardened = adversarial_fine_tuning(
        rcnn, drawn_training, eps=6 / 255, steps=100, batch=2, learning_rate=3e-3, attack_steps=3, method="components"
    )
    before, after = art_od.evaluate([rcnn, hardened], "auto", drawn, protocol=art_od.Protocol(epsilon=6)).rows
    assert after["adversarial"]["ap50"] > before["adversarial"]["ap50"] + 10, (
        before["adversarial"],
        after["adversarial"],
    )
    assert after["clean"]["ap50"] > 80
