"""Exports of transformers' and torchvision's models, against those models themselves."""

import copy

import numpy as np
import pytest
import torch
from torchvision.models import detection
from torchvision.ops import box_convert, box_iou

import art_od
from art_od import Detections
from art_od.testing import check_detector
from art_od.testing.common import photographs
from tests.estimators.huggingface_models import CLASSES, tiny
from tests.exported.converting import exported

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore", "error:.*black-box", "error:.*acceleration")]


def assert_same(found, expected, count=5, tolerance=2e-3):
    found, expected = Detections.from_dict(found), Detections.from_dict(expected).best(count)
    same = (expected.labels[:, None] == found.labels) & ((expected.scores[:, None] - found.scores).abs() < tolerance)
    assert len(expected) and (same & (box_iou(expected.boxes, found.boxes) > 0.97)).any(1).all()


def own_predictions(model, processor, x):
    size = [x.shape[2:]]
    with torch.no_grad():
        outputs = model(**processor(images=[torch.from_numpy(x[0]) * 255], return_tensors="pt"))
    (found,) = processor.post_process_object_detection(outputs, threshold=0.005, target_sizes=size)
    return {**found, "boxes": found["boxes"].clamp(min=0).minimum(torch.tensor(size[0][::-1] * 2))}


@pytest.mark.parametrize(
    ("family", "layout", "dynamo"),
    [
        ("detr", "detr", False),
        pytest.param("detr", "detr", True, marks=pytest.mark.long),
        ("rt_detr", "rt-detr", False),
    ],
)
def test_a_transformers_export(family, layout, dynamo, tmp_path):
    (model, processor), x = copy.deepcopy(tiny(family)), photographs(64, 64)[:1]
    inputs = (torch.rand(1, 3, 64, 64), torch.ones(1, 64, 64, dtype=torch.int64))
    options = {"dynamo": True, "opset_version": 18} if dynamo else {}
    spec = exported(model, inputs, tmp_path / "model.onnx", input_names=["pixel_values", "pixel_mask"], **options)
    with pytest.raises(art_od.UsageError, match="fit the layouts detr and rt-detr; choose one"):
        art_od.load_detector(spec)
    detector = art_od.load_detector(spec, layout=layout, classes=CLASSES, device="cpu")
    assert_same(detector.predict(x)[0], own_predictions(model, processor, x))
    check_detector(detector)


def test_an_rt_detr_with_its_post_processing_inside(tmp_path):
    (model, processor), x = copy.deepcopy(tiny("rt_detr")), photographs(64, 64)[:1]

    class Deployed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, images, sizes):
            outputs = self.model(images)
            scores, pairs = outputs.logits.sigmoid().flatten(1).topk(12)
            boxes = box_convert(outputs.pred_boxes, "cxcywh", "xyxy") * sizes.repeat(1, 2)[:, None]
            return pairs % 3, boxes.gather(1, (pairs // 3)[..., None].repeat(1, 1, 4)), scores

    inputs, names = (torch.rand(1, 3, 64, 64), torch.tensor([[64, 64]])), ["images", "orig_target_sizes"]
    spec = exported(Deployed().eval(), inputs, tmp_path / "model.onnx", input_names=names)
    assert_same(art_od.load_detector(spec, classes=CLASSES).predict(x)[0], own_predictions(model, processor, x))


@pytest.mark.long
def test_the_trained_detr_with_dynamic_sizes(coco, tmp_path):
    native = art_od.load_detector("hf:facebook/detr-resnet-50", device="cpu")
    axes = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}
    options = {"input_names": list(axes), "dynamic_axes": axes}
    spec = exported(native.model, torch.rand(1, 3, 200, 300), tmp_path / "detr.onnx", **options)
    detector, x = art_od.load_detector(spec, layout="detr", device="cpu"), photographs(240, 300)[:1]
    assert detector.class_names[1] == "person"
    assert_same(detector.predict(x)[0], own_predictions(native.model, native.processor, x), count=1)
    (row,) = art_od.evaluate(detector, "auto", coco, limit=2, protocol=art_od.Protocol(queries=3)).rows
    assert row["clean"]["ap50"] > 40 and row["ap50_drop"] > 90


@pytest.mark.parametrize("scheme", ["onnx", "torchscript"])
def test_a_trained_faster_rcnn(scheme, rcnn, drawn, tmp_path, request):
    model, image = copy.deepcopy(rcnn.model).eval(), drawn[0].image / 255
    if scheme == "onnx":
        axes = {"image": {1: "height", 2: "width"}}
        spec = exported(model, ([image],), tmp_path / "model.onnx", input_names=list(axes), dynamic_axes=axes)
    else:
        model.backbone = torch.nn.Sequential(*model.backbone)  # TorchScript cannot call `super`.
        request.getfixturevalue("jit").script(model).save(tmp_path / "model.pt")
        spec = f"torchscript:{tmp_path}/model.pt"
    detector = art_od.load_detector(spec, classes=rcnn.class_names, device="cpu")
    other = (drawn[1].image / 255)[:, :-9]
    assert detector.layout_name == "torchvision"
    assert_same(detector.predict(other[None])[0], model([other])[0])
    (row,) = art_od.evaluate(detector, "auto", drawn, limit=6, protocol=art_od.Protocol(epsilon=24)).rows
    assert row["clean"]["ap50"] > 90 and row["ap50_drop"] > 80
    assert row["lowest_score"] >= model.roi_heads.score_thresh


def test_the_loop_that_pastes_masks_is_left_out(rcnn, drawn, tmp_path):
    model, x = copy.deepcopy(rcnn.model).eval(), drawn[0].image[None] / 255
    heads = model.roi_heads
    heads.mask_roi_pool, heads.mask_head = copy.deepcopy(heads.box_roi_pool), torch.nn.Conv2d(32, 4, 1)
    heads.mask_predictor = torch.nn.Conv2d(4, len(rcnn.class_names), 1)
    detector = art_od.load_detector(
        exported(model, (x,), tmp_path / "mask.onnx"), classes=rcnn.class_names, device="cpu"
    )
    assert_same(detector.predict(x)[0], model(x)[0])
    assert detector.loss_gradient(x, detector.predict(x)).any()


def test_a_retinanet_whose_outputs_come_in_another_order(tmp_path):
    torch.manual_seed(0)
    options = {"weights_backbone": None, "num_classes": 3, "min_size": 64, "max_size": 64, "score_thresh": 0.0101}
    model, x = detection.retinanet_resnet50_fpn_v2(**options).eval(), torch.from_numpy(photographs(64, 64)[:1])
    detector = art_od.load_detector(exported(model, (x,), tmp_path / "model.onnx"), classes=CLASSES, device="cpu")
    assert_same(detector.predict(x)[0], model(x)[0], tolerance=1e-4)
    assert np.abs(detector.loss_gradient(x.numpy(), detector.predict(x))).max() > 0
