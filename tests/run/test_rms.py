"""The RMS threat, checked on the saved images."""

import numpy as np
import pytest
import torch
from PIL import Image

import art_od
from art_od import Protocol, UsageError
from art_od.attacks import Attack, AttackContext, AttackInfo, Auto, Noise
from art_od.testing.toy import ToyDetector


def changes(run, data):
    saved = sorted(run.glob("images/*/*.png"))
    originals = [data / "val" / f"picture{number}.png" for number in range(1, len(saved) + 1)]
    return [
        np.asarray(Image.open(new), float) - np.asarray(Image.open(old))
        for old, new in zip(originals, saved, strict=True)
    ]


@pytest.mark.parametrize("rms", [1 / 64, 0.25, 3])
@pytest.mark.parametrize("attack", ["auto", "noise", "tog-untargeted", "daedalus", "evaporate"])
@pytest.mark.slow
def test_a_saved_change_fills_the_bound_and_keeps_it(attack, rms, toy, toy_data, tmp_path):
    protocol = Protocol(rms=rms, queries=3)
    (row,) = art_od.evaluate(
        toy, attack, toy_data, protocol=protocol, out=tmp_path, save_images=True, batch_size=4
    ).rows
    assert (row["error"], row["constraint"], row["rms"], row["epsilon"], row["standard"]) == (
        None,
        "rms",
        rms,
        None,
        False,
    )
    squares = [(np.square(change).sum(), rms**2 * change.size) for change in changes(tmp_path, toy_data)]
    assert len(squares) == 4 and all(0.98 * most - 1 <= own <= most for own, most in squares)


def test_phantom_sponges_is_fitted_within_the_bound(toy, toy_data, tmp_path):
    data = art_od.load_dataset(toy_data)
    settings = {"train_data": data.select([2, 3]), "protocol": Protocol(rms=0.5), "out": tmp_path, "save_images": True}
    art_od.evaluate(toy, "phantom-sponges,epochs=2,size=32", data.select([0, 1]), **settings)
    assert [np.sqrt(np.square(each).mean()) for each in changes(tmp_path, toy_data)] == pytest.approx(
        [0.495] * 2, abs=0.005
    )


def test_a_radius_is_the_same_threat_for_each_images_own_size(cli, toy_spec, toy_data, tmp_path):
    status, output, _ = cli(
        "evaluate", "--victim", toy_spec, "--data", toy_data, "--l2", 0.2, "--out", "run", "--save-images"
    )
    assert status == 0 and "L2 0.2" in output
    lengths = [np.linalg.norm(each) / 255 for each in changes(tmp_path / "run", toy_data)]
    assert len(lengths) == 4 and all(0.198 < length <= 0.2 for length in lengths)
    (row,) = art_od.evaluate(toy_spec, "noise", toy_data, limit=2, protocol=Protocol(l2=0.2)).rows
    assert (row["constraint"], row["l2_radius"], row["rms"]) == ("rms", 0.2, pytest.approx(51 / (3 * 60 * 80) ** 0.5))


def test_a_change_of_equal_steps_is_not_rounded_away(toy, photo):
    class Brighter(Attack):
        def perturb(self, batch):
            return batch.images + 0.1 / 255

    result = Brighter(toy, context=AttackContext(eps=1, queries=1, rms=0.1 / 255)).generate(photo)
    change = np.round(255 * (result - photo))
    assert set(np.unique(change)) == {0, 1} and 0.09 < np.sqrt(np.square(change).mean()) <= 0.1


def test_the_referee_fails_an_attack_that_rounding_takes_past_the_bound(toy, toy_data):
    class Rounded(Noise):
        info = AttackInfo(black_box=True, threats=("rms",))

        def generate(self, x, y=None, **kwargs):
            return x + 0.6 / 255

    (row,) = art_od.evaluate(toy, Rounded, toy_data, protocol=Protocol(rms=0.7)).rows
    assert "broke the RMS bound" in row["error"]


def test_a_built_attack_takes_the_protocols_threat(toy, toy_data):
    rows = art_od.evaluate(toy, [Auto(toy), "auto"], toy_data, protocol=Protocol(rms=0.5)).rows
    assert rows[0]["l1"] == rows[1]["l1"] > 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--rms", "0"], "above 0"),
        (["--rms", "nan"], "above 0"),
        (["--l2", "x"], "takes a number"),
        (["--rms", "1/4", "--attack", "art-pgd"], "does not work under an RMS"),
        (["--rms", "1", "--attack", "tog-vanishing,norm=0"], "leave norm out"),
    ],
)
def test_mistakes_are_named(options, cause, cli, toy_spec):
    status, _, error = cli("evaluate", "--victim", toy_spec, *options)
    assert status == 2 and cause in error


def test_a_protocol_has_one_bound():
    with pytest.raises(UsageError, match="one bound"):
        Protocol(epsilon=4, rms=1)


def test_threats_are_never_combined(cli, toy_spec, toy_data, tmp_path):
    options = ("--victim", toy_spec, "--data", toy_data, "--out", "run", "--queries", 2)
    assert cli("evaluate", *options, "--rms", "1/4,1", "--epsilon", 10)[0] == 0
    result = art_od.evaluate(toy_spec, "noise", toy_data, protocol=Protocol(rms=1, queries=2), out="run")
    assert sorted(case["threat"] for case in result.worst_cases) == ["L-inf 10/255", "RMS 0.25", "RMS 1"]
    assert "AP50 and its drop by RMS" in (tmp_path / "run" / "report.html").read_text()


def test_another_range_and_layout_give_the_same_levels(photo):
    plain, other = ToyDetector(), ToyDetector()
    other.set_params(channels_first=False, clip_values=(0, 255))
    first = Noise(plain, seed=0, context=AttackContext(eps=1, queries=1, rms=0.3 / 255)).generate(photo)
    second = Noise(other, seed=0, context=AttackContext(eps=255, queries=1, rms=0.3)).generate(
        255 * photo.transpose(0, 2, 3, 1)
    )
    assert (torch.from_numpy(255 * first.transpose(0, 2, 3, 1) - second).abs() > 0.01).float().mean() < 1e-3


@pytest.mark.slow
def test_auto_breaks_a_trained_detector_below_one_level_where_noise_does_nothing(small_yolo, coco):
    ours, noise = art_od.evaluate(small_yolo, ["auto", "noise"], coco, limit=8, protocol=Protocol(rms=0.5)).rows
    assert ours["ap50_drop"] > 80 and abs(noise["ap50_drop"]) < 10 and ours["queries_max"] <= 10
