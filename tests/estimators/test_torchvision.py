"""The torchvision back end against torchvision's own forward pass and training loss."""

import copy

import numpy as np
import pytest
import torch
from art.attacks.evasion import AdversarialPatchPyTorch, ProjectedGradientDescent
from art.preprocessing.standardisation_mean_std.pytorch import StandardisationMeanStdPyTorch
from torch import nn
from torchvision.ops import MultiScaleRoIAlign, box_iou

from art_od import Detections, UsageError
from art_od.core.identity import digest
from art_od.estimators.torchvision import from_module
from art_od.estimators.torchvision.roi_align import RoIAlignByRows
from art_od.testing import check_detector
from tests.estimators.torchvision_models import FAMILIES, NAMES, assert_same, objects, pictures, slope_ratio, tiny

NOTHING = {"boxes": [], "labels": []}
every_family = pytest.mark.parametrize("family", FAMILIES)


def own_predictions(model, x):
    with torch.no_grad():
        return model(list(torch.from_numpy(x)))


def own_loss(model, image, target):
    """torchvision's training loss for one image, and its gradient, with the norms and the input size held still."""
    model = copy.deepcopy(model).train()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d) or module is model.transform:
            module.eval()
    image, target = torch.from_numpy(image).requires_grad_(), Detections.from_dict(target)
    torch.manual_seed(0)
    parts = model([image], [{"boxes": target.boxes, "labels": target.labels}])
    return parts, torch.autograd.grad(sum(parts.values()), image)[0].numpy()


def cosine(a, b):
    return np.sum(a * b) / np.linalg.norm(a) / np.linalg.norm(b)


@pytest.mark.parametrize("family", [*FAMILIES, "mask_rcnn", "keypoint_rcnn"])
@pytest.mark.parametrize("size", [(56, 84), (101, 37)])
def test_predictions_are_torchvisions(family, size):
    model, x = tiny(family), pictures(2, *size)
    assert_same(from_module(model).predict(x), own_predictions(model, x))


@every_family
@pytest.mark.parametrize("target", [objects()[0], NOTHING], ids=["objects", "empty"])
def test_loss_and_gradient_are_torchvisions(family, target):
    model, x = tiny(family), pictures(1)
    parts, gradient = own_loss(model, x[0], target)
    detector = from_module(model)
    expected = {name: pytest.approx(part.item(), rel=1e-5) for name, part in parts.items()}
    assert {name: float(part) for name, part in detector.compute_losses(x, [target]).items()} == expected
    np.testing.assert_allclose(detector.loss_gradient(x, [target])[0], gradient, atol=1e-5 * np.abs(gradient).max())


@pytest.mark.parametrize("family", ["mask_rcnn", "keypoint_rcnn"])
def test_mask_and_keypoint_models_have_their_box_branchs_loss(family):
    model, boxes_only = tiny(family), tiny("faster_rcnn")
    assert not boxes_only.load_state_dict(model.state_dict(), strict=False).missing_keys
    x, y = pictures(), objects()
    assert from_module(model).compute_losses(x, y) == from_module(boxes_only).compute_losses(x, y)


@every_family
@pytest.mark.parametrize("defended", [False, True])
def test_gradient_matches_finite_differences(family, defended):
    model = tiny(family)
    if family == "faster_rcnn":
        # Proposals are constants in the training loss. These really are: every anchor, unmoved, and all sampled.
        limits = ("rpn_post_nms_top_n_train", "box_batch_size_per_image")
        model = tiny(family, rpn_nms_thresh=1.0, **dict.fromkeys(limits, 1000))
        nn.init.zeros_(model.rpn.head.bbox_pred.weight)
    detector = from_module(model)
    if defended:
        detector.set_params(preprocessing=StandardisationMeanStdPyTorch(0.9, -0.7, device_type="cpu"))
    assert slope_ratio(detector, pictures(1), objects()[:1], step=0.01) == pytest.approx(1, abs=0.03)


@every_family
def test_an_image_is_independent_of_its_batch_and_of_the_random_state(family):
    detector, x, y = from_module(tiny(family)), pictures(3), [objects()[0], NOTHING, objects()[1]]
    torch.manual_seed(1)
    state = torch.get_rng_state()
    together = detector.loss_gradient(x, y)
    assert torch.equal(state, torch.get_rng_state())
    torch.manual_seed(2)
    alone = detector.loss_gradient(x[2:], y[2:])
    np.testing.assert_allclose(together[2], alone[0], atol=1e-4 * np.abs(alone).max())
    beside_a_tall_one = [pictures(1, 90, 40)[0], x[2]]
    assert_same(detector.predict(beside_a_tall_one)[1:], detector.predict(x[2:]))
    np.testing.assert_array_equal(detector.loss_gradient(beside_a_tall_one, y[1:])[1], alone[0])


@every_family
def test_layouts_and_ranges_agree(family):
    plain, other, x, y = from_module(tiny(family)), from_module(tiny(family)), pictures(), objects()
    other.set_params(channels_first=False, clip_values=(0, 255))
    gradient = other.loss_gradient(x.transpose(0, 2, 3, 1) * 255, y).transpose(0, 3, 1, 2) * 255
    np.testing.assert_allclose(gradient, plain.loss_gradient(x, y), atol=1e-3 * np.abs(gradient).max())


@every_family
def test_every_detection_is_a_candidate(family):
    images = torch.from_numpy(pictures()).requires_grad_()
    query = from_module(tiny(family)).query(images)
    for found, candidates in zip(query.predictions(), query.candidates(), strict=True):
        assert len(found) > 3
        for box, label, score in zip(found.boxes, found.labels, found.scores, strict=True):
            boxes = candidates.boxes if candidates.class_boxes is None else candidates.class_boxes[:, label]
            error = (boxes - box).abs().amax(1) / 100 + (candidates.scores[:, label] - score).abs()
            assert error.min() < 1e-5
        if candidates.has_background:
            assert candidates.scores[:, 0].max() == 0
            torch.testing.assert_close(candidates.scores.sum(1), candidates.objectness.sigmoid())
        else:
            torch.testing.assert_close(candidates.scores.amax(1), candidates.objectness.sigmoid())
        for output in (candidates.boxes, candidates.scores, candidates.objectness):
            gradient = torch.autograd.grad(output.sum(), images, retain_graph=True)[0]
            assert gradient.isfinite().all() and gradient.any()


def test_proposals_regions_and_features_are_what_torchvision_computes():
    model, x, seen = tiny("faster_rcnn"), pictures(1, 32, 48), {}  # Enlarged exactly twice.
    for name in ("backbone.body", "rpn", "rpn.head", "roi_heads.box_head", "roi_heads.box_predictor"):
        model.get_submodule(name).register_forward_hook(lambda _, __, output, name=name: seen.setdefault(name, output))
    own_predictions(model, x)
    for module in model.modules():
        module._forward_hooks.clear()
    query = from_module(model).query(torch.from_numpy(x).requires_grad_())

    (proposals,) = query.proposals()
    torch.testing.assert_close(proposals.kept * 2, seen["rpn"][0][0])
    logits = torch.cat([level.permute(0, 2, 3, 1).flatten() for level in seen["rpn.head"][0]])
    torch.testing.assert_close(proposals.objectness, logits)
    clipped = proposals.boxes.clamp(torch.zeros(4), torch.tensor([48.0, 32, 48, 32]))
    assert box_iou(proposals.kept, clipped).amax(1).min() > 0.9999
    assert proposals.boxes.requires_grad and proposals.offsets.requires_grad and not proposals.kept.requires_grad

    (regions,) = query.regions([proposals.kept])
    logits = seen["roi_heads.box_predictor"][0]
    torch.testing.assert_close((regions.background, regions.logits[:, 1:]), (logits[:, 0], logits[:, 1:]))
    torch.testing.assert_close(regions.embeddings, seen["roi_heads.box_head"])
    assert query.regions([torch.empty(0, 4)])[0].logits.shape == (0, len(NAMES))

    torch.testing.assert_close(query.features()[0], [stage[0] for stage in seen["backbone.body"].values()])


@every_family
def test_thresholds_start_as_the_models_and_change_on_a_view_only(family):
    model, x = tiny(family), pictures()
    last_stage = getattr(model, "roi_heads", model)
    last_stage.score_thresh, last_stage.detections_per_img = 0.3, 3
    detector = from_module(model)
    assert (detector.score_threshold, detector.max_detections) == (0.3, 3)
    assert detector.confidence == (0.7 if family == "faster_rcnn" else 0.5)

    found = detector.with_changes(score_threshold=0.005, max_detections=40).predict(x)
    assert (last_stage.score_thresh, last_stage.detections_per_img) == (0.3, 3)
    assert len(found[0]["labels"]) > 3
    last_stage.score_thresh, last_stage.detections_per_img = 0.005, 40
    assert_same(found, own_predictions(model, x))


@pytest.mark.parametrize("tuned", [False, True])
def test_an_image_with_no_proposal_and_no_object(tuned):
    detector = from_module(tiny("faster_rcnn", rpn_score_thresh=1.1))
    detector, x = detector.accelerated() if tuned else detector, pictures()
    assert detector.predict(x)[0]["boxes"].shape == (0, 4)
    assert detector.query(torch.from_numpy(x)).candidates()[0].class_boxes.shape == (0, len(NAMES), 4)
    assert np.isfinite(detector.compute_loss(x, [NOTHING, objects()[0]]))
    assert np.isfinite(detector.loss_gradient(x, [NOTHING, NOTHING])).all()


@every_family
def test_stock_attacks_leave_the_model_and_labels_alone(family):
    model, x, y = tiny(family).train(), pictures(), objects()
    model.backbone.eval()
    detector = from_module(model)

    def state():
        flags = [vars(module).get(key) for module in model.modules() for key in ("training", "scales")]
        return flags, digest(model), detector.fingerprint

    before = state()
    adversarial = ProjectedGradientDescent(detector, eps=0.04, eps_step=0.01, max_iter=4, verbose=False).generate(x, y)
    assert detector.compute_loss(adversarial, y) > detector.compute_loss(x, y)
    detector.accelerated().loss_gradient(x, y)

    assert state() == before
    assert all(parameter.grad is None and parameter.requires_grad for parameter in model.parameters())
    np.testing.assert_equal(y, objects())


def test_a_patch_learns_through_a_torch_preprocessor():
    detector, x = from_module(tiny("retinanet")), pictures(1, 64, 64)
    detector.set_params(
        preprocessing=StandardisationMeanStdPyTorch(0.1, 0.9, device_type="cpu"), input_shape=x.shape[1:]
    )
    attack = AdversarialPatchPyTorch(
        detector, patch_shape=(3, 16, 16), max_iter=1, batch_size=1, learning_rate=0.1, scale_min=0.5, verbose=False
    )
    patch, _ = attack.generate(x, [{**objects()[1], "scores": np.ones(1, np.float32)}])
    assert np.isfinite(patch).all() and patch.std() > 0.01


@every_family
@pytest.mark.parametrize(("precision", "least"), [("float32", 0.9999), ("auto", 0.9)])
def test_the_tuned_path_keeps_the_gradient(family, precision, least):
    # With every proposal sampled, rounding cannot change which ones the loss sees.
    options = {"box_batch_size_per_image": 1000, "rpn_post_nms_top_n_train": 1000} if family == "faster_rcnn" else {}
    detector, x, y = from_module(tiny(family, **options)), pictures(), objects()
    tuned = detector.accelerated(precision)
    assert cosine(tuned.loss_gradient(x, y), detector.loss_gradient(x, y)) > least
    query = tuned.query(torch.from_numpy(x))
    assert query.candidates()[0].logits.dtype == query.features()[0][0].dtype == torch.float32


@pytest.mark.parametrize("names", [["0"], ["0", "1", "2"]])
def test_the_tuned_roi_align_is_torchvisions(names):
    generator = torch.Generator().manual_seed(0)
    maps = {str(n): torch.randn(2, 5, 32 >> n, 48 >> n, generator=generator, requires_grad=True) for n in range(3)}
    corners = torch.rand(60, 2, 2, generator=generator) * 260 - 30  # Some reach outside the image.
    boxes = torch.cat([corners.sort(1).values.flatten(1), torch.tensor([[9.0, 9, 9.5, 9.2], [0, 0, 192, 128]])])
    results = []
    for kind in (RoIAlignByRows, MultiScaleRoIAlign):
        pooled = kind(names, (3, 4), 2, canonical_scale=128)(maps, list(boxes.split(40)), [(128, 192)] * 2)
        results.append((pooled, torch.autograd.grad(pooled.square().sum(), [maps[name] for name in names])))
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(
    ("part", "attribute", "value"),
    [
        ("transform", "min_size", (96,)),
        ("rpn", "_post_nms_top_n", {"training": 5, "testing": 5}),
        ("backbone.body.a.1", "eps", 0.1),
    ],
)
def test_the_fingerprint_covers_settings_outside_the_state_dict(part, attribute, value):
    model = tiny("faster_rcnn")
    assert from_module(model).fingerprint == from_module(tiny("faster_rcnn").train()).fingerprint
    setattr(model.get_submodule(part), attribute, value)
    assert from_module(model).fingerprint != from_module(tiny("faster_rcnn")).fingerprint


@every_family
def test_class_names_are_counted_and_never_guessed(family):
    assert from_module(tiny(family)).class_names == ("0", "1", "2", "3")
    with pytest.raises(UsageError, match="has 4 labels, but 3 classes are named"):
        from_module(tiny(family), class_names=NAMES[1:])


@every_family
def test_conformance(family):
    check_detector(from_module(tiny(family), class_names=NAMES))
