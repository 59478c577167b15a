"""A stock ART attack and a stock ART defence, on an art-od estimator.

python examples/compose_with_art.py [DETECTOR_SPEC]
"""

import sys

import numpy as np
from art.attacks.evasion import ProjectedGradientDescent
from art.defences.preprocessor import JpegCompression
from skimage.data import astronaut

import art_od

spec = sys.argv[1] if len(sys.argv) > 1 else "hf:facebook/detr-resnet-50"
jpeg = JpegCompression(clip_values=(0, 255), quality=75)
detector = art_od.load_detector(spec, channels_first=False, clip_values=(0, 255), preprocessing_defences=jpeg)

x = astronaut()[None].astype(np.float32)
(clean,) = detector.predict(x)
y = [{key: values[clean["scores"] > 0.5] for key, values in clean.items()}]
x_adv = ProjectedGradientDescent(detector, eps=10, eps_step=2, max_iter=10, verbose=False).generate(x, y)

print(f"loss behind JPEG: {detector.compute_loss(x, y):.2f} -> {detector.compute_loss(x_adv, y):.2f}")
