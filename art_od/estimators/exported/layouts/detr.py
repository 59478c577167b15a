from torch import Tensor

from art_od.core.batching import Size
from art_od.core.boxes import from_centre_form
from art_od.estimators.capabilities import Candidates
from art_od.estimators.exported.layouts.base import Layout, expect
from art_od.estimators.exported.preparation import IMAGENET


class Detr(Layout):
    """DETR and YOLOS: logits of a softmax whose last class is the background, and centres and sizes as shares."""

    size, fit, interpolation, nms, every_label, confidence = 800, "shorter-side", "smooth", None, False, 0.5
    mean, std = IMAGENET["mean"], IMAGENET["std"]

    def decode(self, outputs: list[Tensor], size: Size) -> Candidates:
        logits, boxes = logits_and_boxes(outputs, size)
        expect(logits.shape[1] > 1, "logits for the classes and the background")
        return Candidates.from_softmax(boxes, logits[:, :-1], logits[:, -1])

    def recognises(self, outputs: list[Tensor], size: Size) -> bool:
        return has_logits(outputs)


def logits_and_boxes(outputs: list[Tensor], size: Size) -> tuple[Tensor, Tensor]:
    """From the first two outputs, in either order. Hidden states may follow them."""
    shapes = "(1, queries, classes) and (1, queries, 4)"
    expect(len(outputs) > 1 and all(each.ndim == 3 for each in outputs[:2]), shapes)
    logits, boxes = outputs[0][0], outputs[1][0]
    if logits.shape[1] == 4 and (boxes.shape[1] != 4 or boxes.min() < logits.min()):
        logits, boxes = boxes, logits
    expect(boxes.shape == (len(logits), 4), shapes)
    return logits, from_centre_form(boxes, size)


def has_logits(outputs: list[Tensor]) -> bool:
    """As opposed to probabilities, or to boxes that are in pixels or overhang."""
    return any(
        logits.min() < 0 and boxes.shape[2] == 4 and -0.1 <= boxes.min() <= boxes.max() < 2
        for logits, boxes in (outputs[:2], outputs[1::-1])
    )
