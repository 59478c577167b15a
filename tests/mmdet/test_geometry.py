"""Our differentiable resizing and padding against mmdet's test pipelines."""

import numpy as np
import pytest
import torch
from skimage.data import astronaut
from skimage.transform import resize

from art_od import UsageError

pytest.importorskip("mmdet.version", reason="needs the mmdet extra")

from art_od.estimators.mmdet.geometry import Geometry
from tests.mmdet.small_models import official, through_pipeline


def geometry_of(config):
    return Geometry.of(config.test_dataloader.dataset.pipeline)


@pytest.mark.parametrize(
    "name", ["faster-rcnn-r50", "yolov3-d53", "ssd300", "rtmdet-tiny", "glip-t", "yolox_s_8xb8-300e_coco"]
)
def test_pixels_are_the_pipelines(name):
    config = official(name)
    for size in [(480, 640), (1401, 333)]:
        rgb = resize(astronaut(), size, order=0, preserve_range=True).astype(np.uint8)
        expected = through_pipeline(config, np.ascontiguousarray(rgb[..., ::-1]))["inputs"]
        found = geometry_of(config).apply(torch.tensor(rgb).permute(2, 0, 1)[None] / 255)[0]
        assert found.shape == expected.shape
        assert (found - expected).abs().max() < (1.1 if name == "glip-t" else 0.001)  # Torch's Pillow has fewer bits.


@pytest.mark.parametrize(
    ("name", "shape"), [("faster-rcnn-r50", (100, 150)), ("yolov3-d53", (67, 100)), ("rtmdet-tiny", (128, 128))]
)
def test_size_scales_the_resize_and_the_canvas(name, shape):
    assert geometry_of(official(name)).with_size(100).apply(torch.zeros(1, 3, 40, 60)).shape[2:] == shape


def test_a_step_that_we_cannot_follow_is_refused():
    with pytest.raises(UsageError, match="RandomCenterCropPad has no differentiable version"):
        geometry_of(official("centernet_r18_8xb16-crop512-140e_coco"))
