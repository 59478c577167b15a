"""`check_detector`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from art_od.core.batching import on_canvas
from art_od.core.classes import is_placeholder
from art_od.core.detections import Detections
from art_od.estimators.adapters.wrap import DetectorLike, as_detector
from art_od.estimators.detector import Detector, input_gradient, mixes_sizes
from art_od.estimators.frames import frame_of
from art_od.estimators.query import Query
from art_od.testing.common import case, close, expect, photographs, untouched

_HEIGHT, _WIDTH = 67, 131
_OWN_RESULT = "compute each image's result on its own, with no statistics, padding or normalising across the batch"
_ON_THE_GRAPH = "resize and normalise with torch operations, and do not detach or use no_grad"


def check_detector(detector: DetectorLike) -> None:
    """Check that a detector keeps the contract that attacks and the evaluator rely on. Seeded weights will do."""
    subject = as_detector(detector).with_changes()
    subject.set_params(channels_first=True, clip_values=(0, 1))
    x = photographs(_HEIGHT, _WIDTH)
    expect("predictions" in subject.capabilities, "a detector's Pass must override predictions() or candidates()")
    with untouched(subject.model):
        _check_predictions(subject, x)
        if "loss" in subject.capabilities:
            _check_loss(subject, x)
        _check_inner_outputs(subject, x)
        if mixes_sizes(subject) and frame_of(subject, (_HEIGHT, _WIDTH)):
            _check_mixed_sizes(subject)


def _check_predictions(detector: Detector, x: np.ndarray) -> None:
    with case(f"predicting on a {_WIDTH}x{_HEIGHT} image", "Resize or pad inside the Pass, so that any size works"):
        (wide,) = detector.predict(x[:1])
    with case("predicting on a tall, blank image", "Keep the shapes (0, 4) and (0,) when nothing is found"):
        (blank,) = detector.predict(np.zeros((1, 3, 96, 65), np.float32))
    for found in (wide, blank):
        count, labels, scores = len(found["labels"]), found["labels"], found["scores"]
        kinds = [(found[key].shape, found[key].dtype) for key in ("boxes", "labels", "scores")]
        expected = [((count, 4), np.float32), ((count,), np.int64), ((count,), np.float32)]
        expect(kinds == expected, f"give boxes (K, 4) float32, labels (K,) int64 and scores (K,) float32, not {kinds}")
        expect((scores <= 1).all(), "scores must be probabilities; apply the sigmoid or softmax")
        expect(((labels >= 0) & (labels < len(detector.class_names))).all(), "labels must index class_names, from 0")
    if "candidates" not in detector.capabilities:
        _check_frame(torch.from_numpy(wide["boxes"]))

    other = detector.with_changes()
    other.set_params(channels_first=False, clip_values=(0, 255))
    with case("predicting on a batch of two, as NHWC in 0-255", "Take images from `self.images` only, one entry each"):
        together = other.predict(x[::-1].transpose(0, 2, 3, 1) * 255)
    expect(len(together) == 2, f"return one entry for each image: 2 images gave {len(together)}")
    expect(
        close(wide["scores"][:5], together[1]["scores"][:5]),
        f"an image's scores changed beside another image, or are random; {_OWN_RESULT}",
    )


def _check_frame(boxes: Tensor) -> None:
    if not len(boxes):
        return
    expect(boxes.abs().max() > 2, "boxes look like shares of the image; give them in pixels of the image as passed")
    x, y = ((boxes[:, :2] + boxes[:, 2:]) / 2).T
    expect(
        x.max() > 1.05 * _HEIGHT or y.max() <= 1.05 * _HEIGHT,
        "on a wide image the boxes spread downwards; width and height are swapped (`self.size` is height, width)",
    )
    inside = (x.abs() <= 1.1 * _WIDTH) & (y.abs() <= 1.1 * _HEIGHT)
    expect(inside.float().mean() > 0.25, "most boxes lie outside the image; scale them back to the image as passed")


def _check_loss(detector: Detector, x: np.ndarray) -> None:
    label = next(index for index, name in enumerate(detector.class_names) if not is_placeholder(name))
    target = {"boxes": np.array([[21, 9, 77, 58]], "f4"), "labels": np.array([label])}
    nothing: dict[str, Any] = {"boxes": [], "labels": []}
    with case("the loss for one box", "Return a dict of scalar tensors for each image"):
        loss, gradient = detector.compute_loss(x[:1], [target]), detector.loss_gradient(x[:1], [target])
    expect(np.isfinite(loss) and np.isfinite(gradient).all(), "the loss or its gradient is NaN or infinite")
    expect(gradient.any(), f"the loss has no gradient in the image; {_ON_THE_GRAPH}")

    with case("the loss for an image without objects", "Handle targets with no boxes"):
        images = torch.from_numpy(x[::-1].copy()).requires_grad_()
        losses = detector.compute_loss(images, [nothing, target], reduction="none")
        gradients = input_gradient(losses, images)
    expect(
        losses.isfinite().all() and gradients.isfinite().all(), "with no objects the loss is NaN; do not divide by 0"
    )
    expect(
        close(loss, losses[1].cpu()) and close(gradient[0], gradients[1], 0.1),
        f"an image's loss or gradient changed beside another image, or is random; {_OWN_RESULT}",
    )

    # Models detach some paths on purpose, so this catches a wrong sign or scale and no more.
    direction, ratios = gradient / np.abs(gradient).max(), []
    for step in (1e-3, 1e-4, 1e-2, 1e-5):
        ahead, behind = (detector.compute_loss(x[:1] + sign * step * direction, [target]) for sign in (1, -1))
        ratios.append(float(ahead - behind) / (2 * step) / float((gradient * direction).sum()))
        if 0.4 < ratios[-1] < 2.5:
            return
    raise AssertionError(f"finite differences are {ratios[0]:.2g} times the gradient; {_ON_THE_GRAPH}")


def _check_inner_outputs(detector: Detector, x: np.ndarray) -> None:
    images = torch.from_numpy(x[:1]).to(detector.device).requires_grad_()
    query, classes = detector.query(images), len(detector.class_names)

    def check(name: str, value: Tensor, *shape: int) -> None:
        expect(value.shape == shape, f"{name} must be shaped {shape}, not {tuple(value.shape)}")
        expect(value.isfinite().all(), f"{name} holds NaN or infinity; use a large finite number instead")
        expect(value.requires_grad, f"{name} has no gradient; {_ON_THE_GRAPH}")

    advice = "Return a list with one entry for each image"
    if "candidates" in detector.capabilities:
        with case("asking for predictions and then candidates", advice):
            (found,), (candidates,) = query.predictions(), query.candidates()
        count = len(candidates.boxes)
        check("candidates.logits", candidates.logits, count, classes)
        check("candidates.objectness", candidates.objectness, count)
        expect(candidates.boxes.shape == (count, 4), f"candidates.boxes must be (A, 4), not {candidates.boxes.shape}")
        _check_frame(candidates.boxes.detach())
        expect(
            not len(found) or (candidates.scores[:, found.labels[0]] - found.scores[0]).abs().min() < 0.01,
            "no candidate has the best prediction's score; candidates.logits must be log-odds of the reported scores",
        )
        _check_accelerated_copy(detector, images.detach(), candidates.objectness)
    if "proposals" in detector.capabilities:
        with case("asking for proposals", advice):
            (proposals,) = query.proposals()
        check("proposals.objectness", proposals.objectness, len(proposals.boxes))
        check("proposals.offsets", proposals.offsets, len(proposals.boxes), 4)
        _check_frame(proposals.kept)
    if "regions" in detector.capabilities:
        with case("asking for regions", advice):
            (regions,) = query.regions([images.new_tensor([[21, 9, 77, 58], [70, 20, 120, 60]])])
        check("regions.logits", regions.logits, 2, classes)
        check("regions.background", regions.background, 2)
    if "features" in detector.capabilities:
        with case("asking for features", advice):
            (stages,) = query.features()
        expect(stages and all(stage.ndim == 3 for stage in stages), "give each stage as (channels, height, width)")
        check("the last feature map", stages[-1], *stages[-1].shape)


@torch.no_grad()
def _check_mixed_sizes(detector: Detector) -> None:
    sizes = (_HEIGHT, _WIDTH), (2 * _HEIGHT, 2 * _WIDTH), (_WIDTH, _HEIGHT + 30)
    images = [torch.from_numpy(photographs(*size)[0]) for size in sizes]
    advice = "`frame` must describe the very resizing and padding that the Pass does"
    label = next(index for index, name in enumerate(detector.class_names) if not is_placeholder(name))
    target = Detections.from_dict({"boxes": [[21, 9, 77, 58]], "labels": [label]})

    def answers(query: Query, count: int) -> list[tuple[Any, ...]]:
        losses = query.loss([target] * count) if "loss" in detector.capabilities else torch.zeros(count)
        return list(zip(query.predictions(), losses, strict=True))

    with case("a batch of images of three sizes", advice):
        together = answers(detector.query(*on_canvas(images)), len(images))
    for image, (found, loss) in zip(images, together, strict=True):
        ((alone, own_loss),) = answers(detector.query(image[None]), 1)
        best = alone.best(3)
        is_same = close(best.scores, found.scores[:3], 0.03) and close(own_loss, loss, 0.05)
        if is_same and len(best) and len(found) < detector.max_detections:  # Or ties may have decided the list.
            is_same = bool((best.boxes[0] - found.boxes).abs().amax(1).min() < 1)
        expect(is_same, f"an image's results changed beside images of other sizes; {advice}")


def _check_accelerated_copy(detector: Detector, images: Tensor, objectness: Tensor) -> None:
    advice = "The model must survive copy.deepcopy and channels-last weights"
    with case("running the accelerated copy", advice):
        copy = detector.accelerated("float32")
        expect(not copy.not_accelerated, f"{copy.not_accelerated}. {advice}")
        (fast,) = copy.query(images).candidates()
    best = min(20, len(objectness), len(fast.objectness))
    expect(
        close(objectness.topk(best).values.sigmoid(), fast.objectness.topk(best).values.sigmoid(), 0.02),
        "the accelerated copy gives other scores; reach the network only through `self.model`",
    )
