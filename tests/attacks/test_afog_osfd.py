"""The properties that define AFOG and OSFD."""

import numpy as np
import pytest
import torch

from art_od import Detections, Protocol, evaluate
from art_od.attacks import AFOG, OSFD, TOG
from art_od.attacks.papers.afog import afog_step
from art_od.estimators.meter import Meter


def test_afog_without_attention_is_tog_away_from_the_range_limits(yolo, scenes):
    x, y = scenes[0]
    x = 0.1 + 0.8 * x
    afog, tog = AFOG(yolo, attention_rate=0, max_iter=2, seed=1), TOG(yolo, max_iter=2, seed=1)
    assert (np.abs(afog.generate(x, y) - tog.generate(x, y)) > 1e-6).mean() < 0.01
    assert (np.abs(AFOG(yolo, max_iter=2, seed=1).generate(x, y) - tog.generate(x, y)) > 1e-6).mean() > 0.3


def test_afogs_map_varies_and_keeps_a_mean_of_one():
    torch.manual_seed(0)
    change, attention = torch.rand(2, 3, 20, 20) / 50, torch.ones(2, 3, 20, 20)
    for _ in range(5):
        change, attention = afog_step(change, attention, torch.randn_like(change) + 1, 2 / 255, 0.01, 10 / 255)
    torch.testing.assert_close(attention.mean((1, 2, 3)), torch.ones(2))
    assert attention.std() > 0.01


def test_afogs_modes_move_the_count_their_own_way(yolo, scenes):
    x, y = scenes[0]
    count = {
        mode: (yolo.predict(AFOG(yolo, mode=mode, seed=0).generate(x, y))[0]["scores"] > yolo.confidence).sum()
        for mode in ("vanishing", "fabrication")
    }
    assert count["vanishing"] < len(y[0]["labels"]) < count["fabrication"]


def test_osfd_uses_the_backbone_alone_and_distorts_it_more_than_pgd(yolo, small_yolo, scenes):
    class BackboneOnly(type(small_yolo)):
        capabilities = frozenset({"features"})

    def distance(adversarial):
        clean, attacked = (small_yolo.query(torch.from_numpy(each)).features()[0] for each in (x, adversarial))
        return sum(((after - 3 * before) ** 2).mean() for before, after in zip(clean, attacked, strict=True))

    (x, y), meter = scenes[0], Meter()
    attack = OSFD(
        yolo.with_changes(meter=meter), surrogates=[small_yolo.with_changes(__class__=BackboneOnly)], steps=15, seed=0
    )
    assert distance(attack.generate(x, y)) > distance(TOG(small_yolo, max_iter=15, seed=0).generate(x, y))
    assert meter.used == 0
    assert attack.generate(x[..., :50, :60], [Detections.empty()]).shape == (1, 3, 50, 60)


@pytest.mark.long
def test_osfd_transfers_better_than_pgd_with_as_many_steps(yolo, small_yolo, coco):
    osfd = evaluate(yolo, "osfd,steps=20", coco, surrogates=small_yolo, limit=10).rows[0]
    pgd = evaluate(small_yolo, "art-pgd", coco, protocol=Protocol(queries=20), score_on=yolo, limit=10).rows[1]
    assert osfd["ap50_drop"] > pgd["ap50_drop"]
