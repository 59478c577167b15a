"""Resizing in 8 bits, against OpenCV and Pillow."""

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from skimage.data import astronaut

from art_od.estimators.pictures import resize_picture

PICTURE = np.ascontiguousarray(astronaut()[:300:2, :422:2])


def by_pillow(size, resampling):
    """The width first, as in torchvision. Some releases of Pillow choose the order by the sizes."""
    return Image.fromarray(PICTURE).resize((size[0], len(PICTURE)), resampling).resize(size, resampling)


LIBRARIES = {
    "linear": (lambda size: cv2.resize(PICTURE, size, interpolation=cv2.INTER_LINEAR), 0),
    "cubic": (lambda size: cv2.resize(PICTURE, size, interpolation=cv2.INTER_CUBIC), 0.06),
    "smooth": (lambda size: by_pillow(size, Image.Resampling.BILINEAR), 0.01),
    "smooth-cubic": (lambda size: by_pillow(size, Image.Resampling.BICUBIC), 0.01),
}
"""With the share of the values that may be off, since the weights have other precisions."""


@pytest.mark.parametrize("name", LIBRARIES)
@pytest.mark.parametrize("size", [(64, 64), (97, 250), (320, 416)])
def test_a_picture_gets_the_librarys_levels_and_keeps_its_gradient(name, size):
    library, share = LIBRARIES[name]
    image = (torch.from_numpy(PICTURE).permute(2, 0, 1)[None] / 255).requires_grad_()
    resized = resize_picture(image, size, name)
    errors = np.abs(255 * resized.detach()[0].permute(1, 2, 0).numpy() - np.asarray(library(size[::-1])))
    assert errors.max() < 2.01 and (errors > 0.01).mean() <= share
    assert torch.autograd.grad(resized.sum(), image)[0].any()
