"""Unmodified ART attacks on our estimators."""

import numpy as np
import pytest
from art.attacks import evasion
from art.defences.preprocessor import SpatialSmoothingPyTorch

from art_od.core.identity import digest, seeded
from art_od.testing.common import untouched


@pytest.fixture
def scene(small_yolo, photo):
    (found,) = small_yolo.predict(photo)
    assert small_yolo.class_names[found["labels"][0]] == "person"
    with seeded(0, small_yolo.device):
        yield small_yolo.with_changes(), photo, [{key: value[:1] for key, value in found.items()}]


@pytest.mark.parametrize(
    ("attack", "settings"),
    [
        (evasion.FastGradientMethod, {}),
        (evasion.ProjectedGradientDescent, {"eps_step": 2 / 255, "max_iter": 4, "verbose": False}),
        (evasion.MomentumIterativeMethod, {"eps_step": 2 / 255, "max_iter": 4, "verbose": False}),
        (evasion.BasicIterativeMethod, {"eps_step": 2 / 255, "max_iter": 4, "verbose": False}),
    ],
)
def test_gradient_attacks_raise_the_loss(scene, attack, settings):
    detector, x, y = scene
    labels = digest(y)
    adversarial = attack(detector, eps=8 / 255, **settings).generate(x, y)
    assert np.abs(adversarial - x).max() < 8.001 / 255
    assert detector.compute_loss(adversarial, y) > 2 * detector.compute_loss(x, y)
    assert digest(y) == labels


def test_pgd_takes_mixed_sizes_and_no_labels(toy, photo):
    x = np.empty(2, object)
    x[0], x[1] = photo[0], photo[0, :, :90, :150]
    adversarial = evasion.ProjectedGradientDescent(toy, eps=0.03, eps_step=0.01, max_iter=3, verbose=False).generate(x)
    assert [np.abs(after - before).max() for before, after in zip(x, adversarial, strict=True)] == pytest.approx(
        [0.03] * 2, abs=1e-6
    )


def test_dpatch_trains(scene):
    detector, x, y = scene
    attack = evasion.DPatch(detector, patch_shape=(3, 60, 60), learning_rate=0.02, max_iter=5, verbose=False)
    start = attack._patch.copy()
    assert np.abs(attack.generate(x, y) - start).mean() > 0.02
    assert attack.apply_patch(x).shape == x.shape


def test_robust_dpatch_raises_the_loss(scene):
    detector, x, _ = scene
    settings = {"patch_shape": (3, 80, 80), "patch_location": (60, 60), "learning_rate": 4 / 255, "verbose": False}
    attack = evasion.RobustDPatch(detector, max_iter=5, **settings)
    start = attack.apply_patch(x)
    y = detector.predict(start)
    attack.generate(x)
    assert detector.compute_loss(attack.apply_patch(x), y) > detector.compute_loss(start, y)


def test_adversarial_patch_trains_through_a_defence_and_leaves_the_model(scene):
    detector, x, y = scene
    detector.set_params(input_shape=x.shape[1:], preprocessing_defences=SpatialSmoothingPyTorch(channels_first=True))
    settings = {"patch_shape": (3, 32, 32), "learning_rate": 0.05, "batch_size": 1, "targeted": False, "verbose": False}
    attack = evasion.AdversarialPatchPyTorch(detector, max_iter=3, **settings)
    with untouched(detector.model):
        patch, _ = attack.generate(x, y)
    assert np.isfinite(patch).all()
    assert np.abs(patch - 0.5).mean() > 0.02


def test_a_hundred_patch_steps_leave_a_training_model_as_it_was(toy, photo):
    toy.model.train()
    before = toy.predict(photo)
    with untouched(toy.model):
        evasion.DPatch(toy, patch_shape=(3, 20, 20), learning_rate=0.01, max_iter=100, verbose=False).generate(photo)
    assert digest(toy.predict(photo)) == digest(before)


def boxes_for(*counts):
    boxes = np.float32([[5, 8, 90, 100], [20, 30, 120, 150], [100, 40, 200, 140]])
    return [{"boxes": boxes[:n], "labels": np.zeros(n, int), "scores": np.ones(n, np.float32)} for n in counts]


PATCH = {"patch_shape": (3, 40, 40), "learning_rate": 0.02, "max_iter": 4, "verbose": False}


def test_robust_dpatch_takes_labels_only_as_a_target(scene):
    detector, x, _ = scene
    with pytest.raises(ValueError, match="does not use True labels"):
        evasion.RobustDPatch(detector, **PATCH).generate(x, boxes_for(1))
    attack = evasion.RobustDPatch(detector, targeted=True, **PATCH)
    before = detector.compute_loss(attack.apply_patch(x), boxes_for(1))
    attack.generate(x, boxes_for(1))
    assert detector.compute_loss(attack.apply_patch(x), boxes_for(1)) < before


def test_adversarial_patch_takes_unequal_numbers_of_boxes_one_image_at_a_time(scene):
    detector, x, _ = scene
    detector.set_params(input_shape=x.shape[1:])
    x, y = np.concatenate([x, x]), boxes_for(1, 3)
    with pytest.raises(RuntimeError, match="equal size"):
        evasion.AdversarialPatchPyTorch(detector, batch_size=2, targeted=False, **PATCH).generate(x, y)
    patch, _ = evasion.AdversarialPatchPyTorch(detector, batch_size=1, targeted=False, **PATCH).generate(x, y)
    assert np.abs(patch - 0.5).mean() > 0.02


def test_auto_pgd_is_for_classifiers(scene):
    detector, x, _ = scene
    detector.set_params(input_shape=x.shape[1:])
    with pytest.raises(TypeError, match="not dict"):
        evasion.AutoProjectedGradientDescent(detector)


def test_square_runs_with_a_loss_of_predictions(scene):
    detector, x, _ = scene
    detector.set_params(input_shape=x.shape[1:])
    with pytest.raises(ValueError, match="No acceptable adversarial criterion"):
        evasion.SquareAttack(detector)

    def loss(x, y):
        return np.array([found["scores"].max(initial=0) for found in detector.predict(x)])

    def never(found, y):
        return np.zeros(len(y), bool)

    attack = evasion.SquareAttack(
        detector, loss=loss, adv_criterion=never, eps=0.06, p_init=0.1, max_iter=30, verbose=False
    )
    attacked = attack.generate(x, np.zeros((len(x), 1)))
    assert loss(attacked, None) < loss(x, None) and np.abs(attacked - x).max() < 0.0601
