"""`as_detector` reproduces what it is given, and leaves it as it was."""

import functools
import pickle

import numpy as np
import pytest
import torch
from art.defences.preprocessor import JpegCompression, SpatialSmoothingPyTorch
from art.defences.preprocessor.preprocessor import PreprocessorPyTorch
from art.estimators.estimator import BaseEstimator, LossGradientsMixin
from art.estimators.object_detection import ObjectDetectorMixin, PyTorchFasterRCNN, PyTorchObjectDetector
from torch import nn
from torchvision.models.detection import RetinaNet

from art_od import UsageError, as_detector
from art_od.attacks import TOG
from art_od.core.identity import digest
from art_od.testing import check_detector
from tests.estimators.torchvision_models import NAMES, assert_same, objects, pictures, slope_ratio, tiny

RETINA_LOSSES = ("classification", "bbox_regression")


class Wrapped(nn.Module):
    """A user's own module, which speaks torchvision's dialect as ART asks."""

    def __init__(self, family="retinanet"):
        super().__init__()
        self.inner = tiny(family)

    def forward(self, images, targets=None):
        return self.inner(images, targets)


class Shade(PreprocessorPyTorch):
    """It depends on both the layout and the range that it is given."""

    def forward(self, x, y=None):
        return x.square() * torch.linspace(0.6, 1, x.shape[-1]), y


class Service(ObjectDetectorMixin, BaseEstimator):
    """A user's own estimator, NHWC in 0-255."""

    native_label_is_pytorch_format = True
    input_shape = None

    def __init__(self, inner):
        super().__init__(model=inner.model, clip_values=(0, 255), preprocessing=None)
        self._inner = inner

    def predict(self, x, **kwargs):
        return self._inner.predict(x)

    def fit(self, x, y, **kwargs):
        raise NotImplementedError


class ServiceWithGradients(LossGradientsMixin, Service):
    def loss_gradient(self, x, y, **kwargs):
        return self._inner.loss_gradient(x, y)

    def compute_loss(self, x, y, **kwargs):
        return self._inner.compute_loss(x, y)


def stock(model, **options):
    options = {"clip_values": (0, 255), "channels_first": False, "attack_losses": RETINA_LOSSES, **options}
    return PyTorchObjectDetector(model, device_type="cpu", **options)


ESTIMATORS = {
    "torchvision": lambda: stock(tiny("retinanet")),
    "own module": lambda: stock(Wrapped()),
    "own estimator": lambda: ServiceWithGradients(stock(Wrapped())),
}


def nhwc(count=2):
    return np.ascontiguousarray((pictures(count) * 255).round().transpose(0, 2, 3, 1))


def bright_corner(images):
    """A predict function: one box on each image, scored by its brightness."""
    scores = images.mean((1, 2, 3)) * 0.5
    return [{"boxes": [[2, 3, 20, 15]], "labels": [1], "scores": [score]} for score in scores]


def test_a_detector_is_itself_or_a_renamed_view():
    detector = as_detector(tiny("fcos"))
    assert as_detector(detector) is detector
    assert as_detector(detector, class_names=NAMES).class_names == tuple(NAMES)
    assert detector.class_names == ("0", "1", "2", "3")
    with pytest.raises(UsageError, match="has 4 labels, but class_names has 2"):
        as_detector(detector, class_names=["cat", "dog"])
    assert as_detector(as_detector(bright_corner), class_names=["cat", "dog"]).class_names == ("cat", "dog")


@pytest.mark.slow
def test_a_transformers_model():
    import transformers

    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1], out_features=["stage2"])
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
    model = transformers.DetrForObjectDetection(
        transformers.DetrConfig(backbone_config=backbone, num_labels=2, **sizes)
    )
    detector = as_detector(model, class_names=["cat", "dog"])
    assert detector.model is model and detector.class_names == ("cat", "dog") and "candidates" in detector.capabilities


@pytest.mark.parametrize("model", [functools.partial(tiny, "retinanet"), Wrapped], ids=["torchvision", "own module"])
@pytest.mark.parametrize(
    "options",
    [
        dict,
        lambda: {"preprocessing": ([0.1, 0.2, 0.3], [0.9, 0.8, 0.7])},
        lambda: {"preprocessing_defences": [Shade("cpu")], "preprocessing": (0.1, 0.8)},
        lambda: {"preprocessing_defences": SpatialSmoothingPyTorch(channels_first=True, device_type="cpu")},
        lambda: {"preprocessing_defences": JpegCompression((0, 255), quality=30)},
        lambda: {"preprocessing_defences": JpegCompression((0, 255), quality=30), "preprocessing": (16.0, 2.0)},
    ],
    ids=["plain", "mean and std", "torch steps", "declared layout", "numpy step", "mixed steps"],
)
def test_an_art_estimators_predictions_are_reproduced(model, options):
    estimator, x = stock(model(), input_shape=(56, 84, 3), **options()), nhwc()
    steps = list(estimator.preprocessing_operations)
    detector = as_detector(estimator)
    assert (detector.channels_first, list(detector.clip_values), detector.input_shape) == (False, [0, 255], (56, 84, 3))
    assert ("candidates" in detector.capabilities) == isinstance(estimator.model, RetinaNet)
    assert_same(detector.predict(x), estimator.predict(x))
    assert estimator.preprocessing_operations == steps


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_an_art_estimators_gradient_is_reproduced_for_each_image(kind):
    estimator, x, y = ESTIMATORS[kind](), nhwc(), objects()
    gradient = as_detector(estimator).loss_gradient(x, y)
    expected = estimator.loss_gradient(x[1:], y[1:])
    np.testing.assert_allclose(gradient[1:], expected, atol=1e-4 * np.abs(expected).max())
    assert as_detector(estimator).compute_loss(x[1:], y[1:]) == pytest.approx(estimator.compute_loss(x[1:], y[1:]))


@pytest.mark.parametrize("model", [functools.partial(tiny, "retinanet"), Wrapped], ids=["torchvision", "own module"])
def test_the_gradient_goes_through_torch_preprocessors(model):
    detector = as_detector(stock(model(), preprocessing_defences=Shade("cpu"), preprocessing=(0.9, -0.5)))
    assert slope_ratio(detector, nhwc(1), objects()[:1], step=2) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("training", [False, True])
def test_modes_and_weight_gradients_stay_as_found(kind, training):
    estimator, x, y = ESTIMATORS[kind](), nhwc(), objects()
    model = estimator.model.train(training)
    first, *others = model.parameters()
    first.grad = torch.ones_like(first)
    weights, detector = digest(model), as_detector(estimator).accelerated().to("cpu")
    detector.predict(x)
    with torch.no_grad():
        assert detector.loss_gradient(x, y).any()
    assert all(module.training == training for module in model.modules())
    assert (first.grad == 1).all() and all(other.grad is None and other.requires_grad for other in others)
    assert digest(model) == weights


def test_attack_losses_are_kept_discovered_or_refused():
    x, y = pictures(1), objects()[:1]
    estimator = PyTorchFasterRCNN(tiny("faster_rcnn"), attack_losses=("loss_rpn_box_reg",), device_type="cpu")
    detector = as_detector(estimator)
    assert list(detector.compute_losses(x, y)) == ["loss_rpn_box_reg"]
    assert detector.compute_loss(x, y) == pytest.approx(estimator.compute_loss(x, y))
    assert detector.fingerprint != as_detector(estimator.model).fingerprint

    by_default = as_detector(PyTorchObjectDetector(tiny("retinanet"), device_type="cpu"))
    assert tuple(by_default.compute_losses(x, y)) == RETINA_LOSSES
    with pytest.raises(UsageError, match="did you mean 'classification'"):
        as_detector(stock(tiny("retinanet"), attack_losses=("clasification",)))
    with pytest.raises(UsageError, match="none of the estimator's attack_losses"):
        as_detector(PyTorchObjectDetector(Wrapped(), device_type="cpu")).loss_gradient(x, y)


def test_an_estimator_that_samples_in_training_mode_repeats():
    detector, x, y = as_detector(PyTorchFasterRCNN(Wrapped("faster_rcnn"), device_type="cpu")), pictures(), objects()
    np.testing.assert_array_equal(detector.loss_gradient(x, y)[1:], detector.loss_gradient(x[1:], y[1:]))


def test_an_estimator_with_a_fixed_size_gets_that_size():
    estimator, sizes = stock(Wrapped(), input_shape=(28, 21, 3)), []
    estimator.model.register_forward_pre_hook(lambda _, inputs: sizes.append(tuple(inputs[0].shape[-2:])))
    detector, x, y = as_detector(estimator), nhwc(1), objects()[:1]
    small = nn.functional.interpolate(torch.from_numpy(pictures(1)), (28, 21), mode="bilinear", antialias=True)
    small, stretch = small.permute(0, 2, 3, 1).numpy() * 255, np.float32([4, 2, 4, 2])
    np.testing.assert_allclose(
        detector.predict(x)[0]["boxes"][0], estimator.predict(small)[0]["boxes"][0] * stretch, 1e-4
    )
    expected = estimator.compute_loss(small, [{**y[0], "boxes": y[0]["boxes"] / stretch}])
    assert detector.compute_loss(x, y) == pytest.approx(expected, rel=1e-4)
    assert set(sizes) == {(28, 21)}


def test_an_estimator_without_gradients_gives_predictions_only():
    estimator = Service(stock(Wrapped()))
    detector = as_detector(estimator, class_names=NAMES)
    assert_same(detector.predict(nhwc()), estimator.predict(nhwc()))
    with pytest.raises(UsageError, match="needs 'loss', but Service offers only: predictions"):
        detector.loss_gradient(nhwc(), objects())


@pytest.mark.parametrize("model", [functools.partial(tiny, "retinanet"), Wrapped], ids=["torchvision", "own module"])
def test_an_estimators_fingerprint_follows_its_settings_and_survives_use(model):
    detector = as_detector(stock(model(), preprocessing=(0.1, 0.8)))
    before = detector.fingerprint
    detector.loss_gradient(nhwc(), objects())
    assert pickle.loads(pickle.dumps(detector)).fingerprint == before
    assert as_detector(stock(model(), preprocessing=(0.1, 0.7))).fingerprint != before
    assert as_detector(stock(model(), preprocessing=(0.1, 0.8), attack_losses=RETINA_LOSSES[:1])).fingerprint != before


def test_a_function_gets_its_own_nchw_float32_copy():
    seen = []

    def scribble(images):
        seen.append(images.copy())
        found = bright_corner(images)
        images[:] = 0
        return found

    detector, x = as_detector(scribble, class_names=["cat", "dog"]), torch.from_numpy(nhwc())
    detector.set_params(channels_first=False, clip_values=(0, 255))
    found = detector.predict(x)
    assert seen[0].dtype == np.float32 and np.array_equal(seen[0], pictures()) and np.array_equal(x, nhwc())
    assert_same(found, bright_corner(pictures()))
    assert detector.capabilities == {"predictions"}


def test_a_function_keeps_all_its_detections_and_may_have_none():
    many = {"boxes": np.tile([1, 2, 30, 40], (300, 1)), "labels": np.arange(300), "scores": np.linspace(0, 1, 300)}
    found = as_detector(lambda images: [many, {"boxes": [], "labels": [], "scores": []}]).predict(pictures())
    assert [each["boxes"].shape for each in found] == [(300, 4), (0, 4)]


def one(**changes):
    return [{"boxes": [[2, 3, 20, 15]], "labels": [1], "scores": [0.5], **changes}]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "must return a list with a dict for each image, not NoneType"),
        (one()[0], "not dict"),
        (one() * 2, "2 results for 1 images"),
        ([[2, 3, 20, 15]], "needs a dict"),
        (one(scores=None), "'scores'"),
        (one(labels=["cat"]), "whole numbers"),
        (one(labels=[0.5]), "whole numbers"),
        (one(labels=[2]), "label 2 has no name"),
        (one(labels=[-1]), "label -1 has no name"),
        (one(scores=[50]), "between 0 and 1"),
        (one(scores=[np.nan]), "between 0 and 1"),
        (one(boxes=[[2, 3, 20]]), r"shaped \(1, 4\)"),
        (one(boxes=[[2, 3, np.inf, 15]]), "NaN or infinity"),
        (one(boxes=[[30, 20, 10, 10]]), "x1, y1, x2, y2"),
        (one(boxes=[[0.1, 0.2, 0.8, 0.9]]), "must be in pixels"),
    ],
)
def test_what_a_function_returns_is_checked(result, message):
    def client(images):
        return result

    with pytest.raises(UsageError, match=f"^client .*{message}"):
        as_detector(client, class_names=["cat", "dog"]).predict(pictures(1))


@pytest.mark.parametrize(
    ("obj", "class_names", "message"),
    [
        ("hf:some/model", None, "load_detector"),
        (RetinaNet, None, "is a class"),
        (nn.Linear(2, 2), None, "this Linear: it does not run on an image.*layout="),
        (3, None, "cannot use a int"),
        (bright_corner, "cat,dog", "list of strings"),
        (bright_corner, {0: "cat"}, "list of strings"),
        (bright_corner, [], "list of strings"),
        (bright_corner, [0, 1], "must hold strings"),
    ],
)
def test_other_things_are_refused(obj, class_names, message):
    with pytest.raises(UsageError, match=message):
        as_detector(obj, class_names=class_names)


def test_our_attacks_take_an_art_estimator_without_names():
    estimator = PyTorchFasterRCNN(tiny("faster_rcnn"), clip_values=(0, 255), channels_first=False, device_type="cpu")
    adversarial = TOG(estimator, mode="vanishing", max_iter=3).generate(nhwc())
    assert adversarial.shape == nhwc().shape and 0 < np.abs(adversarial - nhwc()).max() <= 10.001
    assert estimator.predict(adversarial)[0]["scores"].sum() < estimator.predict(nhwc())[0]["scores"].sum()


@pytest.mark.parametrize("kind", [*ESTIMATORS, "function"])
def test_conformance(kind):
    check_detector(as_detector(ESTIMATORS[kind]() if kind in ESTIMATORS else bright_corner, class_names=NAMES))
