import functools
import json
from pathlib import Path

import numpy as np
import pytest
import torch

import art_od
from art_od import apricot
from art_od.core.artefacts import Artefact
from art_od.datasets.formats.apricot import patch_boxes
from art_od.defences import ColourResidual, PatchRemoval
from art_od.testing.toy import ToyDetector
from tests.analyses.probing import undated


@pytest.mark.slow
def test_detections_on_patches_are_flagged(rcnn, drawn, drawn_training, tmp_path):
    patch = apricot.train_patch(rcnn, drawn_training, "disc", size=32, steps=60, batch=1)
    dev = apricot.write_flying_patches(drawn_training, tmp_path / "dev", [patch])
    held_out = apricot.write_flying_patches(drawn, tmp_path / "test", [patch], copies=3)
    apricot.DetectionFlagger(rcnn).fit(drawn_training, dev).save(file := tmp_path / "flagger.safetensors")
    rows = apricot.measure_flagging(apricot.DetectionFlagger(rcnn).load(file), held_out).rows
    areas = {row["score"]: row["auc"] for row in rows}
    assert areas["density"] > 0.8 and areas["combined"] > 0.8 and areas["uncertainty"] > 0.7, areas


@pytest.mark.long
def test_the_autoencoder_finds_and_removes_patches(cli, coco, coco_path):
    noise = apricot.Patch(pixels=torch.rand(3, 48, 48, generator=torch.Generator().manual_seed(0)).round())
    held_out = apricot.write_flying_patches(coco.select(range(100, 106)), "flying", [noise])
    options = "--steps", 300, "--batch", 16, "--width", 8, "--learning-rate", 0.001
    Path("clean").mkdir()
    for record in coco.records[:6]:
        Path("clean", record.path.name).symlink_to(record.path)
    assert cli("defend", "train-autoencoder", "--data", "clean", "--out", "acai.safetensors", *options)[0] == 0
    assert cli("defend", "test", "acai.safetensors", "--data", "flying", "--out", "test")[0] == 0
    areas = {row["score"]: row["auc"] for row in json.loads(Path("test/results.json").read_text())["rows"]}
    assert areas["reconstruction"] > 0.8 and set(areas) == {"reconstruction", "density"}
    assert Path("test/report.html").read_text().count("<img") == 1 + 6
    removal = PatchRemoval(apricot.WindowAutoencoder().load("acai.safetensors"))
    assert_mostly_patches_are_painted(removal, held_out)


def assert_mostly_patches_are_painted(removal, data):
    inside, outside = [], []
    for sample, (box,) in zip(data, patch_boxes(data), strict=True):
        image = (sample.image[None] / 255).requires_grad_()
        cleaned = removal.forward(image)[0]
        is_kept = (cleaned != 0.5).any(1, keepdim=True).expand_as(image)
        assert torch.equal(torch.autograd.grad(cleaned.sum(), image)[0], is_kept.float())
        grey, (x1, y1, x2, y2) = (cleaned[0] == 0.5).all(0).float(), box.int().tolist()
        inside.append(grey[y1:y2, x1:x2].mean())
        outside.append((grey.sum() - grey[y1:y2, x1:x2].sum()) / grey.numel())
    assert np.mean(inside) > 0.35 and np.mean(outside) < 0.15


@pytest.mark.long
@pytest.mark.parametrize("objective", ["joint", "patch-only"])
def test_a_fine_tuned_detector_finds_patches(rcnn, drawn, drawn_training, tmp_path, objective):
    training = apricot.write_flying_patches(drawn_training, tmp_path / "train", source="gaussian", copies=10)
    held_out = apricot.write_flying_patches(drawn, tmp_path / "test", source="gaussian")
    before = rcnn.fingerprint
    tuned = apricot.train_patch_detector(
        rcnn, training, objective=objective, replaces="wedge", steps=800, batch=2, learning_rate=3e-3
    )
    (row,) = apricot.measure_flagging(tuned, held_out).rows
    assert row["ap50"] > 0.6 and row["ar50"] >= row["ap50"] - 0.01 > row["ap"] and rcnn.fingerprint == before
    scores = art_od.evaluate(tuned, "noise", held_out).rows[0]["per_class"]
    assert scores["adversarial patch"]["clean"]["ap50"] == pytest.approx(100 * row["ap50"])
    assert (scores["disc"]["clean"]["ap50"] > 40) == (objective == "joint")
    assert_mostly_patches_are_painted(PatchRemoval(tuned), held_out)


def test_the_commands_give_a_checkpoint_that_loads_as_a_victim_and_a_defence(cli, toy_spec, toy_data):
    assert cli("defend", "flying-patches", "--data", toy_data, "--source", "gaussian", "--out", "flying")[0] == 0
    training = (
        "defend",
        "train-detector",
        "--victim",
        toy_spec,
        "--data",
        "flying",
        "--steps",
        2,
        "--out",
        "p.safetensors",
    )
    assert "took the place of" in cli(*training)[1] and "exists already" in cli(*training)[2]
    with pytest.raises(art_od.UsageError, match="could run code; add trust=true"):
        art_od.load_detector("tuned:p.safetensors")
    tuned = art_od.load_detector("tuned:p.safetensors,trust=true")
    assert "adversarial patch" in tuned.class_names
    assert not torch.equal(tuned.model[-1].weight, ToyDetector().model[-1].weight)
    assert cli("defend", "test", "p.safetensors", "--victim", toy_spec, "--data", "flying")[0] == 0
    defence = "remove-patches,finder=p.safetensors,trust=true"
    assert cli("evaluate", "--victim", toy_spec, "--data", toy_data, "--defence", defence, "--queries", 1)[0] == 0


def test_a_file_of_another_kind_or_a_later_format_is_refused(cli, toy_data, monkeypatch):
    Artefact("attack", "u-dos", {"a": torch.ones(1)}).save("other.safetensors")
    assert "not u-dos" in cli("defend", "test", "other.safetensors", "--data", toy_data)[2]
    with monkeypatch.context() as later:
        later.setattr("art_od.core.artefacts.FORMAT", 2)
        Artefact("detector", "tuned", {"a": torch.ones(1)}).save("later.safetensors")
    assert "upgrade" in cli("defend", "test", "later.safetensors", "--data", toy_data)[2]


@pytest.fixture
def flying(drawn, tmp_path):
    return apricot.write_flying_patches(drawn.select(range(4)), tmp_path / "flying", source="gaussian")


@pytest.fixture
def new_flagger(request, drawn, tmp_path):
    """Makes a flagger of the kind that the test names. Each seed gives another under the same name."""

    def patch_detector(seed):
        toy = ToyDetector(seed)
        return toy.with_changes(name="finder", class_names=("adversarial patch", *toy.class_names[1:]))

    def windows(seed):
        return apricot.WindowAutoencoder(width=2, latent=2, device="cpu").fit(drawn.select([5]), steps=1, seed=seed)

    def detections(seed):
        # Real objects stand for patches here, so that there are fooling events without any training.
        objects = art_od.Dataset(drawn.records, name="dev", class_names=["n/a", "adversarial patch", "a", "b"])
        clean = drawn.select(range(4 + seed, 10 + seed))
        return apricot.DetectionFlagger(request.getfixturevalue("rcnn")).fit(clean, objects.select(range(6)))

    return {"patch detector": patch_detector, "windows": windows, "detections": detections}[request.param]


@pytest.mark.parametrize("new_flagger", ["patch detector", "windows", "detections"], indirect=True)
def test_an_interrupted_test_resumes_and_another_flagger_starts_anew(watch, new_flagger, flying, tmp_path):
    folder = tmp_path / "test"
    watch.assert_it_resumes(functools.partial(apricot.measure_flagging, new_flagger(0), flying), folder, after=2)
    other = new_flagger(1)
    rows = apricot.measure_flagging(other, flying, out=folder).rows
    assert len(watch.asked) == 4
    assert undated(rows) == undated(apricot.measure_flagging(other, flying).rows)


def test_a_subclass_does_not_get_its_parents_scores(flying, tmp_path):
    class Contrary(ColourResidual):
        def score(self, image):
            return {name: -values for name, values in super().score(image).items()}

    (plain,) = apricot.measure_flagging(ColourResidual(), flying, out=tmp_path / "test").rows
    (contrary,) = apricot.measure_flagging(Contrary(), flying, out=tmp_path / "test").rows
    assert plain["auc"] > 0.5 and contrary["auc"] == pytest.approx(1 - plain["auc"])
