"""Files that users stored with earlier releases. `layouts.json` has their metadata and shapes, and never changes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import art_od
from art_od import apricot, attacks
from art_od.datasets.formats.folder import bundled
from art_od.testing.attacks import _training_data
from art_od.testing.toy import ToyDetector, TwoStageToyDetector

FORMAT_1 = Path(__file__).parent / "format-1"


@pytest.fixture
def stored(tmp_path):
    """A folder with each file as format 1 lays it out, written by safetensors itself around made-up values."""
    patch = apricot.Patch.load(shutil.copy(FORMAT_1 / "patch.png", tmp_path))
    known = {
        "patch.training.safetensors": {"pixels": patch.pixels.contiguous(), "step": torch.tensor(2.0)},
        "tuned.safetensors": ToyDetector(1).model.state_dict(),
        "windows.safetensors": {"covariances": torch.ones(5, 1, 1).double(), "means": torch.zeros(5, 1).double()},
    }
    generator = torch.Generator().manual_seed(0)
    for name, layout in json.loads((FORMAT_1 / "layouts.json").read_text()).items():
        made_up = {key: torch.rand(shape, generator=generator) for key, shape in layout["shapes"].items()}
        save_file(
            {key: known.get(name, {}).get(key, own) for key, own in made_up.items()},
            tmp_path / name,
            layout["metadata"],
        )
    return tmp_path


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
def test_a_stored_attack_still_works(attack, name, options, photo, stored):
    loaded = attack(TwoStageToyDetector(), file=stored / name, **options)
    assert not np.array_equal(loaded.generate(photo, [{"boxes": [[20, 20, 200, 200]], "labels": [0]}]), photo)


def test_a_stored_patch_keeps_its_metadata_and_its_training_goes_on(toy, stored):
    patch = apricot.Patch.load(stored / "patch.png")
    assert (patch.target, patch.shape, patch.model, patch.training["steps"]) == ("cat", "circle", "toy-0", 2)
    copy = stored / "patch.png"
    resumed = apricot.train_patch(toy, _training_data(toy), "cat", size=8, steps=2, batch=1, out=copy)
    assert torch.equal(resumed.pixels, patch.pixels)


def test_stored_defences_still_load(photo, stored):
    tuned = art_od.load_detector(f"tuned:{stored / 'tuned.safetensors'}", trust=True, device="cpu")
    np.testing.assert_allclose(tuned.predict(photo)[0]["scores"], ToyDetector(1).predict(photo)[0]["scores"], atol=1e-5)
    scores = apricot.WindowAutoencoder().load(stored / "windows.safetensors").score(bundled()[0].image)
    assert all(each.shape == (18, 18) and each.std() > 0 for each in scores.values())
