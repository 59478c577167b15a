"""Training a copy of any detector that has a loss."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torchvision.ops import box_area, clip_boxes_to_image

from art_od.core.detections import Detections
from art_od.core.draws import Draws
from art_od.core.errors import UsageError
from art_od.core.progress import tracked
from art_od.core.settings import Count, Positive, Whole, check_fields
from art_od.datasets.base import Dataset, content_keys_of
from art_od.datasets.sampling import example, shuffled
from art_od.estimators.detector import Detector

Variants = Callable[[Detector, Tensor, Detections, Draws], list[Tensor]]
"""The images to train on, for the model so far, one training image and its objects."""


@dataclass(frozen=True, kw_only=True)
class Schedule:
    steps: Count = 2000
    batch: Count = 8
    learning_rate: Positive = 1e-4
    seed: Whole = 0

    def __post_init__(self) -> None:
        check_fields(self)


@torch.inference_mode(False)
@torch.enable_grad()
def fine_tune(detector: Detector, data: Dataset, schedule: Schedule, variants: Variants | None = None) -> Detector:
    """Adam with a warm-up and a falling rate, on random crops and flips. The norms keep their statistics."""
    detector.require("loss", needed_by="fine-tuning")
    if not data.annotated:
        raise UsageError(f"{data.name}: fine-tuning needs annotations, and this data has none")
    tuned = detector._view(_model=detector._copied_model().eval())
    with tuned._changing_weights():
        seen = _train(tuned, data, schedule, variants)
    tuned._trained_on |= content_keys_of(data.select(list(seen)))
    return tuned


def _train(tuned: Detector, data: Dataset, schedule: Schedule, variants: Variants | None) -> set[int]:
    """Gives the places of the images that it used."""
    weights = [each.requires_grad_() for each in tuned.model.parameters() if each.is_floating_point()]
    if not weights:
        raise UsageError(f"{tuned.name} has no weights that can be trained; a frozen module keeps them as constants")
    optimiser, draws = torch.optim.Adam(weights), Draws.seeded(schedule.seed)
    order, seen = shuffled(data, draws), set()
    for step in tracked(range(schedule.steps), "fine-tuning", schedule.steps):
        done = (step + 0.5) / schedule.steps
        optimiser.param_groups[0]["lr"] = schedule.learning_rate * min(10 * done, 1, 2 * (1 - done))
        for _ in range(schedule.batch):
            seen.add(index := next(order))
            image, truth = example(data, index, tuned.class_names)
            assert truth is not None
            image, truth = _augmented(image.to(tuned.device), truth.to(tuned.device), draws)
            images = torch.cat(variants(tuned, image, truth, draws)) if variants else image
            # A pass of its own, since a query keeps the weights out of the graph.
            losses = tuned.pass_type(tuned, images).loss([truth] * len(images))
            torch.stack([part.sum() for parts in losses for part in parts.values()]).sum().backward()
        if not torch.nn.utils.clip_grad_norm_(weights, 1).isfinite():
            raise UsageError(f"fine-tuning diverged at step {step + 1}; lower the learning rate")
        optimiser.step()
        optimiser.zero_grad()
    for each in weights:
        each.requires_grad_(False)
    return seen


def _augmented(image: Tensor, truth: Detections, draws: Draws) -> tuple[Tensor, Detections]:
    height, width = (round(side * draws.uniform(0.7, 1)) for side in image.shape[-2:])
    top, left = (int(draws.uniform(0, room)) for room in (image.shape[-2] - height, image.shape[-1] - width))
    image = image[..., top : top + height, left : left + width]
    boxes = clip_boxes_to_image(truth.boxes - truth.boxes.new_tensor([left, top] * 2), (height, width))
    if draws.uniform(0, 1) < 0.5:
        image, boxes = (
            image.flip(-1),
            torch.stack([width - boxes[:, 2], boxes[:, 1], width - boxes[:, 0], boxes[:, 3]], 1),
        )
    return image, replace(truth, boxes=boxes)[box_area(boxes) > 0.3 * box_area(truth.boxes)]
