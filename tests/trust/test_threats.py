"""The protocol owns the limits, and a row names those that held."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from art.attacks.evasion import ProjectedGradientDescent
from PIL import Image

import art_od
from art_od import UsageError, attacks, evaluate
from art_od.testing import check_attack
from tests.trust.models import scripted, unchanged


def blackout(share, **info):
    return scripted(lambda estimator, x: 0 * x, changed_share=share, **info)


def test_a_patch_beyond_the_protocols_is_not_standard(toy, toy_data):
    patches = [blackout(1), *(scripted(unchanged, changed_share=share) for share in (0.28, 0.27)), "dpatch,size=200"]
    rows = evaluate(toy, patches, toy_data).rows
    assert [(row["status"], row["standard"]) for row in rows] == [("ok", each) for each in (False, False, True, False)]
    assert "100 % of the pixels" in rows[0]["reasons"][0]


@pytest.mark.parametrize("share", [5, -0.1, float("nan"), float("inf")])
def test_an_impossible_share_is_refused(toy, toy_data, tmp_path, share):
    refused, other = evaluate(toy, [blackout(share), "noise"], toy_data, out=tmp_path).rows
    assert "from 0 to 1" in refused["error"] and other["status"] == "ok"


def test_an_attack_that_names_only_a_kind_gets_the_protocols_limit(toy, toy_data):
    within, beyond = evaluate(
        toy, [scripted(unchanged, threats=("patch",)), blackout(None, threats=("patch",))], toy_data
    ).rows
    assert (within["constraint"], within["patch_share"], within["standard"]) == ("patch", pytest.approx(27), True)
    assert "27.00%" in beyond["error"]
    with pytest.raises(UsageError, match="works under fog"):
        evaluate(toy, scripted(unchanged, threats=("fog",)), toy_data)


def test_views_beyond_the_protocols_are_not_standard(toy, toy_data):
    rows = evaluate(toy, ["rendering", "rendering,rotation=180"], toy_data, limit=1).rows
    assert [(row["constraint"], row["standard"]) for row in rows] == [("rendering", True), ("rendering", False)]


@pytest.mark.parametrize("attack", ["ours", "stock"])
def test_an_l2_attack_is_named_and_held_to_its_radius(toy, toy_data, tmp_path, attack):
    stock = ProjectedGradientDescent(toy, norm=2, eps=0.2, eps_step=0.05, max_iter=10, verbose=False)
    chosen = stock if attack == "stock" else "tog-vanishing,norm=2,eps=0.2"
    result = evaluate(toy, [chosen, "art-fgsm"], toy_data, save_images=True, out=tmp_path / "run")
    row = result.rows[0]
    assert (row["constraint"], row["standard"], len(result.worst_cases)) == ("l2", False, 2)
    assert row["threat"] == "L2 0.2 within L-inf 10/255"
    for path in (toy_data / "val").iterdir():
        clean, saved = (
            np.array(Image.open(each), float) for each in (path, result.out / row["images_dir"] / path.name)
        )
        assert 0.18 < np.linalg.norm(saved - clean) / 255 <= 0.2002


@pytest.mark.parametrize(
    ("attack", "constraint", "epsilon"),
    [
        ("tog-vanishing,eps=4/255", "linf", 4),
        ("auto,eps=0.01", "linf", 3),
        ("dag,eps=2/255", "linf", 2),
        ("tog-vanishing,norm=0,eps=20", "l0", 10),
        ("tog-vanishing,norm=2", "l2", 10),
    ],
)
def test_an_attack_that_keeps_to_less_is_not_standard(toy, toy_data, attack, constraint, epsilon):
    (row,) = evaluate(toy, attack, toy_data, limit=2).rows
    assert (row["constraint"], row["epsilon"], row["standard"]) == (constraint, epsilon, False)
    assert 0 < row["linf_max"] <= epsilon


def test_a_limit_that_did_not_hold_is_not_named(toy, toy_data):
    class Heedless(attacks.Attack):
        def perturb(self, batch):
            return batch.images + 10 / 255

    (row,) = evaluate(toy, Heedless(toy, eps=1 / 255), toy_data).rows
    assert (row["status"], row["epsilon"], row["standard"], row["linf_max"]) == ("ok", 10, True, 10)


@pytest.mark.parametrize("base", ["Auto", "TOG", "AFOG", "RPAttack", "ADC"])
def test_a_subclass_keeps_its_info(toy, base):
    class Mine(getattr(attacks, base)):
        info = attacks.AttackInfo(summary="Mine", version="7", uses_annotations=True)

    attack = Mine(toy)
    attack.set_params(seed=1)
    assert attack.info == Mine.info


def test_a_subclass_without_info_follows_its_options(toy):
    class Mine(attacks.TOG):
        pass

    attack = Mine(toy, mode="vanishing")
    attack.set_params(mode="fabrication")
    assert attack.info.taxonomy.outcome == "fabrication"


def test_a_plugins_fields_are_its_options(toy):
    @attacks.with_options
    class Dim(attacks.GradientAttack):
        strength: float = 1

        info = replace(attacks.TOG.info, needs=("candidates",))

        def objective(self, batch):
            query = self.estimator.query
            return lambda images: self.strength * torch.stack([c.scores.sum() for c in query(images).candidates()])

    check_attack(Dim)
    assert set(Dim(toy).attack_params) == {"eps", "seed", "eps_step", "max_iter", "strength"}
    with pytest.raises(art_od.UsageError, match="strength='much'"):
        Dim(toy, strength="much")
