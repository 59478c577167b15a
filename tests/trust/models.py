"""Detectors and attacks with a fault of their own."""

import numpy as np
import torch
from art.attacks.attack import EvasionAttack

import art_od
from art_od.attacks import AttackInfo
from art_od.testing.toy import ToyDetector


def toy_that(*, sees=lambda images: images, finds=None, name="faulty"):
    """The toy behind a change of its input, or of its predictions for an image."""

    class Changed(ToyDetector.pass_type):
        def __init__(self, detector, images):
            super().__init__(detector, sees(images))

        def predictions(self):
            found = super().predictions()
            return list(map(finds, found, self.images)) if finds else found

    detector = ToyDetector()
    detector.pass_type, detector.name = Changed, name
    return detector


def is_attacked(image, data, name):
    """Whether `image` is a changed copy of the picture `name`."""
    data = art_od.load_dataset(data)
    clean = next(data.read(record) for record in data.records if record.path.name == name) / 255
    return image.shape == clean.shape and 0 < (image - clean).abs().max() < 0.05


def scripted(act, *, changed_share=None, **info):
    """A factory for a plain ART attack whose `generate` is `act(estimator, x)`."""

    class Scripted(EvasionAttack):
        _estimator_requirements = ()

        def generate(self, x, y=None):
            return act(self.estimator, x)

    def factory(estimator, *, context):
        attack = Scripted(estimator=estimator)
        attack.changed_share = changed_share
        return attack

    factory.info = AttackInfo(**info)
    return factory


def unchanged(estimator, x):
    return np.array(x)


def frozen_toy(seed):
    """A predict function around a frozen TorchScript module, which has no state dict."""
    toy = ToyDetector(seed)
    network = torch.jit.freeze(torch.jit.trace(toy.model, torch.zeros(1, 3, 64, 64)))
    assert not network.state_dict()

    def predict(x):
        return ToyDetector().with_changes(model=torch.nn.Sequential(network)).predict(x)

    return predict


def figures(row):
    return row["clean"], row["adversarial"]
