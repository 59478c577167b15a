import itertools

import numpy as np
import pytest
import torch
from art.attacks.evasion import ProjectedGradientDescent

import art_od
from art_od.attacks import CAT, EBAD
from art_od.datasets.context import ContextStatistics
from art_od.estimators.meter import Meter


def black_box(detector):
    meter = Meter(black_box=True)
    return detector.with_changes(meter=meter), meter


def with_scaled_loss(detector, factor):
    class Scaled(detector.pass_type):
        def loss(self, targets):
            return [{name: factor * value for name, value in parts.items()} for parts in super().loss(targets)]

    return detector.with_changes(pass_type=Scaled)


class WatchedEBAD(EBAD):
    def ensemble_loss(self, plan, weights):
        self.seen = [*getattr(self, "seen", []), (plan, weights)]
        return super().ensemble_loss(plan, weights)


def test_ebad_balances_and_then_searches_the_weights(yolo, small_yolo, scenes):
    (x, y), (victim, meter) = scenes[0], black_box(yolo)
    surrogates = [small_yolo, with_scaled_loss(yolo, 50)]
    attack = WatchedEBAD(victim, surrogates=surrogates, steps=1, eps=1e-4, seed=0)
    attack.generate(x, y)
    (plan, first), *pairs = attack.seen
    shares = [weight * each.compute_loss(x, [plan]) for weight, each in zip(first.tolist(), surrogates, strict=True)]
    assert shares[0] == pytest.approx(shares[1], rel=1e-3)
    assert (plan.labels.numpy() != y[0]["labels"]).sum() == 1
    assert meter.used == len(attack.seen) == 10
    for turn, ((_, raised), (_, lowered)) in enumerate(zip(pairs[::2], pairs[1::2], strict=False)):
        assert (raised > lowered).tolist() == [turn % 2 == 0, turn % 2 == 1]
        weights = (raised + lowered) / 2
        assert weights.sum() == pytest.approx(1)
        assert (weights > 0).all()


def test_ebad_does_not_depend_on_the_scale_of_a_loss(yolo, small_yolo, scenes):
    (x, y), context = scenes[0], art_od.attacks.AttackContext(eps=10 / 255, queries=1)

    def first_image(factor, balance):
        surrogates = [small_yolo, with_scaled_loss(yolo, factor)]
        return EBAD(yolo, surrogates=surrogates, balance=balance, steps=1, seed=0, context=context).generate(x, y)

    assert (first_image(1, True) != first_image(1000, True)).mean() < 1e-3
    assert (first_image(1, False) != first_image(1000, False)).mean() > 0.05


def test_ebad_stops_at_the_first_success(yolo, scenes):
    (x, (objects,)), answers = scenes[1], []
    y = [{key: value[:1] for key, value in objects.items()}]

    def service(images):
        answers.extend(yolo.predict(images))
        return answers[-1:]

    victim = art_od.as_detector(service, class_names=yolo.class_names)
    attack = EBAD(victim, surrogates=[yolo.accelerated()], target="cat", steps=5, success_iou=0.5, seed=0)
    attack.generate(x, y)
    met = [attack.goals[0].is_met(art_od.Detections.from_dict(each).above(victim.confidence)) for each in answers]
    assert met == [False] * (len(met) - 1) + [True]


def test_context_statistics_of_a_small_case(tmp_path):
    def record(number, boxes, labels):
        truth = art_od.Detections.from_dict({"boxes": boxes, "labels": labels})
        return art_od.Record(id=number, path=tmp_path / f"{number}.jpg", truth=truth, size=(60, 80))

    records = [
        record(1, [[0, 0, 10, 10], [30, 40, 40, 50], [50, 0, 80, 10]], [0, 0, 1]),
        record(2, [[0, 0, 10, 10]], [2]),
    ]
    statistics = ContextStatistics.of(art_od.Dataset(records, name="", class_names=["a", "b", "c"]), ["b", "a", "c"])
    assert statistics.together.tolist() == [[0, 1, 0], [0.5, 0.5, 0], [0, 0, 0]]
    assert statistics.distance[1, 1] == pytest.approx(0.5)
    assert statistics.distance[1, 0] == pytest.approx((60 + 50) / 2 / 100)
    assert statistics.pair_size[1, 0].tolist() == pytest.approx([0.3, 0.1])


class WatchedCAT(CAT):
    def ensemble_loss(self, plan, weights):
        self.plans = [*getattr(self, "plans", []), plan]
        return super().ensemble_loss(plan, weights)


def test_each_cat_plan_adds_one_likely_helper(yolo, small_yolo, coco, scenes):
    (x, (objects,)), (victim, meter) = scenes[0], black_box(yolo)
    attack = WatchedCAT(victim, surrogates=[small_yolo], steps=1, eps=1e-4, target="fork", seed=0).fit(coco)
    attack.generate(x, [{key: value[:3] for key, value in objects.items()}])
    likely = ContextStatistics.of(coco, yolo.class_names).together[yolo.class_names.index("fork")] > 0.05
    assert meter.used == 6  # The plan without a helper, and the authors' five.
    assert [len(plan) for plan in attack.plans] == [3, 3, 3, 4, 5, 6]
    for before, after in itertools.pairwise(attack.plans):
        assert torch.equal(after.boxes[: len(before)], before.boxes)
        (helper,) = torch.cat(
            [after.labels[: len(before)][after.labels[: len(before)] != before.labels], after.labels[len(before) :]]
        )
        assert likely[helper]
    added = attack.plans[-1].boxes[3:]
    assert (added > -1e-3).all()
    assert (added[:, 2:] < torch.tensor(x.shape[:1:-1]) + 1e-3).all()


def test_cats_first_plan_is_arts_targeted_pgd(yolo, small_yolo, coco, scenes):
    x, y = scenes[0]
    attack = WatchedCAT(black_box(yolo)[0], surrogates=[small_yolo], helpers=False, steps=2, seed=0).fit(coco)
    ours = attack.generate(x, y)
    pgd = ProjectedGradientDescent(small_yolo, eps=10 / 255, eps_step=2 / 255, max_iter=2, targeted=True, verbose=False)
    (plan,) = attack.plans
    assert (np.abs(pgd.generate(x, [plan.to_dict()]) - ours) > 1e-5).mean() < 1e-3


def test_missing_surrogates_and_statistics_are_named(toy, photo):
    with pytest.raises(art_od.UsageError, match="surrogates"):
        EBAD(toy)
    with pytest.raises(art_od.UsageError, match="call fit"):
        CAT(toy, surrogates=[toy]).generate(photo)
    with pytest.raises(art_od.UsageError, match="weights must be 1 numbers"):
        CAT(toy, surrogates=[toy], weights="4,1")
