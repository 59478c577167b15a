"""The attacks on proposals and regions, and others that need much training, against a trained Faster R-CNN."""

import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits
from torchvision.ops import box_iou

import art_od
from art_od.attacks import CAP, DAG, GUAP, RAP, UEA, AttackContext, BackgroundPatch, PhantomSponges, SignNoise
from art_od.attacks.bases.constraints import psnr
from art_od.attacks.bases.objectives import still_found
from art_od.attacks.papers.uea import _look
from art_od.core.boxes import coverage, enlarged
from art_od.core.draws import Draws
from art_od.estimators.meter import Meter
from art_od.testing import check_attack
from tests import shapes

pytestmark = pytest.mark.slow
SMALL_UEA = {"size": 48, "width": 8, "steps": 4, "epochs": 3, "learning_rate": 2e-3, "seed": 0}


@pytest.fixture(scope="module")
def pairs(drawn):
    return [(sample.image[None] / 255, [sample.truth]) for sample in drawn.select(range(8))]


def mean_score(detector, images, pairs):
    scores = [still_found(detector.query(x).predictions()[0], y[0]) for x, (_, y) in zip(images, pairs, strict=True)]
    return torch.cat(scores).mean().item()


def attacked(attack, pairs):
    return [attack.generate(x, y) for x, y in pairs]


@pytest.mark.parametrize("spec", ["dag", "r-ap", "cap", "g-uap,epochs=1", "uea,size=32,width=4,epochs=1,steps=1"])
def test_they_pass_the_checks_on_a_real_second_stage(rcnn, spec):
    check_attack(spec, rcnn, surrogates=[rcnn])


def test_dag_steps_are_scaled_gradients_and_end_early(rcnn, pairs):
    x, y = pairs[0]
    change = (DAG(rcnn, max_iter=1, seed=0).generate(x, y) - x).abs() * 255
    assert change.max() == pytest.approx(2, abs=1e-3)
    assert ((change > 0.01) & (change < 1.9)).sum() > 10 * (change > 1.9).sum()

    meter = Meter()
    attack = DAG(rcnn.with_changes(meter=meter), preset="paper", seed=0)
    images = attacked(attack, pairs)
    assert meter.used < 150 * len(pairs)
    assert mean_score(rcnn, images, pairs) < 0.6 * mean_score(rcnn, [x for x, _ in pairs], pairs)
    assert not set(attack.goals[0].objects.labels.tolist()) & {0, *pairs[-1][1][0].labels.tolist()}


def test_r_ap_leaves_the_second_stage_alone_and_lowers_proposal_recall(rcnn, pairs):
    calls = []
    with rcnn.model.roi_heads.box_head.register_forward_hook(lambda *_: calls.append(1)):
        images = attacked(RAP(rcnn), pairs)
    assert not calls

    def recall(images):
        best = [rcnn.query(x).proposals()[0].kept[:4] for x in images]
        return torch.cat([box_iou(y[0].boxes, own).amax(1) > 0.5 for own, (_, y) in zip(best, pairs, strict=True)])

    assert recall(images).float().mean() < recall([x for x, _ in pairs]).float().mean() - 0.3


def test_r_ap_at_its_own_budget_stops_at_the_psnr_floor(rcnn, pairs):
    for (x, _), image in zip(pairs, attacked(RAP(rcnn, preset="paper"), pairs), strict=True):
        one_step = 20 / 255 * 3**0.5
        assert x.numel() ** 0.5 * 0.01 + one_step >= (image - x).norm() > 0
        assert psnr(image, x) > 39


def test_caps_context_term_works_on_the_surroundings(rcnn, pairs):
    def measured(weight):
        backgrounds, rings = [], []
        for (x, (truth,)), image in zip(
            pairs, attacked(CAP(rcnn, context_weight=weight, preset="paper"), pairs), strict=True
        ):
            around = enlarged(truth.boxes, 1.5)
            (regions,) = rcnn.query(image).regions([around])
            backgrounds.append(regions.background - regions.logits.logsumexp(1))
            ring, energy = (
                coverage(around, (96, 96)) > coverage(truth.boxes, (96, 96)),
                (image - x).square().sum((0, 1)),
            )
            rings.append(float(energy[ring].sum() / energy.sum()))
        return torch.cat(backgrounds).mean(), np.mean(rings)

    (background, ring), (plain_background, plain_ring) = measured(1), measured(0)
    assert background > plain_background and ring > plain_ring


def test_background_patches_attack_the_proposal_network(rcnn, pairs):
    def objectness(x, truth):
        (anchors,) = rcnn.query(x).proposals()
        return anchors.objectness[box_iou(anchors.boxes, truth.boxes).amax(1) > 0.5].max().item()

    images = attacked(BackgroundPatch(rcnn), pairs)
    changes = [objectness(image, y[0]) - objectness(x, y[0]) for image, (x, y) in zip(images, pairs, strict=True)]
    assert np.mean(changes) < 0


def test_g_uap_is_one_change_that_hides_more_than_noise(rcnn, pairs, drawn_training, tmp_path):
    calls = []
    with rcnn.model.roi_heads.box_head.register_forward_hook(lambda *_: calls.append(1)):
        attack = GUAP(rcnn, seed=0).fit(drawn_training)
    images = attacked(attack, pairs)
    torch.testing.assert_close(images[0] - pairs[0][0], images[1] - pairs[1][0])
    # The share that it hides varies too much on ten objects, so this counts some dozens.
    many = [(sample.image[None] / 255, [sample.truth]) for sample in shapes.dataset(tmp_path, range(48))]
    ours, chance = (
        sum(len(rcnn.query(x).predictions()[0].above(rcnn.confidence)) for x in each)
        for each in (attacked(attack, many), attacked(SignNoise(rcnn, seed=0), many))
    )
    assert not calls and ours < 0.8 * chance

    def foreground(images):
        logits = torch.cat([rcnn.query(x).proposals()[0].objectness for x in images])
        return binary_cross_entropy_with_logits(logits, torch.zeros_like(logits))

    assert foreground(images) < 0.9 * foreground(attacked(SignNoise(rcnn, seed=0), pairs))
    attack.set_params(refine=True)
    assert foreground(attacked(attack, pairs)) < foreground(images)


@pytest.mark.long
def test_uea_needs_one_look_and_its_training_helps(rcnn, pairs, drawn_training, tmp_path):
    attack = UEA(rcnn, eps=24 / 255, **SMALL_UEA).fit(drawn_training)
    attack.save(tmp_path / "generator.safetensors")
    meter = Meter()
    loaded = UEA(rcnn.with_changes(meter=meter), file=tmp_path / "generator.safetensors", eps=24 / 255, **SMALL_UEA)
    images = attacked(loaded, pairs)
    assert meter.used == len(pairs) and not meter._usable_gradients
    assert all(map(torch.equal, images, attacked(attack, pairs)))
    unseen = _look(rcnn, pairs[0][0])[1].expand(1, 3, -1, -1) == 0
    assert unseen.any() and torch.equal(images[0][unseen], pairs[0][0][unseen])

    attack._learnt = attack.network(attack.generator, "cpu", Draws.seeded(0)).state_dict()
    assert mean_score(rcnn, images, pairs) < mean_score(rcnn, attacked(attack, pairs), pairs) - 0.15
    with pytest.raises(art_od.UsageError, match="other options"):
        UEA(rcnn, file=tmp_path / "generator.safetensors").generate(*pairs[0])


def test_phantom_sponges_in_the_papers_form_keep_its_radius_and_weights(rcnn, pairs, drawn_training):
    def fitted(**options):
        settings = {"preset": "paper", "size": 96, "epochs": 5, "images_per_step": 2, "seed": 0}
        return PhantomSponges(rcnn, target="wedge", area_weight=0, **settings, **options).fit(drawn_training)

    attack = fitted()
    images, change = attacked(attack, pairs), attack.learnt["perturbation"]
    assert change.min() >= 0 and change.norm() <= 70 * 96 / 640 + 1e-3
    before, after = (
        torch.cat([(rcnn.query(x).candidates()[0].scores > 0.25).nonzero()[:, 1] for x in each])
        for each in ([x for x, _ in pairs], images)
    )
    assert len(after) > 2 * len(before) and (after == 3).float().mean() > 0.65 > (before == 3).float().mean()
    assert mean_score(rcnn, attacked(fitted(count_weight=0.5), pairs), pairs) > mean_score(rcnn, images, pairs)


@pytest.mark.parametrize("kind", [RAP, CAP, GUAP, UEA])
def test_a_one_stage_detector_is_refused(toy, kind):
    with pytest.raises(art_od.UsageError, match="needs 'proposals'"):
        kind(toy, context=AttackContext(eps=10 / 255, queries=10))
