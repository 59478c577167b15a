"""Stock ART's ten PGD steps, beside the same steps and beside `auto` in art-od, timed in one run.

    python benchmarks/speed.py                     # a seeded Faster R-CNN on bundled photographs: no download
    python benchmarks/speed.py --data COCO --victim hf:facebook/detr-resnet-50 --auto-images 12

Each contender has a process of its own, so that none gains from another's allocator settings or warm caches. `auto` is
timed inside an evaluation, which also gives its drop. Its images may be more than the others', so stock ART's time is
scaled by the pixels of the network's input.
"""

import argparse
import json
import math
import multiprocessing
import resource
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from art.attacks.evasion import ProjectedGradientDescent
from art.estimators.object_detection import PyTorchFasterRCNN, PyTorchObjectDetector
from torch.utils.flop_counter import FlopCounterMode
from torchvision.models.detection import FasterRCNN, fasterrcnn_resnet50_fpn

import art_od
from art_od.attacks import TOG
from art_od.core.boxes import to_centre_form
from art_od.core.devices import has_bfloat16, pick_device
from art_od.estimators.resizing import normalise, resize
from art_od.results.provenance import environment
from art_od.run.inputs import as_dataset

STOCK, STEPS = "stock ART", 10
SEEDED = "python:speed:seeded_faster_rcnn"
SIZES: dict[str, Any] = {"eps": 10 / 255, "eps_step": 2 / 255}


def seeded_faster_rcnn() -> torch.nn.Module:
    torch.manual_seed(0)
    model = fasterrcnn_resnet50_fpn(weights=None, weights_backbone=None)
    for name, weight in model.state_dict().items():
        if name.endswith("bn3.weight"):  # Untrained norms would let the activations explode.
            weight.fill_(0.1)
    return model.eval()


class ModelForArt(torch.nn.Module):
    """What an ART user has to write: the model as it is, in torchvision's calling convention."""

    def __init__(self, detector: Any) -> None:
        super().__init__()
        self.model, self.detector = detector.model, detector

    def forward(self, images: torch.Tensor, targets: list[dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
        self.model.eval()
        if type(self.model).__name__ == "DetrForObjectDetection":
            return {"loss": self._transformers_loss(images, targets)}
        losses = self.detector.pass_type(self.detector, images).loss(list(map(art_od.Detections.from_dict, targets)))
        return {"loss": torch.stack([part for parts in losses for part in parts.values()]).sum()}

    def _transformers_loss(self, images: torch.Tensor, targets: list[dict[str, torch.Tensor]]) -> torch.Tensor:
        from transformers.image_transforms import get_size_with_aspect_ratio

        size, processor = (images.shape[-2], images.shape[-1]), self.detector.processor
        fitted = get_size_with_aspect_ratio(size, processor.size["shortest_edge"], processor.size["longest_edge"])
        pixels = resize(normalise(images, processor.image_mean, processor.image_std), fitted, antialias=True)
        labels = [{"class_labels": each["labels"], "boxes": to_centre_form(each["boxes"], size)} for each in targets]
        return self.model(pixel_values=pixels, labels=labels).loss


def attack_of(contender: str, detector: art_od.Detector) -> Callable[[int], Any]:
    if contender != STOCK:
        fast = detector.accelerated(contender)
        return lambda steps: TOG(fast, max_iter=steps, **SIZES)
    model = detector.model.requires_grad_(True)
    settings = {"clip_values": (0, 1), "device_type": "cpu" if detector.device.type == "cpu" else "gpu"}
    if isinstance(model, FasterRCNN):
        estimator = PyTorchFasterRCNN(model, **settings)
    else:
        estimator = PyTorchObjectDetector(ModelForArt(detector), attack_losses=("loss",), **settings)
    return lambda steps: ProjectedGradientDescent(estimator, max_iter=steps, batch_size=64, verbose=False, **SIZES)


def peak_memory() -> float:
    """Of this process, in GB."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def input_pixels(detector: art_od.Detector, dataset: art_od.Dataset, count: int) -> float:
    sizes = [(sample.image.shape[1], sample.image.shape[2]) for sample in dataset.select(range(count))]
    frames = [detector.pass_type.frame(detector, size) for size in sizes]
    return sum(math.prod(frame.size if frame else size) for frame, size in zip(frames, sizes, strict=True)) / count


def ten_steps(contender: str, victim: str, arguments: argparse.Namespace) -> dict[str, float]:
    """Seconds an image after one warm-up step, and for stock ART a step's GFLOP."""
    detector, dataset = art_od.load_detector(victim, device=arguments.device), as_dataset(arguments.data)
    batch, cases = arguments.batch or (1 if detector.device.type == "cpu" else 8), []
    for index in range(arguments.images):
        x = (dataset[index].image[None] / 255).repeat(batch, 1, 1, 1).contiguous().numpy()
        found = art_od.Detections.from_dict(detector.predict(x[:1])[0])
        cases.append((x, [found.best(max(1, min(20, len(found.above(detector.confidence))))).to_dict()] * batch))
    with FlopCounterMode(display=False) as counter:
        for x, y in cases if contender == STOCK else ():
            detector.loss_gradient(x[:1], y[:1])
    attack, repeats = attack_of(contender, detector), 0
    attack(1).generate(*cases[0])
    started = time.perf_counter()
    while time.perf_counter() - started < arguments.seconds:
        repeats += 1
        for case in cases:
            attack(STEPS).generate(*case)
    return {
        "seconds": (time.perf_counter() - started) / (repeats * len(cases) * batch),
        "peak_gb": peak_memory(),
        "gflop": counter.get_total_flops() / len(cases) / 1e9,
        "pixels": input_pixels(detector, dataset, arguments.images),
    }


def verdict(precision: str, victim: str, arguments: argparse.Namespace) -> dict[str, Any]:
    detector, dataset = art_od.load_detector(victim, device=arguments.device), as_dataset(arguments.data)
    count, started = min(arguments.auto_images, len(dataset)), time.perf_counter()
    settings = {"device": arguments.device, "precision": precision, "batch_size": arguments.batch}
    (row,) = art_od.evaluate(detector, "auto", dataset, limit=count, **settings).rows
    if row["error"]:
        raise RuntimeError(row["error"])
    return {
        "seconds": row["seconds_per_image"],
        "images_a_second_in_all": count / (time.perf_counter() - started),
        "peak_gb": peak_memory(),
        "pixels": input_pixels(detector, dataset, count),
        "queries": row["queries_mean"],
        "drop": row["ap50_drop"],
    }


def convolution_rate(device: torch.device, dtype: torch.dtype) -> float:
    """GFLOP a second for a large 3x3 convolution: about the most that the machine can do."""
    maps, weight = (
        torch.randn(shape).to(device, dtype, memory_format=torch.channels_last)
        for shape in ((1 if device.type == "cpu" else 16, 256, 100, 136), (256, 256, 3, 3))
    )
    times = []
    for _ in range(10):
        started = time.perf_counter()
        torch.nn.functional.conv2d(maps, weight, padding=1)[0, 0, 0, 0].item()
        times.append(time.perf_counter() - started)
    return 2 * maps.numel() * weight[0].numel() / min(times) / 1e9


def contest(victim: str, arguments: argparse.Namespace, *, bfloat16: bool) -> dict[str, dict[str, float]]:
    """Each contender's median round."""
    is_mixed = bfloat16 and bool(art_od.load_detector(victim, device="cpu").bfloat16_modules())
    contenders: dict[str, Any] = {STOCK: (ten_steps, STOCK)}
    for name, precision in {"float32": "float32", **({"bfloat16": "auto"} if is_mixed else {})}.items():
        contenders[f"ten steps, {name}"] = ten_steps, precision
        if arguments.auto_images:
            contenders[f"auto, {name}"] = verdict, precision
    rounds: dict[str, list[Any]] = {name: [] for name in contenders}
    for name, (measure, contender) in [*contenders.items()] * arguments.rounds:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            rounds[name].append(pool.apply(measure, (contender, victim, arguments)))
    figures = {name: sorted(own, key=lambda each: each["seconds"])[len(own) // 2] for name, own in rounds.items()}
    for name, own in figures.items():
        own["times_stock"] = figures[STOCK]["seconds"] / own["seconds"] * own["pixels"] / figures[STOCK]["pixels"]
        own["rounds"] = [round(each["seconds"], 3) for each in rounds[name]]
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--victim", action="append")
    parser.add_argument("--data")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--images", type=int, default=1)
    parser.add_argument("--auto-images", type=int, default=0, help="also time auto, on so many images")
    parser.add_argument("--batch", type=int, help="by default 1 on the CPU; elsewhere 8, and for auto as many as fit")
    parser.add_argument("--json", type=Path, help="write the figures here too")
    parser.add_argument("--seconds", type=float, default=5, help="repeat the images for at least this long")
    parser.add_argument("--rounds", type=int, default=1, help="let the contenders take turns, on a noisy machine")
    arguments = parser.parse_args()
    device = pick_device(arguments.device)
    rates = {"float32": convolution_rate(device, torch.float32)}
    if has_bfloat16(device):
        rates["bfloat16"] = convolution_rate(device, torch.bfloat16)
    results: dict[str, Any] = {"environment": environment(str(device)), "gflop_a_second": rates, "victims": {}}
    print(results["environment"]["hardware"], *(f"{name} {rate:.0f} GFLOP/s" for name, rate in rates.items()), sep="; ")
    for victim in arguments.victim or [SEEDED]:
        figures = results["victims"][victim] = contest(victim, arguments, bfloat16="bfloat16" in rates)
        print(f"{victim}: {figures[STOCK]['gflop']:.1f} GFLOP a step")
        for name, own in figures.items():
            outcome = f"  {own['queries']:.1f} queries, drop {own['drop']}" if "drop" in own else ""
            print(f"  {name:20} {own['seconds']:6.3f} s an image  {own['times_stock']:4.1f} times stock", end="  ")
            print(f"peak {own['peak_gb']:.1f} GB{outcome}  rounds {own['rounds']}", flush=True)
        if arguments.json:
            arguments.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
