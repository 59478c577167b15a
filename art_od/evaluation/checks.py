"""Reasons to doubt a figure. A weak attack makes a detector look safe, so the evaluator looks for signs of one."""

from collections.abc import Iterable, Sequence
from typing import Any

Facts = dict[str, Any]

OWN_THRESHOLD = "applies its own score threshold, which lowers AP"
FEW_IMAGES = 30
LITTLE_AP50 = 5
"""Below this, a detector is more likely loaded wrongly than that weak."""
MASKED = "gradients may be masked"
NO_OBJECTS = (
    "the annotations of these images are empty, or name no object that is scored, so there is no AP to measure; "
    "export them again, or give folder:PATH to do without"
)


def warnings_of(facts: Facts, crafts: Sequence[Facts]) -> list[str]:
    """For a row with these `facts`, and those of each attacked image."""
    found = list(facts.get("doubts", ()))
    judged = [craft["gradients_failed"] for craft in crafts if craft["gradients_failed"] is not None]
    if sum(judged) > len(judged) / 4:
        how_often = f"on {sum(judged)} of {len(judged)} images"
        found.append(f"{MASKED}: they were missing, confined to a few pixels, zero or NaN {how_often}")
    if facts["is_random"] and not facts["black_box"] and facts["victim"] == facts["source"]:
        found.append(f"{MASKED}: the forward pass is random, which weakens a gradient attack")
    if facts["outputs_vary"]:
        found.append("the outputs are random: one image gave different detections twice, so part of any drop is chance")
    found += dict.fromkeys(craft["shortfall"] for craft in crafts if "shortfall" in craft)
    if count := sum(craft.get("changed_weights", False) for craft in crafts):
        found.append(
            f"the attack changed a detector's weights on {count} of {len(crafts)} images; "
            "they were put back before scoring, but the attack saw another model"
        )
    return found + trained_on("the detector", facts["trained_on"], facts["images"])


def notes_of(facts: Facts, lowest_score: float | None) -> list[str]:
    """What a reader should know about the detector, though nothing is wrong with it."""
    notes = [f"{facts['victim']}: {note}" for note in facts.get("loading_notes", ())]
    if lowest_score is not None:
        notes.append(f"{facts['victim']} {OWN_THRESHOLD}; the lowest score seen was {lowest_score:.3g}")
    for name in facts.get("generic_loss_of", ()):
        notes.append(
            f"{name} has no training loss here, so attacks that need one used the generic loss of its candidates"
        )
    return notes


def finds_little(clean_ap50: float | None, *, annotated: bool) -> list[str]:
    if clean_ap50 is None and annotated:
        return [NO_OBJECTS]
    advice = "its clean AP50 is near zero, so it may be loaded wrongly; `art-od check` looks for the cause"
    return [advice] * ((clean_ap50 or 0) < LITTLE_AP50)


def cap_bites(crowded: int, images: int, cap: int) -> list[str]:
    """`crowded` images have more objects, or confident detections, than the cap."""
    cause = f"The cap of {cap} detections an image cuts {crowded} of {images} images short, which lowers AP and recall"
    return [f"{cause}; --max-detections lifts it"] * bool(crowded)


def trained_on(name: str, seen: int, images: int) -> list[str]:
    return [f"{name} was trained on {seen} of these {images} images, which flatters it"] * bool(seen)


def few_images(count: int, unit: str = "images") -> list[str]:
    if unit != "images":
        method = f"Frames of one clip are not independent, so the intervals resample {count} {unit}"
        if count == 1:
            return ["Caution: so few frames give no interval, and say little about any others"]
        return [
            method
            + ", and say nothing about other scenes" * (unit != "clips")
            + "; so few are not steady" * (count < 10)
        ]
    if count == 1:
        return ["Caution: one image gives no interval, and says little about any other"]
    caution = f"Caution: {count} images are too few for a steady figure or interval; use {FEW_IMAGES} or more"
    return [caution] * (count < FEW_IMAGES)


def warn_of_masking(settings: Iterable[Sequence[Facts]]) -> None:
    """Gradients that lose to no gradients are suspect. Only each setting's best white-box row is held to that."""
    for rows in settings:
        white = [row for row in rows if row["knowledge"] == "white-box"]
        blind = [row for row in rows if row["knowledge"] != "white-box"]
        if white and blind:
            best, rival = (min(group, key=lambda row: row["adversarial"]["ap50"]) for group in (white, blind))
            if rival["adversarial"]["ap50"] < best["adversarial"]["ap50"]:
                best["warnings"].append(
                    f"{MASKED}: {rival['attack']} ({rival['knowledge']}) beats every white-box attack"
                )
