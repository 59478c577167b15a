"""Files that users stored with earlier releases. They were made on the toy detectors, and must never be made anew."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import art_od
from art_od import apricot, attacks
from art_od.datasets.folder import bundled
from art_od.testing.attacks import _training_data
from art_od.testing.toy import ToyDetector, TwoStageToyDetector

STORED = Path(__file__).parent / "format-1"


@pytest.mark.parametrize(
    "attack, name, options",
    [
        (attacks.UniversalTOG, "tog-universal.safetensors", {}),
        (attacks.PersonPatch, "person-patch.safetensors", {"size": 8}),
        (attacks.UEA, "uea.safetensors", {"size": 8, "width": 2}),
        (attacks.ZQA, "zqa.safetensors", {"surrogates": [ToyDetector(1)], "steps": 1}),
        (attacks.ApricotPatch, "patch.png", {}),
    ],
)
def test_a_stored_attack_still_works(attack, name, options, photo):
    loaded = attack(TwoStageToyDetector(), file=STORED / name, **options)
    assert not np.array_equal(loaded.generate(photo, [{"boxes": [[20, 20, 200, 200]], "labels": [0]}]), photo)


def test_fitting_universal_tog_gives_what_it_gave(toy):
    stored = attacks.UniversalTOG(toy).load(STORED / "tog-universal.safetensors").learnt["perturbation"]
    fitted = attacks.UniversalTOG(toy, size=8, epochs=2, seed=0).fit(bundled()).learnt["perturbation"]
    assert torch.isclose(fitted, stored).float().mean() > 0.95


def test_a_stored_patch_keeps_its_metadata_and_its_training_goes_on(toy, tmp_path):
    patch = apricot.Patch.load(STORED / "patch.png")
    assert (patch.target, patch.shape, patch.model, patch.training["steps"]) == ("cat", "circle", "toy-0", 2)
    copy = shutil.copytree(STORED, tmp_path / "stored") / "patch.png"
    resumed = apricot.train_patch(toy, _training_data(toy), "cat", size=8, steps=2, batch=1, out=copy)
    assert torch.equal(resumed.pixels, patch.pixels)


def test_stored_defences_still_load(photo):
    tuned = art_od.load_detector(f"tuned:{STORED / 'tuned.safetensors'}", trust=True, device="cpu")
    np.testing.assert_allclose(tuned.predict(photo)[0]["scores"], ToyDetector(1).predict(photo)[0]["scores"], atol=1e-5)
    scores = apricot.WindowAutoencoder().load(STORED / "windows.safetensors").score(bundled()[0].image)
    assert all(each.shape == (18, 18) and each.std() > 0 for each in scores.values())
