"""What happened to each object, judged on confident detections. All labels must be in one numbering."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pycocotools.mask import iou as coco_iou

from art_od.core.detections import Detections

MATCH_IOU = 0.5
NEARBY_IOU = 0.1


@dataclass(frozen=True)
class Goal:
    """A targeted attack's aim in one image: a detection of one of these labels on its box, above this IoU."""

    objects: Detections
    iou: float
    hidden: bool = False
    """Whether the aim is rather that there be no such detection."""

    def is_met(self, found: Detections) -> bool:
        return bool((same_class_overlaps(found, self.objects) > self.iou).any()) != self.hidden


def _overlaps(found: Detections, truth: Detections) -> np.ndarray:
    """(found, truth) IoU. For a crowd region it is the share of the detection inside it, as in COCO."""
    if not len(found) or not len(truth):
        return np.zeros((len(found), len(truth)))
    corners = (each.boxes.cpu().numpy().astype(float) for each in (found, truth))
    first, second = (np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]) for boxes in corners)
    regions = _crowds(truth) & (truth.area is None or truth.area.cpu().numpy() >= 0)
    return coco_iou(first, second, regions.astype(np.uint8))


def _crowds(truth: Detections) -> np.ndarray:
    return np.zeros(len(truth), bool) if truth.iscrowd is None else truth.iscrowd.cpu().numpy()


def _same_label(found: Detections, truth: Detections) -> np.ndarray:
    return found.labels.cpu().numpy()[:, None] == truth.labels.cpu().numpy()


def same_class_overlaps(found: Detections, truth: Detections) -> np.ndarray:
    return _overlaps(found, truth) * _same_label(found, truth)


def match(found: Detections, truth: Detections) -> tuple[np.ndarray, np.ndarray]:
    """Which objects were found, and which detections are false, pairing greedily by score at IoU 0.5."""
    finder, false = _pairs(found, truth)
    return finder >= 0, false


def matched_scores(found: Detections, truth: Detections) -> np.ndarray:
    """For each object, the score of the detection that found it, or 0."""
    return np.append(found.scores.cpu().numpy(), np.float64(0))[_pairs(found, truth)[0]]


def _pairs(found: Detections, truth: Detections) -> tuple[np.ndarray, np.ndarray]:
    """For each object the index of its detection or -1, and which detections are false."""
    overlaps, crowds = same_class_overlaps(found, truth), _crowds(truth)
    finder, false = np.full(len(truth), -1), overlaps.max(1, initial=0) < MATCH_IOU
    for index in np.argsort(-found.scores.cpu().numpy(), kind="stable"):
        if false[index]:
            continue
        free = np.where((finder >= 0) | crowds, 0, overlaps[index])
        if free.max() >= MATCH_IOU:
            finder[free.argmax()] = index
        else:
            false[index] = not (overlaps[index, crowds] >= MATCH_IOU).any()
    return finder, false


def error_rates(found: Sequence[Detections], truths: Sequence[Detections], classes: int) -> dict[str, float | None]:
    """False negatives, false positives and blind degrees over a set of images.

    Detection has no true negatives, so the false positive rate is over pairs of an image and a class that it lacks:
    the share of them for which that class is reported, outside ignored regions.
    """
    hits = objects = false = absent = wrongly_reported = 0
    for detections, truth in zip(found, truths, strict=True):
        hit, is_false = match(detections, truth)
        present = set(truth.without_crowds().labels.tolist())
        hits, objects, false = hits + hit.sum(), objects + (~_crowds(truth)).sum(), false + is_false.sum()
        absent += classes - len(present)
        wrongly_reported += len(set(detections.labels.numpy()[is_false].tolist()) - present)
    return {
        "false_negative_rate": percentage(objects - hits, objects),
        "false_positive_rate": percentage(wrongly_reported, absent),
        "false_positives_per_image": float(false) / len(found),
        "image_blind_degree": percentage(sum(len(each) > 0 for each in found), len(found)),
        "instance_blind_degree": sum(map(len, found)) / len(found),
    }


def count_fates(clean: Detections, attacked: Detections, truth: Detections) -> dict[str, int]:
    """What became of the objects that were found in the clean image, and how many were invented.

    A lost object is mislabelled if a detection of another class covers it, else displaced if a false one of its own
    class is nearby, else vanished. An invented one is near no object and no clean detection.
    """
    fates = _fates(clean, attacked, truth)
    invented = (np.hstack([_overlaps(attacked, truth), _overlaps(attacked, clean)]) < NEARBY_IOU).all(1)
    return {name: int(which.sum()) for name, which in {**fates, "invented": invented}.items()}


def object_fates(clean: Detections, attacked: Detections, truth: Detections) -> list[str]:
    """Each object's fate in `count_fates`. One that was not found before is `missed`, or `gained` if it now is."""
    fates = {**_fates(clean, attacked, truth), "gained": match(attacked, truth)[0]}
    return [next((name for name, which in fates.items() if which[index]), "missed") for index in range(len(truth))]


def box_fates(clean: Detections, attacked: Detections) -> list[tuple[str, int, int]]:
    """Each clean detection as `kept`, `relabelled` or `lost`, and then the others as `new`.

    With each come its indices in `clean` and in `attacked`, or -1.
    """
    finders, told = _pairs(attacked, clean)[0].tolist(), []
    overlaps = _overlaps(attacked, clean) * ~_same_label(attacked, clean)
    free = [index for index in range(len(attacked)) if index not in finders]
    for index, finder in enumerate(finders):
        if finder >= 0:
            told.append(("kept", index, finder))
        elif (other := next((each for each in free if overlaps[each, index] >= MATCH_IOU), None)) is not None:
            free.remove(other)
            told.append(("relabelled", index, other))
        else:
            told.append(("lost", index, -1))
    return told + [("new", -1, index) for index in free]


def _fates(clean: Detections, attacked: Detections, truth: Detections) -> dict[str, np.ndarray]:
    was_found, (is_found, false) = match(clean, truth)[0], match(attacked, truth)
    lost, overlaps, same = was_found & ~is_found, _overlaps(attacked, truth), _same_label(attacked, truth)
    mislabelled = lost & ((overlaps >= MATCH_IOU) & ~same & false[:, None]).any(0)
    displaced = lost & ~mislabelled & ((overlaps >= NEARBY_IOU) & same & false[:, None]).any(0)
    return {
        "kept": was_found & is_found,
        "vanished": lost & ~mislabelled & ~displaced,
        "mislabelled": mislabelled,
        "displaced": displaced,
    }


def fates(
    clean: Sequence[Detections], attacked: Sequence[Detections], truths: Sequence[Detections]
) -> dict[str, float | None]:
    """`count_fates` over a set of images: percentages of the objects found before, and inventions per image."""
    counts = [count_fates(*each) for each in zip(clean, attacked, truths, strict=True)]
    totals = {name: sum(count[name] for count in counts) for name in counts[0]}
    invented = totals.pop("invented")
    shares = {name: percentage(total, sum(totals.values())) for name, total in totals.items()}
    return {**shares, "invented_per_image": invented / len(counts)}


def fooled(outcome: str, clean: Detections, attacked: Detections, goal: Goal | None = None) -> bool | None:
    """Whether an attack met its own goal in one image; `None` if there was nothing to attack."""
    if goal is not None:
        return goal.is_met(attacked) if len(goal.objects) else None
    if outcome in ("fabrication", "inference latency"):
        return len(attacked) > len(clean)
    if not len(clean):
        return None
    if outcome == "vanishing":
        return not len(attacked)
    if outcome == "miscategorization":
        return count_fates(clean, attacked, clean)["mislabelled"] > 0
    return not match(attacked, clean)[0].all()


def harm(outcome: str, clean: Detections, attacked: Detections, goal: Goal | None = None) -> tuple[str, int]:
    """What counts towards an attack's own goal, and how many of those there are in one image."""
    if goal is not None:
        return "targets met", int(bool(len(goal.objects)) and goal.is_met(attacked))
    if outcome in ("fabrication", "inference latency"):
        return "detections", len(attacked)
    if outcome == "miscategorization":
        return "objects relabelled", count_fates(clean, attacked, clean)["mislabelled"]
    return "objects lost", int((~match(attacked, clean)[0]).sum())


def percentage(part: float, whole: float) -> float | None:
    return float(100 * part / whole) if whole else None
