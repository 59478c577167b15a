"""The universal and targeted attacks reach their own goals at 10/255, on trained weights and on unseen images."""

import json
from pathlib import Path

import pytest
import torch

import art_od
from art_od import attacks
from art_od.attacks.auto import universal
from art_od.metrics.outcomes import Goal


@pytest.fixture(scope="module")
def halves(coco):
    return coco.select(range(24)), coco.select(range(76, 113))


@pytest.mark.long
@pytest.mark.parametrize(("attack", "least"), [("auto-universal", 70), ("tog-universal", 35), ("u-dos", 35)])
def test_a_universal_attack_transfers_with_its_defaults(yolo, small_yolo, halves, attack, least):
    result = art_od.evaluate(yolo, [attack, "sign-noise"], halves[0], surrogates=small_yolo, train_data=halves[1])
    row = result.rows[0]
    assert row["standard"] and row["tile"] == 32 and row["own_goal"]["beats_control"] and row["ap50_drop"] > least


@pytest.mark.long
def test_phantom_sponges_double_the_candidates_with_their_defaults(small_yolo, halves):
    (row,) = art_od.evaluate(small_yolo, "phantom-sponges", halves[0], train_data=halves[1]).rows
    assert row["nms"]["adversarial"]["entering"] > 2 * row["nms"]["clean"]["entering"] and row["linf_max"] == 10


@pytest.mark.parametrize("kind", ["tog-universal", "u-dos", "phantom-sponges"])
def test_few_images_get_a_tile_which_the_row_names_and_the_papers_form_stays(toy, toy_data, tmp_path, kind):
    data = art_od.load_dataset(toy_data)
    specs = [f"{kind},epochs=1{option}" for option in ("", ",tile=8", ",tile=0", ",preset=paper")]
    rows = art_od.evaluate(toy, specs, data.select([0]), train_data=data.select([1]), out=tmp_path).rows
    assert [row["tile"] for row in rows] == [32, 8, None, None]
    assert "(32x32 tile)" in (tmp_path / "report.html").read_text()


def test_an_option_of_the_papers_form_of_phantom_sponges_is_not_ignored(toy, toy_data):
    attack = art_od.attacks.PhantomSponges(toy, radius=2, size=64, epochs=1).fit(art_od.load_dataset(toy_data))
    assert 0 < attack.learnt["perturbation"].norm() <= 2 * 64 / 640 + 1e-4


def test_a_tile_repeats_and_is_not_the_default_for_a_large_set(toy, toy_data):
    attack = attacks.UDOS(toy, epochs=1, seed=0).fit(art_od.load_dataset(toy_data))
    change = attack.learnt["perturbation"]
    assert change.any() and torch.equal(change, change.roll((32, 32), (2, 3))) and attack.tile_for(5000) == 0


def test_auto_universal_is_saved_and_needs_only_a_loss(toy, toy_data, photo, tmp_path, monkeypatch):
    for name in ("_TRIAL_STEPS", "_STEPS", "_JUDGED_ON"):
        monkeypatch.setattr(universal, name, 2)
    monkeypatch.setattr(type(toy), "capabilities", frozenset({"predictions", "loss", "candidates"}))
    fitted = attacks.AutoUniversal(toy, seed=0).fit(art_od.load_dataset(toy_data))
    fitted.save(file := tmp_path / "tile.safetensors")
    assert (attacks.AutoUniversal(toy, file=file).generate(photo) == fitted.generate(photo)).all()
    (row,) = art_od.evaluate(toy, f"auto-universal,file={file}", toy_data).rows
    assert row["tile"] == 32 and row["queries_max"] == 0 and row["attack_version"].startswith("auto-universal-v1+")


@pytest.mark.slow
def test_auto_targeted_relabels_the_chosen_object(yolo, scenes):
    attack, target = attacks.AutoTargeted(yolo.accelerated(), target="giraffe"), yolo.class_names.index("giraffe")
    for x, (objects,) in scenes:
        chosen = art_od.Detections.from_dict(objects)[1:2]
        found = yolo.query(torch.from_numpy(attack.generate(x, [chosen]))).predictions()[0].above(yolo.confidence)
        wanted = art_od.Detections(boxes=chosen.boxes, labels=torch.tensor([target]), scores=chosen.scores)
        assert Goal(wanted, 0.5).is_met(found) and not Goal(chosen, 0.5).is_met(found)


def test_targeted_success_is_given_at_both_overlaps_and_set_against_the_stronger_control(cli, toy_spec, toy_data):
    named = [part for name in ("auto-targeted", "noise", "sign-noise") for part in ("--attack", name)]
    out = cli("evaluate", "--victim", toy_spec, "--data", toy_data, *named, "--out", "run")[1]
    row, uniform, signs = json.loads(Path("run/results.json").read_text())["rows"]
    assert row["targeted_success_iou30"] >= row["targeted_success_iou90"] == row["targeted_success_rate"]
    assert "At IoU 0.3" in out and uniform["targeted_success_iou30"] is None and uniform["own_goal"] is None
    assert (
        row["own_goal"]["measure"] == "targets met" and row["own_goal"]["attack"] == row["targeted_success_rate"] / 100
    )
    assert signs["control"] and signs["linf_max"] == 10 and signs["psnr"] < uniform["psnr"] - 4


@pytest.mark.slow
def test_auto_patch_beats_the_published_patch_of_its_size_and_a_corner_spares_the_objects(yolo, coco, scenes):
    ours, theirs = art_od.evaluate(yolo, ["auto-patch", "invisibility-patch"], coco, limit=4).rows
    assert ours["standard"] and ours["patch_share"] == theirs["patch_share"]
    assert ours["ap50_drop"] > max(90, theirs["ap50_drop"])
    x, _ = scenes[0]
    changed = attacks.AutoPatch(yolo, place="corner").generate(x, [{"boxes": [[50, 50, 300, 300]], "labels": [0]}]) != x
    assert changed[..., :50, :50].mean() > 0.9 and not changed[..., 50:, 50:].any()
