"""What Ultralytics' exporter writes about a network."""

from collections.abc import Mapping
from typing import Any


def stated_layouts(metadata: Mapping[str, Any]) -> tuple[str, ...]:
    """Those that its metadata allows; none for another exporter's file. Older releases say less."""
    if not {"task", "imgsz"} <= metadata.keys():
        return ()
    model = metadata.get("head") or str(metadata.get("description")).partition(" model")[0]
    if "rtdetr" in str(model).lower():
        return ("rt-detr",)
    arguments = metadata.get("args")
    if metadata.get("end2end") is True or (isinstance(arguments, Mapping) and arguments.get("nms") is True):
        return ("yolo-end2end",)
    return ("yolov8", "yolo-end2end", "rt-detr")
