"""The same ten PGD steps by stock ART and by art-od, timed in one run.

    python benchmarks/speed.py                     # a seeded Faster R-CNN on bundled photographs: no download
    python benchmarks/speed.py --data COCO --victim hf:facebook/detr-resnet-50 --victim darknet:yolo.cfg

Each contender has a process of its own, so that none gains from another's allocator settings or warm caches.
"""

import argparse
import multiprocessing
import resource
import time
from collections.abc import Callable
from typing import Any

import torch
from art.attacks.evasion import ProjectedGradientDescent
from art.estimators.object_detection import PyTorchFasterRCNN, PyTorchObjectDetector
from torch.utils.flop_counter import FlopCounterMode
from torchvision.models.detection import FasterRCNN, fasterrcnn_resnet50_fpn

import art_od
from art_od.api.evaluating import as_dataset
from art_od.attacks import TOG
from art_od.core.boxes import to_centre_form
from art_od.core.devices import has_bfloat16, pick_device
from art_od.estimators.resizing import normalise, resize
from art_od.evaluation.results.provenance import environment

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
    return lambda steps: ProjectedGradientDescent(estimator, max_iter=steps, batch_size=8, verbose=False, **SIZES)


def measure(contender: str, victim: str, arguments: argparse.Namespace) -> tuple[float, float, float]:
    """Seconds an image after one warm-up step; the process's peak memory in GB; and, for stock ART, a step's GFLOP."""
    detector, dataset = art_od.load_detector(victim, device=arguments.device), as_dataset(arguments.data)
    batch, cases = 1 if detector.device.type == "cpu" else 8, []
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
    seconds = (time.perf_counter() - started) / (repeats * len(cases) * batch)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return seconds, peak, counter.get_total_flops() / len(cases) / 1e9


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--victim", action="append")
    parser.add_argument("--data")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--images", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=5, help="repeat the images for at least this long")
    parser.add_argument("--rounds", type=int, default=1, help="let the contenders take turns, on a noisy machine")
    arguments = parser.parse_args()
    device = pick_device(arguments.device)
    rates = {"float32": convolution_rate(device, torch.float32)}
    if has_bfloat16(device):
        rates["bfloat16"] = convolution_rate(device, torch.bfloat16)
    print(
        environment(str(device))["hardware"], *(f"{name} {rate:.0f} GFLOP/s" for name, rate in rates.items()), sep="; "
    )
    for victim in arguments.victim or [SEEDED]:
        is_mixed = "bfloat16" in rates and bool(art_od.load_detector(victim, device="cpu").bfloat16_modules())
        contenders = {STOCK: "float32", "float32": "float32", **({"auto": "bfloat16"} if is_mixed else {})}
        rounds: dict[str, list[Any]] = {contender: [] for contender in contenders}
        for contender in [*contenders] * arguments.rounds:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                rounds[contender].append(pool.apply(measure, (contender, victim, arguments)))
        figures = {contender: sorted(results)[len(results) // 2] for contender, results in rounds.items()}
        stock, _, work = figures[STOCK]
        print(f"{victim}: {work:.1f} GFLOP a step")
        for contender, (seconds, peak, _) in figures.items():
            share = STEPS * work / seconds / rates[contenders[contender]]
            print(f"  {contender:10} {seconds:6.2f} s an image  {stock / seconds:4.1f} times stock", end="  ")
            print(f"{share:4.0%} of the {contenders[contender]} rate  peak {peak:.1f} GB", flush=True)
            if arguments.rounds > 1:
                print(" " * 12, f"the median of {', '.join(f'{each[0]:.2f}' for each in rounds[contender])}")


if __name__ == "__main__":
    main()
