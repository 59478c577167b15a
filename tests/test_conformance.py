"""Every built-in attack passes the checks for plugin authors, and deliberately broken plugins fail them."""

from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
import torch

from art_od.attacks import TOG, AttackInfo, Noise
from art_od.attacks.auto import transfer as auto_transfer
from art_od.attacks.auto import universal as auto_universal
from art_od.core.plugins.manager import entries
from art_od.testing import check_attack, check_detector
from art_od.testing.toy import ToyDetector

FEWER_STEPS = {
    **dict.fromkeys(("cat", "ebad", "osfd", "zqa", "rad"), ",steps=4"),
    **dict.fromkeys(("tog-universal", "g-uap", "u-dos", "phantom-sponges"), ",epochs=1"),
    **dict.fromkeys(("person-patch", "transpatch"), ",epochs=1,size=32"),
    "apricot-patch": ",steps=2,size=32",
    "uea": ",epochs=1,steps=1,size=32,width=8",
}
BUILT_IN = [
    entry.name + FEWER_STEPS.get(entry.name, "")
    for entry in entries("attacks")
    if entry.distribution == "art-od" and (entry.name != "corruption" or find_spec("imagecorruptions"))
]


@pytest.mark.parametrize(
    "spec", [*BUILT_IN, "tog-untargeted,norm=2", "tog-vanishing,norm=0", "dpatch,target=cat", "dpattack,shape=asterisk"]
)
@pytest.mark.slow
def test_built_in_attacks_pass(spec, monkeypatch):
    monkeypatch.setattr(auto_transfer, "_STEPS", 20)
    for name in ("_TRIAL_STEPS", "_STEPS", "_JUDGED_ON"):
        monkeypatch.setattr(auto_universal, name, 2)
    check_attack(spec)


def test_the_toy_detector_passes(toy):
    check_detector(toy)


class FixedSteps(TOG):
    def step_sizes(self, batch):
        return [2 / 255] * 10


class FixedBound(Noise):
    bound = 10 / 255


class OwnGenerator(Noise):
    def perturb(self, batch):
        return (
            batch.images
            + torch.from_numpy(np.random.default_rng().uniform(-1, 1, batch.images.shape)).float() * self.bound
        )


class SharedGenerator(Noise):
    def perturb(self, batch):
        return super().perturb(replace(batch, generators=batch.generators[::-1]))


class PeeksAtGradients(TOG):
    info = property(lambda self: AttackInfo(black_box=True), lambda self, value: None)


class WritesIntoX(Noise):
    def generate(self, x, y=None, **kwargs):
        x[:] = super().generate(x, y, **kwargs)
        return x


class NeedsAnObject(Noise):
    def perturb(self, batch):
        return super().perturb(batch) + 0 * batch.references[0].scores[0]


class Trains(Noise):
    def perturb(self, batch):
        self.estimator.model.train()
        return super().perturb(batch)


@pytest.mark.parametrize(
    ("attack", "advice"),
    [
        (FixedSteps, "query budget.*context.queries"),
        (FixedBound, "L-inf bound.*context.eps"),
        (OwnGenerator, "same seed"),
        (SharedGenerator, "beside another"),
        (PeeksAtGradients, "predictions only"),
        (WritesIntoX, "work on copies"),
        (NeedsAnObject, "without objects"),
        (Trains, "train/eval flags"),
    ],
)
def test_broken_attacks_fail_with_advice(attack, advice):
    with pytest.raises(AssertionError, match=advice):
        check_attack(attack)


class NormalisedBoxes(ToyDetector.pass_type):
    def candidates(self):
        return [replace(each, boxes=each.boxes / self.size[1]) for each in super().candidates()]


class SwappedSides(ToyDetector.pass_type):
    def candidates(self):
        return [replace(each, boxes=each.boxes[:, [1, 0, 3, 2]]) for each in super().candidates()]


def preprocessed_by(change):
    class Changed(ToyDetector.pass_type):
        def __init__(self, detector, images):
            super().__init__(detector, change(images))

    return Changed


class DividesByCount(ToyDetector.pass_type):
    def loss(self, targets):
        return [
            {"all": parts["class"] / len(target)} for parts, target in zip(super().loss(targets), targets, strict=True)
        ]


class UpdatesStatistics(ToyDetector.pass_type):
    def features(self):
        self.model[0][1].num_batches_tracked += 1
        return super().features()


@pytest.mark.parametrize(
    ("pass_type", "advice"),
    [
        (NormalisedBoxes, "in pixels"),
        (SwappedSides, "width and height are swapped"),
        (preprocessed_by(lambda images: images.detach()), "no gradient"),
        (preprocessed_by(lambda images: 2 * images.detach() - images), "finite differences"),
        (preprocessed_by(lambda images: images - images.mean() + 0.5), "beside another image"),
        (preprocessed_by(lambda images: images.view(-1, 3, 64, 64)), "any size works"),
        (DividesByCount, "no objects"),
        (UpdatesStatistics, "weights or buffers"),
    ],
)
def test_broken_detectors_fail_with_advice(toy, pass_type, advice):
    with pytest.raises(AssertionError, match=advice):
        check_detector(toy.with_changes(pass_type=pass_type))
