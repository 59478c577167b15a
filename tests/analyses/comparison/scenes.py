"""Pictures of a cat and a dog, and detectors that find them by luck."""

import zlib

import numpy as np
import torch

import art_od

NAMES = ["cat", "=dog|*"]


def boxes_of(number):
    return [[2, 2, 12, 12], [14, 14, 28 + number % 3, 28]]


def scenes(count=40):
    """Each picture's first pixels say which it is, whatever the noise does to it."""
    items = []
    for number in range(count):
        image = torch.full((3, 32, 32), 0.5)
        image[0, 0, :8] = torch.tensor([float(number >> bit & 1) for bit in range(8)])
        truth = {"boxes": torch.tensor(boxes_of(number)).float(), "labels": torch.tensor([0, 1])}
        items.append((image, truth))
    return art_od.load_dataset(items, class_names=NAMES)


def model(seed, dog_recall=0.8, cat_recall=0.8, name="model", scale=1, names=NAMES, false_alarms=0):
    """Finds each object or not by the luck of its seed. `scale` multiplies its scores."""

    def predict(x):
        number = int(sum(int(bit > 0.5) << place for place, bit in enumerate(x[0, 0, 0, :8])))
        luck = np.random.default_rng([seed, zlib.crc32(x.tobytes())])
        found = np.append(luck.random(2) < [cat_recall, dog_recall], [True] * false_alarms).astype(bool)
        return [
            {
                "boxes": np.float32(boxes_of(number) + [[20, 0, 30, 8]] * false_alarms)[found],
                "labels": np.array([0, 1] + [0] * false_alarms)[found],
                "scores": scale * np.append(luck.uniform(0.55, 1, 2), [0.5] * false_alarms)[found],
            }
        ]

    return art_od.as_detector(predict, class_names=names).with_changes(name=name)
