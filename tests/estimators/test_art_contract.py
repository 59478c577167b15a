"""What ART expects of an estimator, and the faults that users of such tools report."""

import copy

import numpy as np
import pytest
import torch
from art.defences import preprocessor as defences
from art.preprocessing.expectation_over_transformation import EoTGaussianNoisePyTorch, EoTImageRotationPyTorch

from art_od import Candidates, UsageError
from art_od.attacks import TOG
from art_od.core.identity import digest, seeded
from art_od.testing.common import untouched

Y = [{"boxes": np.float32([[40, 30, 150, 200]]), "labels": np.array([2])}]


class Invert(defences.preprocessor.PreprocessorPyTorch):
    def forward(self, x, y=None):
        return 1 - x, y


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"preprocessing": (0.1, 0.25)},
        {"preprocessing_defences": Invert()},
        {"preprocessing_defences": Invert(), "preprocessing": (np.array([0.1, 0.2, 0.3]), np.array([0.5, 0.4, 0.3]))},
        {"clip_values": (0, 255), "channels_first": False},
    ],
)
def test_gradient_agrees_with_finite_differences(toy, photo, settings):
    toy.set_params(**settings)
    x = toy.convention.from_inner(torch.from_numpy(photo)).numpy()
    gradient = toy.loss_gradient(x, Y)
    step = np.sign(gradient) * 1e-3 * toy.convention.span
    difference = (toy.compute_loss(x + step, Y) - toy.compute_loss(x - step, Y)) / 2
    assert difference == pytest.approx((gradient * step).sum(), rel=0.01)


@pytest.mark.parametrize(
    "chain",
    [
        [defences.JpegCompression((0, 255), quality=60)],
        [defences.SpatialSmoothing(channels_first=True)],
        [defences.FeatureSqueezing((0, 1), bit_depth=3), defences.JpegCompression((0, 1), channels_first=True)],
    ],
)
def test_numpy_defences_get_what_they_declare_and_pass_gradients(toy, photo, chain):
    defended = photo
    for step in chain:
        first = getattr(step, "channels_first", True)
        high = 1 if step.clip_values is None else step.clip_values[1]
        result = step(np.float32(defended if first else defended.transpose(0, 2, 3, 1)) * high)[0] / high
        defended = np.float32(result if first else result.transpose(0, 3, 1, 2))
    expected_scores, expected_gradient = toy.predict(defended)[0]["scores"], toy.loss_gradient(defended, Y)
    toy.set_params(preprocessing_defences=chain)
    np.testing.assert_allclose(toy.predict(photo)[0]["scores"], expected_scores, atol=1e-5)
    assert not np.allclose(toy.loss_gradient(photo, Y), expected_gradient, atol=1e-5)  # ART's own have true gradients.

    unknown = copy.deepcopy(chain)
    for step in unknown:
        step.__class__ = type("Unknown", (type(step),), {})
    toy.set_params(preprocessing_defences=unknown)
    np.testing.assert_allclose(toy.loss_gradient(photo, Y), expected_gradient, atol=1e-5)


def test_sampling_defences_give_one_result_for_each_image(toy, photo):
    x, y = np.concatenate([photo, 1 - photo]), Y * 2
    expected = toy.compute_loss(x, y, reduction="none")
    toy.set_params(preprocessing_defences=EoTGaussianNoisePyTorch(nb_samples=3, clip_values=(0.0, 1.0), std=1e-4))
    assert len(toy.predict(x)) == 2
    assert toy.loss_gradient(x, y).shape == x.shape
    np.testing.assert_allclose(toy.compute_loss(x, y, reduction="none"), expected, rtol=1e-3)


def test_a_defence_that_is_off_for_prediction_is_skipped(toy, photo):
    expected = digest(toy.predict(photo))
    for on in (False, True):
        noise = defences.GaussianAugmentation(augmentation=False, apply_fit=True, apply_predict=on)
        toy.set_params(preprocessing_defences=noise)
        assert (digest(toy.predict(photo)) != expected) == on


def test_a_defence_that_moves_objects_is_refused(toy, photo):
    toy.set_params(preprocessing_defences=EoTImageRotationPyTorch(nb_samples=1, clip_values=(0.0, 1.0)))
    with pytest.raises(UsageError, match="mapped back"):
        toy.predict(photo)


def test_forms_of_x_and_y_give_one_result(toy, photo):
    expected = toy.loss_gradient(photo, Y)
    ragged = np.empty(1, object)
    ragged[0] = photo[0]
    xs = [photo.astype(float), photo[:, ::-1].copy()[:, ::-1], torch.from_numpy(photo), ragged]
    ys = [
        ({"boxes": [[40, 30, 150, 200]], "labels": [2]},),
        np.array([{key: torch.from_numpy(value) for key, value in Y[0].items()}]),
        [{"boxes": [[40, 30, 150, 200], [5, 5, 5, 9]], "labels": [2, 1], "scores": [1, 1]}],
    ]
    for x, y in [*((x, Y) for x in xs), *((photo, y) for y in ys)]:
        np.testing.assert_allclose(toy.loss_gradient(x, y)[0], expected[0], atol=1e-6)


@pytest.mark.parametrize(
    ("change", "y", "cause"),
    [
        (lambda x: x * 255, Y, "clip_values"),
        (lambda x: x * np.nan, Y, "nan"),
        (lambda x: x[0], Y * 3, "4 axes"),
        (lambda x: x.transpose(0, 2, 3, 1), Y, "channels_first"),
        (lambda x: x, Y * 2, "one for each image"),
        (lambda x: x, [{"boxes": [[0, 0, 9, 9]], "labels": [8]}], "outside the detector's classes"),
        (lambda x: x, [{"boxes": [[0, 0, 9, 9]], "labels": [1, 2]}], "2 labels"),
    ],
)
def test_bad_input_is_named(toy, photo, change, y, cause):
    with pytest.raises(UsageError, match=cause):
        toy.loss_gradient(change(photo), y)


def test_losses_have_arts_types(toy, photo):
    parts, total = toy.compute_losses(photo, Y), toy.compute_loss(photo, Y)
    assert (type(total), total.shape, set(parts)) == (np.ndarray, (), {"box", "class"})
    assert total == pytest.approx(sum(parts.values()))
    assert toy.compute_loss(photo, Y, components=["box"]) == parts["box"]
    assert toy.compute_loss(torch.from_numpy(photo).requires_grad_() * 1, Y).grad_fn is not None
    assert not hasattr(toy, "nb_classes")
    assert set(toy.get_params()) >= {"clip_values", "channels_first", "input_shape"}
    with pytest.raises(UsageError, match="did you mean 'class'"):
        toy.loss_gradient(photo, Y, components=["clas"])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_gradients_work_where_they_are_switched_off_and_leave_no_trace(toy, photo, mode):
    toy.model.train()
    with untouched(toy.model), mode():
        assert toy.loss_gradient(photo, Y).any()
        assert (TOG(toy, max_iter=1).generate(photo, Y) != photo).any()


def test_each_step_queries_the_latest_image(toy, photo):
    seen = []

    class Recording(toy.pass_type):
        def __init__(self, detector, images):
            seen.append(images.detach().numpy().copy())
            super().__init__(detector, images)

    TOG(toy.with_changes(pass_type=Recording), max_iter=3, seed=0).generate(photo, Y)
    for steps in (1, 2):
        assert np.array_equal(seen[steps], TOG(toy, max_iter=steps, seed=0).generate(photo, Y))


def test_softmax_candidates_keep_a_gradient_when_certain():
    with seeded(0, torch.device("cpu")):
        logits = (torch.randn(5, 4) + torch.eye(5, 4) * 40).requires_grad_()
    candidates = Candidates.from_softmax(torch.zeros(5, 4), logits[:, :3], logits[:, 3])
    torch.testing.assert_close(candidates.scores, logits.softmax(1)[:, :3])
    torch.testing.assert_close(candidates.objectness.sigmoid(), 1 - logits.softmax(1)[:, 3])
    assert torch.autograd.grad(candidates.logits[0, 0], logits)[0][0, 0] == pytest.approx(1)
