import json
from pathlib import Path

import pytest
import torch
from scipy.ndimage import uniform_filter
from skimage.measure import shannon_entropy

import art_od
from art_od import apricot
from art_od.defences import ColourResidual, FeatureEnergy, InformationDistribution, Jedi, SegmentAndComplete
from art_od.defences.patches.entropy import grey_levels, window_entropy
from art_od.defences.patches.sac import completed


@pytest.mark.parametrize("side", [8, 12, 16])
def test_window_entropy_is_scikit_images(photo, side):
    grey, stride = grey_levels(torch.from_numpy(photo)).round(), side // 2
    hard, soft = (window_entropy(grey, side, soft=each)[0, 0] for each in (False, True))
    for row, column in ((1, 1), (9, 20), (20, 7)):
        top, left = row * stride - stride // 2, column * stride - stride // 2
        expected = shannon_entropy(grey[0, 0, top : top + side, left : left + side].numpy())
        assert hard[row, column] == pytest.approx(expected, abs=1e-4)
        assert soft[row, column] == pytest.approx(expected, abs=0.01)


def test_a_square_with_holes_is_completed_and_an_empty_mask_stays_empty():
    square = torch.zeros(120, 200, dtype=torch.bool)
    assert not completed(square).any()
    square[30:70, 100:140] = True
    holed = square & (torch.rand(square.shape, generator=torch.Generator().manual_seed(0)) > 0.3)
    result = completed(holed)
    assert result[square].all() and result.sum() < 1.3 * square.sum()


@pytest.mark.parametrize("kind", [Jedi, InformationDistribution, ColourResidual])
def test_noise_is_painted_over_and_sixteen_greys_get_past_entropy(kind, toy, photo):
    clean = torch.from_numpy(uniform_filter(photo, (1, 1, 3, 3)))
    defence = kind().arm(toy, art_od.load_dataset([(clean[0], {"boxes": [], "labels": []})], class_names=["a"]))
    attacked = clean.clone()
    attacked[..., 64:160, 64:160] = torch.rand(3, 96, 96, generator=torch.Generator().manual_seed(0))
    painted = (defence.forward(attacked)[0] != attacked).any(1)[0].float()
    assert painted[64:160, 64:160].mean() > 0.8 and painted.mean() < 0.3
    if kind is not ColourResidual:
        disguised = defence.disguised(clean, attacked)
        assert (disguised - attacked)[..., 64:160, 64:160].abs().mean() < 6 / 255
        assert torch.equal(disguised[..., :64, :], clean[..., :64, :])
        assert not defence.flagged(disguised)[..., 72:152, 72:152].any()


def test_jedi_fills_a_patch_with_the_colours_around_it():
    clean = torch.linspace(0.2, 0.4, 301).expand(1, 3, 203, 301) * torch.tensor([2, 1, 0.5])[:, None, None]
    attacked = clean.clone()
    attacked[..., 60:140, 100:180] = torch.rand(3, 80, 80, generator=torch.Generator().manual_seed(0))
    assert (Jedi().forward(attacked)[0] - clean).abs().max() < 0.05
    assert torch.equal(Jedi().forward(clean)[0], clean)


@pytest.mark.parametrize(
    "spec", ["jedi", "information-distribution", "colour-residual", "feature-energy", "sac,steps=2"]
)
@pytest.mark.slow
def test_a_fitted_file_gives_the_same_row_as_training_data(cli, toy_spec, toy_data, spec):
    test, training = (art_od.load_dataset(toy_data).select(each) for each in ([0, 1], [2, 3]))
    Path("clean").mkdir()
    for record in training.records:
        Path("clean", record.path.name).symlink_to(record.path)
    assert cli("defend", "fit", spec, "--victim", toy_spec, "--data", "clean", "--out", "fitted.safetensors")[0] == 0
    stored, protocol = f"{spec},file=fitted.safetensors", art_od.Protocol(queries=2)
    (fitted,) = art_od.evaluate(
        toy_spec, "auto-patch", test, defences=spec, train_data=training, protocol=protocol
    ).rows
    (loaded,) = art_od.evaluate(toy_spec, "auto-patch", test, defences=stored, protocol=protocol).rows
    assert fitted["status"] == "ok" and all(fitted[key] == loaded[key] for key in ("clean", "adversarial", "l1"))
    (seen,) = art_od.evaluate(toy_spec, "noise", training, defences=stored).rows
    assert any("was trained on 2 of these 2 images" in each for each in seen["warnings"])


def test_what_a_defence_lacks_is_named(toy, toy_data, photo):
    data = art_od.load_dataset(toy_data)
    with pytest.raises(art_od.UsageError, match="the defence sac learns from other images first"):
        art_od.evaluate(toy, "noise", data, defences="sac")
    with pytest.raises(art_od.UsageError, match="call arm"):
        SegmentAndComplete().forward(torch.from_numpy(photo))
    with pytest.raises(art_od.UsageError, match="needs a network with strided convolution modules"):
        FeatureEnergy().arm(art_od.as_detector(toy.predict, class_names=toy.class_names), data)
    fast = toy.accelerated("float32")
    fast.set_params(preprocessing_defences=FeatureEnergy().arm(toy, data))
    with pytest.raises(art_od.UsageError, match="before calling accelerated"):
        fast.predict(photo)


def test_an_oblivious_attack_makes_the_undefended_images_and_is_marked(toy, toy_data, tmp_path):
    (plain,) = art_od.evaluate(toy, "auto-patch", toy_data).rows
    protocols = [art_od.Protocol(), art_od.Protocol.oblivious()]
    aware, unaware = art_od.evaluate(
        toy, "auto-patch", toy_data, defences="jpeg", protocol=protocols, out=tmp_path
    ).rows
    assert unaware["l1"] == plain["l1"] != aware["l1"] and unaware["clean"] == aware["clean"]
    assert unaware["reasons"] == ["the attack does not know the defences"] and unaware["knowledge"] == "transfer"
    assert "auto-patch without the defences" in (tmp_path / "report.html").read_text()


@pytest.mark.long
@pytest.mark.parametrize(
    ("defence", "attack", "score", "least_share"),
    [
        ("jedi", "invisibility-patch", "ap50", 0.15),
        # Its grey hides an object almost as well as the patch. So small a gain is lost in a mean over rare classes.
        ("information-distribution", "invisibility-patch", "pooled_ap50", 0.1),
        ("feature-energy", "auto-patch", "ap50", 0.15),
        ("colour-residual", "auto-patch", "ap50", 0.15),
        ("sac", "auto-patch", "ap50", 0.15),
    ],
    ids=["jedi", "information-distribution", "feature-energy", "colour-residual", "sac"],
)
def test_it_wins_back_ap_from_a_patch_that_does_not_know_it_and_less_from_one_that_does(
    small_yolo, coco, defence, attack, score, least_share
):
    test, training = coco.select(range(24)), coco.select(range(76, 113))
    protocols = [art_od.Protocol.oblivious(), art_od.Protocol()]
    rows = art_od.evaluate(small_yolo, attack, test, defences=defence, train_data=training, protocol=protocols).rows
    (plain,) = art_od.evaluate(small_yolo, attack, test).rows
    without, unaware, aware = (row["adversarial"][score] for row in (plain, *rows))
    assert unaware - without > least_share * (plain["clean"][score] - without), (without, unaware)
    assert aware - without < 0.6 * (unaware - without), (without, unaware, aware)
    assert rows[0]["clean"][score] > 0.8 * plain["clean"][score]


@pytest.mark.slow
def test_the_colour_residual_flags_real_and_pasted_patches_without_training(cli, shared, coco):
    assert (
        cli(
            "defend",
            "test",
            "colour-residual",
            "--data",
            shared / "data" / "apricot-sample" / "thumbnails",
            "--out",
            "real",
        )[0]
        == 0
    )
    assert json.loads(Path("real/results.json").read_text())["rows"][0]["auc"] > 0.85
    pasted = apricot.write_flying_patches(coco.select(range(12)), "flying", source="gaussian")
    assert apricot.measure_flagging(ColourResidual(), pasted).rows[0]["auc"] > 0.85
