"""Images of different sizes in one pass: each is resized as the network would, and its boxes are brought back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from art_od.core.batching import Size, stacked
from art_od.core.constants import constant
from art_od.core.detections import Detections
from art_od.core.devices import sent
from art_od.estimators.pictures import resize_picture
from art_od.estimators.queryable import Queryable
from art_od.estimators.resizing import resize


@dataclass(frozen=True, kw_only=True)
class Frame:
    """How an image of some size lies in the network's input. Images whose inputs have one size share a pass.

    Args:
        inner: The height and width that the image is resized to.
        border=(0, 0, 0, 0): The padding that follows: left, right, top and bottom.
        fill=(0, 0, 0): Its colour, as RGB in [0, 1].
        resize: `resize(images, inner)`; by default OpenCV's bilinear filter, without rounding.
        interpolation=None: In place of `resize`, for a pipeline that resizes in 8 bits and so rounds:
            OpenCV's `linear`, `cubic` or `area`, or Pillow's `smooth` or `smooth-cubic`.
        covers=None: The height and width that `inner` shows, in the image's pixels, if `resize` also pads.
        clips=(): Which of `predictions` and `candidates` end at the image's edge, and not at the border's.

    Example:
        class Stretching(Pass):
            @classmethod
            def frame(cls, detector, size):
                return Frame(inner=(320, 320))
    """

    inner: Size
    border: tuple[int, int, int, int] = (0, 0, 0, 0)
    fill: tuple[float, ...] = (0, 0, 0)
    resize: Callable[[Tensor, Size], Tensor] = field(default_factory=lambda: partial(resize, antialias=False))
    interpolation: str | None = None
    covers: Size | None = None
    clips: tuple[str, ...] = ()

    @property
    def size(self) -> Size:
        """Of the network's input."""
        return self.inner[0] + sum(self.border[2:]), self.inner[1] + sum(self.border[:2])

    def resized(self, images: Tensor, size: Size) -> Tensor:
        if self.interpolation is None:
            return self.resize(images, size)
        return resize_picture(images, size, self.interpolation)

    def apply(self, images: Tensor) -> Tensor:
        pixels = self.resized(images, self.inner)
        if not any(self.border):
            return pixels
        if len(set(self.fill)) == 1:
            return pad(pixels, self.border, value=self.fill[0])
        colour = constant(self.fill, pixels).view(-1, 1, 1)
        return pad(pixels - colour, self.border) + colour


def frame_of(detector: Queryable, size: Size) -> Frame | None:
    """The back end's frame, if its network would take the framed image as it is."""
    frame = detector.pass_type.frame(detector, size)
    again = frame and detector.pass_type.frame(detector, frame.size)
    return frame if frame and again and again.inner == again.size == frame.size else None


class MixedPass:
    """Stands for a `Pass` of images (1, 3, H, W) of any sizes. It runs one for each size of the network's input."""

    def __init__(self, detector: Queryable, images: Sequence[Tensor]) -> None:
        self.images = images
        sizes = [(each.shape[2], each.shape[3]) for each in images]
        frames = {size: frame_of(detector, size) for size in set(sizes)}
        groups = defaultdict(list)
        for index, size in enumerate(sizes):
            groups[(True, frame.size) if (frame := frames[size]) else (False, size)].append(index)
        self._passes: list[tuple[list[int], Any]] = []
        for members in groups.values():
            own = [images[index] for index in members]
            if len({sizes[index] for index in members}) == 1:
                self._passes.append((members, detector.pass_type(detector, torch.cat(own))))
            else:
                self._passes.append((members, FramedPass(detector, own, [frames[sizes[index]] for index in members])))

    def answer(self, capability: str, *arguments: Sequence[Any]) -> list[Any]:
        """Each of `arguments` has an entry for each image, and so has the result."""
        answers: dict[int, Any] = {}
        for members, own in self._passes:
            given = [[each[index] for index in members] for each in arguments]
            answers.update(zip(members, getattr(own, capability)(*given), strict=True))
        return [answers[index] for index in range(len(answers))]


class FramedPass:
    """One pass of images that their `frames` bring to one size."""

    def __init__(self, detector: Queryable, images: list[Tensor], frames: list[Any]) -> None:
        pixels = torch.cat([frame.apply(image) for frame, image in zip(frames, images, strict=True)])
        self.detector = detector
        self._pass, self._clips, terms = detector.pass_type(detector, pixels), frames[0].clips, []
        for frame, image in zip(frames, images, strict=True):
            height, width = image.shape[2:]
            gain = [new / old for new, old in zip(frame.inner, frame.covers or (height, width), strict=True)]
            terms.append([gain[::-1] * 2, frame.border[::2] * 2, (width, height) * 2])
        self._gain, self._offset, self._corner = sent(torch.tensor(terms, dtype=pixels.dtype), pixels.device).unbind(1)

    def predictions(self) -> list[Detections]:
        return self._back(self._pass.predictions(), "boxes", clip="predictions" in self._clips)

    def candidates(self) -> list[Any]:
        return self._back(self._pass.candidates(), "boxes", "class_boxes", clip="candidates" in self._clips)

    def proposals(self) -> list[Any]:
        return self._back(self._pass.proposals(), "boxes", "kept")

    def features(self) -> list[list[Tensor]]:
        return self._pass.features()

    def regions(self, boxes: list[Tensor]) -> list[Any]:
        return self._pass.regions(self._into([sent(each, self._gain.device) for each in boxes]))

    def loss(self, targets: list[Detections]) -> list[dict[str, Tensor]]:
        if self.detector.has_generic_loss:  # It must see the candidates as they are clipped to each image.
            return self.detector.pass_type.loss(self, targets)
        boxes = self._into([each.boxes for each in targets])
        return self._pass.loss([replace(each, boxes=own) for each, own in zip(targets, boxes, strict=True)])

    def _into(self, boxes: list[Tensor]) -> list[Tensor]:
        return _like(boxes, stacked(boxes) * self._gain[:, None] + self._offset[:, None])

    def _back(self, answers: list[Any], *names: str, clip: bool = False) -> list[Any]:
        for name in names:
            if (boxes := [getattr(each, name) for each in answers])[0] is None:
                continue
            spread = (slice(None), *[None] * (boxes[0].ndim - 1))
            moved = (stacked(boxes) - self._offset[spread]) / self._gain[spread]
            moved = moved.clamp(min=0).minimum(self._corner[spread]) if clip else moved
            answers = [replace(each, **{name: own}) for each, own in zip(answers, _like(boxes, moved), strict=True)]
        return answers


def _like(rows: list[Tensor], batch: Tensor) -> list[Tensor]:
    """The inverse of `stacked(rows)`."""
    return [own if len(own) == len(each) else own[: len(each)] for each, own in zip(rows, batch.unbind(), strict=True)]
