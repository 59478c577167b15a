"""The terms that a page explains, each where it first appears."""

import re

_TERMS = {
    r"AP50": "AP50 is average precision, a detector's usual score from 0 to 100. It rewards finding every object, "
    "with a box that overlaps it by half, and no false ones.",
    r"[Pp]ooled": "Pooled AP50 counts all objects alike, whatever their class, so it holds on few images too.",
    r"(?<!patch )\bAP\b": "AP is average precision, taken over required overlaps of the boxes from 0.50 to 0.95.",
    r"[Dd]rop\b": "A drop is the share of the clean score that is lost, so 100 % leaves nothing.",
    r"L-inf": "L-inf 10/255 means that no colour value of any pixel changes by more than 10 of its 255 levels.",
    r"\bRMS\b": "RMS is the root mean square of the change over all colour values, in levels of 255.",
    r"\b[Qq]uer(y|ies)\b": "A query is one pass of one image through the detector.",
    r"[Ww]hite-box": "A white-box attacker has the detector's weights.",
    r"[Bb]lack-box": "A black-box attacker sees only the detector's answers.",
    r"[Ss]urrogate": "A surrogate is another network, which the attacker uses in the detector's place.",
    r"\b[Cc]ontrols?\b": "A control makes a random change of the same size, and shows what chance does.",
    r"95 %": "A 95 % interval shows how far a figure could move on other images like these. It comes from leaving out "
    "each image in turn.",
    r"\bVictim\b": "The victim is the detector that is attacked.",
    r"\bIoU\b": "IoU is the area that two boxes share, divided by the area that they cover together.",
    r"PSNR": "PSNR measures in decibels how faint the change is; above about 40 it is hard to see.",
    r"SSIM": "SSIM is the likeness of the two images, and 1 for equal ones.",
    r"\bNMS\b": "NMS is the step in which a detector removes overlapping boxes.",
    r"\bAUC\b": "AUC is the chance that something adversarial scores higher than something clean; 0.5 is guessing.",
    r"\bAR\b": "AR is average recall, the share of what there is to find that is found.",
}


class Glossary:
    def __init__(self) -> None:
        self._waiting = dict(_TERMS)

    def explain(self, *texts: str) -> str:
        """The terms in `texts` that have not been explained yet."""
        text = " ".join(texts)
        return " ".join(self._waiting.pop(term) for term in [*self._waiting] if re.search(term, text))
