"""The constants and shortcuts that keep a step cheap. `tests/devices` counts its waits."""

import numpy as np
import pytest
import torch

from art_od.attacks import TOG, AttackContext
from art_od.estimators.acceleration.shortcuts import shortcuts_allowed
from art_od.estimators.resizing import normalise
from art_od.registry.loading import attack_factory

Y = [{"boxes": np.float32([[40, 40, 120, 120]]), "labels": np.int64([0]), "scores": np.float32([1])}]


def test_a_constant_first_made_for_inference_serves_a_gradient_too():
    images = torch.ones(1, 2, 1, 1, requires_grad=True)
    with torch.inference_mode():
        normalise(images, (0.123, 0.321), (0.125, 0.0625))
    normalise(images, (0.123, 0.321), (0.125, 0.0625)).sum().backward()
    assert images.grad.flatten().tolist() == [8, 16]


class UsersTOG(TOG):
    pass


@pytest.mark.parametrize(("attack", "allowed"), [("auto", True), ("art-pgd", True), ("dag", False), (UsersTOG, False)])
def test_only_attacks_that_say_so_get_shortcuts(toy, photo, attack, allowed):
    seen, factory = set(), attack_factory(attack) if isinstance(attack, str) else attack
    toy.model[0].register_forward_pre_hook(lambda *_: seen.add(shortcuts_allowed.get()))
    factory(toy, context=AttackContext(eps=10 / 255, queries=2)).generate(photo, Y)
    assert seen == {allowed}
