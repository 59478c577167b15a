"""Darknet YOLO detectors for art-od."""

import art_od


@art_od.hookimpl
def art_od_detectors() -> dict[str, str]:
    return {"darknet": "art_od_darknet.detector:load"}
