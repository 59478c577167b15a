"""The protocols of detection services: how each takes a PNG, and what its reply means."""

import base64
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from art_od.estimators.detector import Detector

Found = tuple[Any, float, list[float]]
"""A label, its score, and the box's corners in pixels."""


LOWEST_SCORE = Detector.score_threshold
"""What is asked for, as of any detector. The services' own thresholds cut off much of the curve under which AP lies."""


class Service(NamedTuple):
    request: Callable[[bytes, str, Mapping[str, str]], dict[str, Any]]
    """The arguments of a POST, for a PNG, a token and the settings in the address, which win over ours."""
    read: Callable[[Any], list[Found]]
    reply: str
    plainer: str | None = None
    """The protocol of servers that give the same replies, but refuse this request."""


def _headers(token: str) -> dict[str, str]:
    return {"Accept": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})


def _raw_image(png: bytes, token: str, settings: Mapping[str, str]) -> dict[str, Any]:
    return {"data": png, "headers": {"Content-Type": "image/png", **_headers(token)}}


def _hugging_face_request(png: bytes, token: str, settings: Mapping[str, str]) -> dict[str, Any]:
    try:
        threshold = float(settings["threshold"])
    except (KeyError, ValueError):
        threshold = LOWEST_SCORE
    content = {"inputs": base64.b64encode(png).decode(), "parameters": {"threshold": threshold}}
    return {"json": content, "headers": _headers(token)}


def _roboflow_request(png: bytes, token: str, settings: Mapping[str, str]) -> dict[str, Any]:
    ours = {"api_key": token or None, "confidence": 1}  # In percent.
    return {
        "data": base64.b64encode(png),
        "headers": {"Content-Type": "application/x-www-form-urlencoded"},
        "params": {name: value for name, value in ours.items() if name not in settings},
    }


def _listed(reply: Any) -> list[Any]:
    if not isinstance(reply, list):
        raise TypeError(f"it is a {type(reply).__name__}")
    return reply


def _read_hugging_face(reply: Any) -> list[Found]:
    corners = ("xmin", "ymin", "xmax", "ymax")
    return [(each["label"], each["score"], [each["box"][name] for name in corners]) for each in _listed(reply)]


def _read_roboflow(reply: Any) -> list[Found]:
    def corners(each: Any) -> list[float]:
        x, y, half_width, half_height = each["x"], each["y"], each["width"] / 2, each["height"] / 2
        return [x - half_width, y - half_height, x + half_width, y + half_height]

    return [(each["class"], each["confidence"], corners(each)) for each in _listed(reply["predictions"])]


def _read_torchserve(reply: Any) -> list[Found]:
    found = []
    for each in _listed(reply):
        (label,) = each.keys() - {"score"}
        found.append((label, each["score"], [float(corner) for corner in each[label]]))
    return found


SERVICES = {
    "huggingface": Service(_hugging_face_request, _read_hugging_face, "a list of label, score and box", "raw"),
    "raw": Service(_raw_image, _read_hugging_face, "a list of label, score and box"),
    "roboflow": Service(_roboflow_request, _read_roboflow, "predictions of x, y, width, height, confidence and class"),
    "torchserve": Service(_raw_image, _read_torchserve, "a list of {NAME: corners, score: SCORE}"),
}
