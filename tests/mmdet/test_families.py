"""Each family against MMDetection's own results for the same config and weights."""

import copy
from functools import cached_property

import pytest
import torch
from torch.nn.functional import cosine_similarity
from torch.testing import assert_close

from art_od import Detections
from art_od.testing import check_detector

pytest.importorskip("mmdet.version", reason="needs the mmdet extra")

from art_od.estimators.mmdet import compat, load
from tests.mmdet.small_models import Reference

ONE_STAGE = {"predictions", "loss", "candidates", "features"}
TWO_STAGE = ONE_STAGE | {"proposals", "regions"}
FAMILIES = {
    "faster-rcnn-r50": (TWO_STAGE, 0.6),
    "libra-rcnn-r50": (TWO_STAGE, 0.5),
    "mask-rcnn-r50": (TWO_STAGE, 0.6),
    "cascade-rcnn-r50": (TWO_STAGE, 0.6),
    "yolov3-mobilenetv2": (ONE_STAGE, 0.5),
    "retinanet-r50": (ONE_STAGE, 0.5),
    "freeanchor-r50": (ONE_STAGE, 0.6),
    "fcos-r50": (ONE_STAGE, 0.3),
    "fcos_r50-caffe_fpn_gn-head-center-normbbox-centeronreg-giou_1x_coco": (ONE_STAGE, 0.3),
    "foveabox-r50": (ONE_STAGE, 0.4),
    "ssd300": (ONE_STAGE, 0.6),
    "rtmdet-tiny": (ONE_STAGE, 0.2),
    "detr-r50": (ONE_STAGE, 0.4),
    "deformable-detr-r50": (ONE_STAGE, 0.3),
    "deformable-detr-refine-twostage_r50_16xb2-50e_coco": (ONE_STAGE, 0.3),
    "glip-t-b": (ONE_STAGE, 0.2),
    "grounding-dino-t": (ONE_STAGE, 0.2),
    "gfl_r50_fpn_1x_coco": (ONE_STAGE - {"candidates"}, 0.2),  # Stands for the heads that we do not decode.
}
TARGET = Detections.from_dict({"boxes": [[12, 8, 180, 146], [70, 30, 130, 90]], "labels": [0, 2]})

IN_CI = ("faster-rcnn-r50", "retinanet-r50", "detr-r50")

pytestmark = pytest.mark.slow


def cases(names):
    return [pytest.param(name, marks=[] if name in IN_CI else pytest.mark.long) for name in names]


class Family:
    def __init__(self, name, path, picture):
        self.capabilities, self.confidence = FAMILIES[name]
        self.name, self.picture = name, picture
        self.detector = load(path, weights="seeded")
        self.reference = Reference(path, self.detector)

    @cached_property
    def expected(self):
        return self.reference.predict(self.picture)

    @cached_property
    def images(self):
        """The picture comes second, so that anything that leaks from a neighbour shows."""
        return torch.cat([self.picture.flip(2, 3), self.picture]).requires_grad_()

    @cached_property
    def query(self):
        query = self.detector.query(self.images)
        query.predictions()  # Asking for these first must not cut the graph.
        return query

    @cached_property
    def losses(self):
        return self.query.losses([Detections.empty(), TARGET])

    @cached_property
    def gradient(self):
        return self.gradient_of(sum(self.losses.values())[1])

    def gradient_of(self, value):
        neighbour, own = torch.autograd.grad(value, self.images, retain_graph=True)[0]
        assert not neighbour.any()
        assert own.isfinite().all() and own.any()
        return own


@pytest.fixture(scope="module", params=cases(FAMILIES))
def family(request, small_config, picture):
    return Family(request.param, small_config(request.param), picture)


def assert_all_among(expected, boxes, labels, scores):
    """Each expected detection has one with its label, box and score. Near ties may come in either order."""
    same = (expected.labels[:, None] == labels) & ((expected.scores[:, None] - scores).abs() < 5e-4)
    assert (same & (torch.cdist(expected.bboxes, boxes, p=float("inf")) < 0.05)).any(1).all()


def cosine(first, second):
    return cosine_similarity(first.flatten().double(), second.flatten().double(), dim=0, eps=1e-30)


def test_offers_what_its_family_has(family):
    assert (family.detector.capabilities, family.detector.confidence) == (family.capabilities, family.confidence)


def test_keeps_the_contract(family):
    check_detector(family.detector)


def test_predictions_are_mmdets_own(family):
    found = family.query.predictions()[1]
    expected = family.expected[family.expected.scores > family.detector.score_threshold]
    assert len(found) == len(expected) >= 10
    assert found.scores[0] > family.confidence, "seeded weights should give attacks something to aim at"
    assert_all_among(expected[:-1], found.boxes, found.labels, found.scores)  # The last may tie with one cut off.


def test_loss_and_gradient_are_mmdets_own(family):
    expected, pixels = family.reference.loss(family.picture, TARGET)
    assert_close({name: loss[1] for name, loss in family.losses.items()}, expected, rtol=1e-3, atol=1e-5)
    assert all(loss.isfinite().all() for loss in family.losses.values())
    picture = family.picture.clone().requires_grad_()
    (at_pixels,) = torch.autograd.grad(sum(expected.values()), pixels)
    (at_picture,) = torch.autograd.grad(family.detector.geometry.apply(picture), picture, at_pixels[None])
    assert (family.gradient - at_picture).norm() < 0.02 * at_picture.norm()


def test_candidates_hold_mmdets_detections(family):
    if "candidates" not in family.capabilities:
        with pytest.raises(ValueError, match="offers only: predictions, loss, features"):
            family.query.candidates()
        return
    candidates = family.query.candidates()[1]
    index, labels = (candidates.scores > family.expected.scores.min() - 1e-3).nonzero(as_tuple=True)
    boxes = candidates.boxes[index] if candidates.class_boxes is None else candidates.class_boxes[index, labels]
    assert_all_among(family.expected, boxes.detach(), labels, candidates.scores[index, labels])
    family.gradient_of(candidates.logits.max() + candidates.boxes.mean())


def test_features_are_the_backbones(family):
    with torch.no_grad(), compat.applied():
        expected = family.reference.model.backbone(family.reference.prepare(family.picture)[1]["inputs"])
    for found, stage in zip(family.query.features()[1], expected, strict=True):
        assert (found - stage[0]).norm() < 1e-3 * stage.norm()


def test_thresholds_of_a_view_count_and_stay_with_it(family):
    usual, view = family.query.predictions()[1], copy.copy(family.detector)
    view.score_threshold, view.max_detections = 0.001, 45
    with torch.no_grad():
        more = view.query(family.picture).predictions()[0]
    assert len(more) == (30 if family.name == "detr-r50" else 45)  # DETR has one for each query.
    assert_close(more.scores[:3], usual.scores[:3], atol=5e-4, rtol=0)
    assert len(family.query.predictions()[1]) == len(usual) <= 30


@pytest.mark.parametrize(("precision", "likeness"), [("float32", 0.999), ("auto", 0.8)])
def test_tuned_copy_gives_the_same_gradient(family, precision, likeness):
    tuned = family.detector.accelerated(precision)
    gradient = tuned.loss_gradient(family.picture, [TARGET])
    assert cosine(gradient, family.gradient) > likeness
    # The median, since rounding may swap a proposal, and with it any single detection.
    scores = (each.predictions()[-1].scores for each in (tuned.query(family.picture), family.query))
    assert_close(*(each.median() for each in scores), atol=0.05, rtol=0)


@pytest.mark.parametrize("family", cases(name for name in FAMILIES if "rcnn" in name), indirect=True)
def test_proposals_and_regions_are_mmdets_own(family):
    model, batch = family.reference.model, family.reference.prepare(family.picture)[1]
    with torch.no_grad(), compat.applied():
        expected = model.rpn_head.predict(model.extract_feat(batch["inputs"]), batch["data_samples"], rescale=True)[0]
    proposals = family.query.proposals()[1]
    assert_close(proposals.kept, expected.bboxes, atol=0.05, rtol=0)
    assert_all_among(expected, proposals.boxes.detach(), 0, proposals.objectness.sigmoid())
    family.gradient_of(proposals.objectness.max() + proposals.offsets.mean())

    nothing, regions = family.query.regions([torch.zeros(0, 4), proposals.kept])
    assert (nothing.logits.shape, nothing.embeddings.shape, regions.embeddings.shape) == ((0, 80), (0, 32), (30, 32))
    scores = torch.cat([regions.logits, regions.background[:, None]], 1).softmax(1)[:, :-1]
    assert_close(scores, family.query.candidates()[1].scores, atol=1e-4, rtol=0)
    family.gradient_of(regions.embeddings.sum())


@pytest.mark.parametrize(
    ("name", "layer"),
    [
        ("retinanet-r50", "bbox_head.retina_cls"),
        ("gfl_r50_fpn_1x_coco", "bbox_head.gfl_cls"),
        ("faster-rcnn-r50", "roi_head.bbox_head.fc_cls"),
    ],
)
def test_a_lower_threshold_reveals_what_the_config_hides(small_config, picture, name, layer):
    detector = load(small_config(name), weights="seeded")
    detector.model.get_submodule(layer).bias[: 80 if "rcnn" in name else None] -= 20
    assert not len(detector.query(picture).predictions()[0])
    detector.score_threshold = 1e-12
    assert len(detector.query(picture).predictions()[0]) == 30
