"""An art-od attack on a `PyTorchFasterRCNN` that you already have.

python examples/existing_art_estimator.py [--untrained]
"""

import sys

import numpy as np
import torch
from art.estimators.object_detection import PyTorchFasterRCNN
from skimage.data import astronaut
from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_320_fpn

from art_od.attacks import TOG

torch.manual_seed(0)
weights = None if "--untrained" in sys.argv else "DEFAULT"
model = fasterrcnn_mobilenet_v3_large_320_fpn(weights=weights, weights_backbone=None)
estimator = PyTorchFasterRCNN(model, clip_values=(0, 255), channels_first=False)

x = astronaut()[None].astype(np.float32)
y = [{"boxes": [[20, 15, 365, 510]], "labels": [1]}]
x_adv = TOG(estimator, eps=10, max_iter=3).generate(x, y)  # In the estimator's own layout and range.

print(f"largest change: {np.abs(x_adv - x).max():.0f} levels")
print(f"detections: {len(estimator.predict(x)[0]['boxes'])} -> {len(estimator.predict(x_adv)[0]['boxes'])}")
