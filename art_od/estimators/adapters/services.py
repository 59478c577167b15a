"""The protocols of detection services: how each takes a PNG, and what its reply means."""

import base64
from collections.abc import Callable
from typing import Any, NamedTuple

Found = tuple[Any, float, list[float]]
"""A label, its score, and the box's corners in pixels."""


class Service(NamedTuple):
    request: Callable[[bytes, str], dict[str, Any]]
    """The arguments of a POST, for a PNG and a token."""
    read: Callable[[Any], list[Found]]
    reply: str


def _raw_image(png: bytes, token: str) -> dict[str, Any]:
    headers = {"Content-Type": "image/png", "Accept": "application/json"}
    return {"data": png, "headers": headers | ({"Authorization": f"Bearer {token}"} if token else {})}


def _roboflow_request(png: bytes, token: str) -> dict[str, Any]:
    # The confidence is a percentage. Its default, 40, would cut off much of the curve that AP is the area under.
    return {
        "data": base64.b64encode(png),
        "headers": {"Content-Type": "application/x-www-form-urlencoded"},
        "params": {"api_key": token or None, "confidence": 1},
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
    "huggingface": Service(_raw_image, _read_hugging_face, "a list of label, score and box"),
    "roboflow": Service(_roboflow_request, _read_roboflow, "predictions of x, y, width, height, confidence and class"),
    "torchserve": Service(_raw_image, _read_torchserve, "a list of {NAME: corners, score: SCORE}"),
}
