"""What a step costs beside the network: waits for the device, and the shortcuts that an attack gives up."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from art_od.attacks import TOG, AttackContext, Auto
from art_od.estimators.acceleration.shortcuts import shortcuts_allowed
from art_od.estimators.resizing import normalise
from art_od.registry.loading import attack_factory

Y = [{"boxes": np.float32([[40, 40, 120, 120]]), "labels": np.int64([0]), "scores": np.float32([1])}]


class Waits(TorchDispatchMode):
    """Counts the operations that would wait for a GPU: reading a value, selecting by a mask, and copying a list in."""

    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        by_mask = name.startswith("index") and any(
            getattr(each, "dtype", None) == torch.bool for each in tree_leaves(args[1:])
        )
        self.count += by_mask or name in ("_local_scalar_dense", "equal", "nonzero", "masked_select", "lift_fresh")
        return func(*args, **(kwargs or {}))


def waits_of_a_step(attack, detector, photo):
    counts = []
    for queries in (1, 1, 2):  # The first run makes the constants.
        with Waits() as waits:
            attack(detector, context=AttackContext(eps=10 / 255, queries=queries)).generate(photo, Y)
        counts.append(waits.count)
    return counts[2] - counts[1]


@pytest.mark.parametrize("victim", ["toy", "yolo"])
def test_a_step_of_auto_never_waits_for_the_device(victim, photo, request):
    tuned = request.getfixturevalue(victim).accelerated()
    assert waits_of_a_step(Auto, tuned, photo) == 0
    assert waits_of_a_step(TOG, tuned, photo) > 0, "a training loss selects its targets, which the count must see"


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
