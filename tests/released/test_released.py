"""Programs written against a release keep working, and what it stored opens whole."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest

import art_od
from art_od import apricot, attacks
from art_od.testing import check_attack
from tests import shapes
from tests.released import write
from tests.released.surface import surface
from tests.trust.models import figures

RELEASE = Path(__file__).parent / "d9bd792"


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    shutil.copytree(RELEASE, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


@pytest.fixture
def attacked(monkeypatch):
    calls, generate = [], attacks.Attack.generate
    monkeypatch.setattr(attacks.Attack, "generate", lambda *a, **k: calls.append(1) or generate(*a, **k))
    return calls


def test_every_public_name_argument_flag_and_hook_is_still_there():
    released, now = set(Path("surface.txt").read_text().splitlines()), set(surface())
    # A versioned attack defaults to its newest version. tests/attacks/test_auto.py runs the earlier ones.
    assert (released - now, "art_od.attacks.AutoTransfer(version=3)" in now) == (
        {"art_od.attacks.AutoTransfer(version=2)"},
        True,
    )


def test_an_attack_may_still_have_its_own_constructor_or_be_its_own_dataclass():
    class Plain(attacks.TOG):
        attack_params = [*attacks.TOG.attack_params, "label"]  # noqa: RUF012

        def __init__(self, estimator, *, label="mine", context=None):
            self.label = label
            super().__init__(estimator, mode="vanishing", context=context)

    @dataclass(eq=False)
    class Own(attacks.GradientAttack):
        victim: object
        context: object = None

        def __post_init__(self, *_):
            super().__init__(self.victim, context=self.context)

        def objective(self, batch):
            return lambda images: -self.estimator.query(images).loss(batch.references)

    check_attack(Plain)
    check_attack(Own)


def test_a_finished_study_opens_with_its_figures_and_repeats_nothing(cli, attacked):
    before = json.loads(Path("study/results.json").read_text())["rows"]
    for command in (("report", "study"), ("study", "study.yaml", "--out", "study", "--precision", "float32")):
        assert cli(*command)[0] == 0
        after = json.loads(Path("study/results.json").read_text())["rows"]
        # The images have moved since, so running the study again gives rows with another name for the data.
        assert len(after) == {"report": 3, "study": 6}[command[0]]
        for old, new in zip(before * 2, after, strict=False):
            corrected = {key for key in old.keys() - {"id", "data", "data_notes"} if new[key] != old[key]}
            # A new run lists the files beside the images, which it has passed over.
            assert new["data_notes"] == old["data_notes"] or (
                new["id"] != old["id"] and "study.yaml" in new["data_notes"][0]
            )
            # One image has no interval, and a patch on the whole image is not standard.
            assert corrected == {"intervals", *["standard", "reasons"] * (old["attack"] == "patch")}
            assert new["victim_digest"] and new["data_digest"] and new["device"] == "cpu"
    assert not attacked


@pytest.mark.parametrize(("out", "changes"), [("stopped", {"attacks": "auto,version=1"}), ("stopped-own", {})])
def test_a_run_that_it_began_resumes(attacked, out, changes):
    """The release's keys cannot be made again, so one image is repeated to show that the others still hold."""
    arguments = {**write.begun_runs()[out], "data": "images", "device": "cpu", "precision": "float32", **changes}
    (resumed,) = art_od.evaluate(**arguments, out=out).requested
    assert len(attacked) == 4 - stored_images(out) + 1 < 4
    assert figures(resumed) == figures(art_od.evaluate(**arguments).rows[0])


def test_images_of_two_versions_of_an_attack_are_never_mixed(attacked):
    (row,) = art_od.evaluate(
        **write.begun_runs()["stopped"], data="images", precision="float32", out="stopped"
    ).requested
    assert (len(attacked), row["attack_version"]) == (4, "auto-v2")


def stored_images(out):
    with closing(sqlite3.connect(RELEASE / out / "run.sqlite")) as database:
        return database.execute("SELECT count(*) FROM crafts").fetchone()[0]


def test_another_detector_does_not_inherit_its_results(attacked):
    other = art_od.as_detector(lambda x: write.service(x[..., ::-1].copy()), class_names=shapes.NAMES)
    other.name = "service"
    arguments = {**write.begun_runs()["stopped-own"], "victim": other, "data": "images"}
    assert figures(art_od.evaluate(**arguments, out="stopped-own").requested[0]) == figures(
        art_od.evaluate(**arguments).rows[0]
    )
    assert len(attacked) == 8


def test_a_store_that_holds_a_nan_box_gives_its_other_rows(cli):
    assert cli("report", "spoilt")[0] == 0
    good, spoilt = json.loads(Path("spoilt/results.json").read_text())["rows"]
    assert (good["status"], spoilt["error"]) == ("ok", "0.png: boxes contain NaN or infinity")


def test_a_patchs_training_goes_on(stored):
    assert apricot.Patch.load("patch.png").training["steps"] == 2
    patch = apricot.train_patch(write.SHAPES, "images", "disc", steps=4, out="patch.png", **write.PATCH)
    assert patch.pixels.flatten().tolist() == pytest.approx(stored["patch after 4 steps"], abs=2.5 / 255)


def test_fitted_things_do_what_they_did(stored, rcnn):
    image = art_od.load_dataset("images")[0].image
    x = (image[None] / 255).numpy()
    universal = attacks.UniversalTOG(rcnn, file="tog-universal.safetensors")
    assert abs(universal.generate(x) - x).sum() == pytest.approx(stored["universal"], rel=1e-4)
    tuned = art_od.load_detector("tuned:tuned.safetensors,trust=true", device="cpu")
    assert tuned.predict(x)[0]["scores"][:5] == pytest.approx(stored["tuned"], abs=1e-4)
    errors = apricot.WindowAutoencoder().load("windows.safetensors").score(image)["reconstruction"]
    assert errors.mean() == pytest.approx(stored["windows"], rel=1e-3)
