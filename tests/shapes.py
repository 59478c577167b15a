"""A small Faster R-CNN that is trained on drawn shapes, since no trained two-stage weights can be assumed.

Training gives other weights on each kind of CPU, so they are committed. `python -m tests.shapes` makes them again.
"""

from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from safetensors.torch import load_file, save_file
from torch import nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.rpn import AnchorGenerator
from torchvision.ops import Conv2dNormActivation, MultiScaleRoIAlign

import art_od
from art_od.datasets.images import to_tensor

NAMES = ["__background__", "disc", "block", "wedge"]
SIDE = 96
WEIGHTS = Path(__file__).with_suffix(".safetensors")
_TINTS = np.array([[0, 0, 0], [1, 0.2, 0.2], [0.2, 1, 0.2], [0.2, 0.2, 1]])


def scene(seed):
    """One or two faint shapes under grain, and their boxes."""
    rng = np.random.default_rng(seed)
    ground, boxes, labels = int(rng.integers(80, 150)), [], []
    picture = Image.new("RGB", (SIDE, SIDE), (ground,) * 3)
    pen = ImageDraw.Draw(picture)
    for cell in rng.permutation(4)[: rng.integers(1, 3)]:
        side, label = int(rng.integers(22, 36)), int(rng.integers(1, 4))
        x, y = (48 * np.array(divmod(cell, 2)) + rng.integers(2, 47 - side, 2)).tolist()
        colour = tuple((ground + rng.uniform(14, 45) * _TINTS[label]).astype(int).tolist())
        if label == 3:
            pen.polygon([x, y + side, x + side, y + side, x + side / 2, y], colour)
        else:
            (pen.ellipse if label == 1 else pen.rectangle)([x, y, x + side, y + side], colour)
        boxes.append([x, y, x + side, y + side])
        labels.append(label)
    grainy = np.asarray(picture) + rng.normal(0, rng.uniform(1, 7), (SIDE, SIDE, 3))
    return Image.fromarray(grainy.astype(np.uint8)), {
        "boxes": torch.tensor(boxes).float(),
        "labels": torch.tensor(labels),
    }


def dataset(folder, seeds):
    records = []
    for seed in seeds:
        picture, truth = scene(seed)
        picture.save(path := folder / f"{seed}.png")
        records.append(art_od.Record(id=seed, path=path, truth=art_od.Detections.from_dict(truth)))
    return art_od.Dataset(records, name=str(folder), class_names=NAMES)


class Backbone(nn.Sequential):
    out_channels = 32

    def __init__(self):
        shapes = [(3, 16, 2), (16, 24, 2), (24, 32, 2), (32, 32, 1), (32, 32, 1)]
        super().__init__(*(Conv2dNormActivation(before, after, stride=stride) for before, after, stride in shapes))

    def forward(self, images):
        return OrderedDict({"0": super().forward(images)})


def build():
    return FasterRCNN(
        Backbone(),
        min_size=SIDE,
        max_size=2 * SIDE,
        rpn_anchor_generator=AnchorGenerator(((24, 34),), ((1.0,),)),
        rpn_fg_iou_thresh=0.5,
        rpn_post_nms_top_n_train=32,
        rpn_post_nms_top_n_test=32,
        rpn_batch_size_per_image=64,
        box_roi_pool=MultiScaleRoIAlign(["0"], 4, 1),
        box_head=TwoMLPHead(32 * 16, 64),
        box_predictor=FastRCNNPredictor(64, len(NAMES)),
        box_batch_size_per_image=24,
    )


def trained():
    model = build()
    model.load_state_dict(load_file(WEIGHTS))
    return art_od.as_detector(model.eval().requires_grad_(False), class_names=NAMES)


def train(steps=300):
    """With torchvision's own loss."""
    torch.manual_seed(0)
    model = build()
    optimiser = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=steps)
    for step in range(steps):
        pictures, truths = zip(*(scene(10_000 + 4 * step + index) for index in range(4)), strict=True)
        optimiser.zero_grad()
        sum(model([to_tensor(each) / 255 for each in pictures], truths).values()).backward()
        optimiser.step()
        schedule.step()
    save_file(model.state_dict(), WEIGHTS)


if __name__ == "__main__":
    train()
