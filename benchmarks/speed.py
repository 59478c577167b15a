"""The same ten PGD steps on DETR, by stock ART and by art-od, timed in one run.

    python benchmarks/speed.py --data COCO

Each contender has a process of its own, so that none gains from another's allocator settings or warm caches.
"""

import argparse
import multiprocessing
import resource
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from art.attacks.evasion import ProjectedGradientDescent
from art.estimators.object_detection import PyTorchObjectDetector

import art_od
from art_od.api.evaluating import DEFAULT_VICTIM
from art_od.attacks import TOG
from art_od.core.boxes import to_centre_form
from art_od.core.devices import has_bfloat16
from art_od.estimators.resizing import normalise, resize

STEPS = {"eps": 10 / 255, "eps_step": 2 / 255}


class DetrForArt(torch.nn.Module):
    """What an ART user has to write: transformers' DETR in torchvision's calling convention."""

    def __init__(self, detector: Any) -> None:
        super().__init__()
        self.detr, self.processor = detector.model.requires_grad_(True), detector.processor

    def forward(self, images: torch.Tensor, targets: list[dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
        from transformers.image_transforms import get_size_with_aspect_ratio

        size, processor = (images.shape[-2], images.shape[-1]), self.processor
        fitted = get_size_with_aspect_ratio(size, processor.size["shortest_edge"], processor.size["longest_edge"])
        pixels = resize(normalise(images, processor.image_mean, processor.image_std), fitted, antialias=True)
        labels = [{"class_labels": each["labels"], "boxes": to_centre_form(each["boxes"], size)} for each in targets]
        return {"loss": self.detr.eval()(pixel_values=pixels, labels=labels).loss}


def attack_of(contender: str, detector: art_od.Detector) -> Callable[[int], Any]:
    if contender != "stock ART":
        tuned = detector.accelerated(contender)
        return lambda steps: TOG(tuned, max_iter=steps, **STEPS)  # type: ignore[arg-type]
    device_type = "cpu" if detector.device.type == "cpu" else "gpu"
    estimator = PyTorchObjectDetector(
        DetrForArt(detector), clip_values=(0, 1), attack_losses=("loss",), device_type=device_type
    )
    return lambda steps: ProjectedGradientDescent(estimator, max_iter=steps, verbose=False, **STEPS)


def measure(contender: str, data: str, images: int) -> tuple[float, float]:
    """Seconds an image after one warm-up step, and the process's peak memory in GB."""
    detector, dataset, seconds = art_od.load_detector(DEFAULT_VICTIM), art_od.load_dataset(data), []
    attack = attack_of(contender, detector)
    for index in range(images):
        x = (dataset[index].image[None] / 255).contiguous().numpy()
        y = [art_od.Detections.from_dict(detector.predict(x)[0]).above(detector.confidence).to_dict()]
        if not index:
            attack(1).generate(x, y)
        started = time.perf_counter()
        attack(10).generate(x, y)
        seconds.append(time.perf_counter() - started)
    return float(np.mean(seconds)), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--images", type=int, default=2)
    arguments = parser.parse_args()
    print(f"{torch.get_num_threads()} threads; bfloat16 on this CPU: {has_bfloat16(torch.device('cpu'))}")
    stock = None
    for contender in ("stock ART", "float32", "auto"):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            seconds, memory = pool.apply(measure, (contender, arguments.data, arguments.images))
        stock = stock or seconds
        print(f"{contender:10} {seconds:6.1f} s an image  {stock / seconds:4.1f} times stock  peak {memory:.1f} GB")


if __name__ == "__main__":
    main()
