import numpy as np
import pytest
import torch

import art_od
from art_od.attacks import DPatch, DPAttack


def changed(x, adversarial):
    return (adversarial != x).any(1)[0]


def test_dpatch_overwrites_one_square_and_beats_its_start(yolo, scenes):
    x, y = scenes[0]
    start, adversarial = (
        DPatch(yolo, eps_step=1e-9, max_iter=1, seed=0).generate(x, y),
        DPatch(yolo, seed=0).generate(x, y),
    )
    rows, columns = changed(x, adversarial).nonzero()
    assert (np.ptp(rows), np.ptp(columns)) == (39, 39)
    assert np.abs(adversarial - x).max() > 100 / 255
    assert yolo.compute_loss(adversarial, y) > yolo.compute_loss(start, y)


@pytest.mark.slow
def test_targeted_dpatch_is_detected_as_its_class(yolo, scenes):
    x, y = scenes[0]
    attack = DPatch(yolo.accelerated(), size=120, target="clock", max_iter=60, seed=0)
    adversarial = attack.generate(x, y)
    rows, columns = changed(x, adversarial).nonzero()
    (goal,) = attack.goals
    assert goal.objects.boxes.tolist() == [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]
    found = [art_od.Detections.from_dict(yolo.predict(each)[0]).above(0.3) for each in (x, adversarial)]
    assert [goal.is_met(each) for each in found] == [False, True]


@pytest.mark.parametrize(("shape", "cap"), [("grid", 0.018), ("asterisk", 0.02)])
def test_dpattack_changes_only_grey_lines_inside_boxes(yolo, scenes, shape, cap):
    x, (objects,) = scenes[0]
    grey = DPAttack(yolo, shape=shape, optimise=False).generate(x, [objects])
    adversarial = DPAttack(yolo, shape=shape, max_iter=5).generate(x, [objects])
    lines, inside = changed(x, grey), np.zeros(x.shape[2:], bool)
    for left, top, right, bottom in objects["boxes"].astype(int):
        inside[top : bottom + 1, left : right + 1] = True
    assert 0 < lines.mean() <= cap
    assert inside[lines].all()
    assert lines[changed(x, adversarial)].all()
    assert 1 <= np.abs(adversarial[0][:, lines] * 255 - 127).max() <= 5


def test_dpattack_draws_the_published_grid(toy):
    black = np.zeros((1, 3, 500, 500), np.float32)
    grey = DPAttack(toy, optimise=False).generate(black, [{"boxes": [[100, 50, 300, 150]], "labels": [0]}])
    lines = changed(black, grey)
    assert (lines.sum(1) == 201).nonzero()[0].tolist() == [82, 114, 146]
    assert (lines.sum(0) == 101).nonzero()[0].tolist() == [150, 200, 250]


def test_dpattack_beats_its_grey_lines(yolo, scenes):
    def confidence(optimise):
        images = [DPAttack(yolo, optimise=optimise).generate(x, y) for x, y in scenes[:3]]
        objectness = torch.cat([yolo.query(torch.from_numpy(x)).candidates()[0].objectness.sigmoid() for x in images])
        return objectness[objectness > 0.45].sum()

    assert confidence(True) < 0.9 * confidence(False)
