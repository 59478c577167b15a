"""Ultralytics YOLO detectors for art-od. Like Ultralytics, this package is under the GNU AGPL, version 3."""

import art_od


@art_od.hookimpl
def art_od_detectors() -> dict[str, str]:
    return {"ultralytics": "art_od_ultralytics.loading:load"}


@art_od.hookimpl
def art_od_adapters() -> dict[str, str]:
    return {"ultralytics": "art_od_ultralytics.loading:adapt"}
