"""Each layout's defaults, against onnxruntime and OpenCV put together as its family validates."""

import cv2
import numpy as np
import onnx
import pytest
import torch
from skimage.data import astronaut
from torchvision.ops import box_iou, clip_boxes_to_image

from benchmarks.agreement_onnx import pipeline_of


def as_opencv_reads(sample):
    return np.ascontiguousarray(sample.image.permute(1, 2, 0).numpy()[..., ::-1])


@pytest.mark.parametrize("name", ["fastestdet", "yolox-nano"])
def test_the_detections_are_those_of_the_familys_validation(name, shipped, onnx_files, coco):
    pipeline = pipeline_of(onnx_files / f"{name}.onnx")
    for sample in coco.select(range(3)):
        (ours,) = shipped(name).predict(sample.image[None].numpy() / np.float32(255))
        theirs = pipeline(as_opencv_reads(sample))
        order = np.argsort(-theirs.scores)[:10]
        boxes = torch.tensor(theirs.boxes[order]).float()
        if name != "fastestdet":
            boxes = clip_boxes_to_image(boxes, sample.image.shape[1:])
        assert ours["scores"][: len(order)] == pytest.approx(theirs.scores[order], abs=1e-3)
        assert box_iou(torch.from_numpy(ours["boxes"][: len(order)]), boxes).diagonal().min() > 0.9


def test_nanodet_resizes_linearly(shipped, coco):
    image = coco[0].image[:, :320, :480]
    pixels = shipped("nanodet-m").preparation.frame((320, 480)).resized(image[None] / 255, (213, 320))
    expected = cv2.resize(image.permute(1, 2, 0).numpy(), (320, 213), interpolation=cv2.INTER_LINEAR)
    np.testing.assert_allclose(255 * pixels[0].permute(1, 2, 0), expected, atol=0.01)


def test_yunets_score_is_opencvs(shipped, onnx_files, tmp_path):
    model = onnx.load(onnx_files / "yunet-n.onnx")
    for axis, length in zip(model.graph.input[0].type.tensor_type.shape.dim, (1, 3, 640, 640), strict=True):
        axis.dim_value = length  # OpenCV takes only a fixed size.
    onnx.save(model, tmp_path / "fixed.onnx")
    picture = cv2.resize(astronaut(), (640, 640))
    _, faces = cv2.FaceDetectorYN.create(str(tmp_path / "fixed.onnx"), "", (640, 640)).detect(picture[..., ::-1].copy())
    (ours,) = shipped("yunet-n").predict(picture.transpose(2, 0, 1)[None] / np.float32(255))
    assert ours["scores"][0] == pytest.approx(faces[0, -1], abs=1e-3)
