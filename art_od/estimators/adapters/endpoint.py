"""`endpoint:URL`: a detector behind HTTP, of which only the predictions can be seen."""

import io
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from PIL import Image
from torch import Tensor, nn

from art_od.core.classes import match_classes
from art_od.core.detections import Detections
from art_od.core.errors import UsageError, one_line, unknown_name
from art_od.estimators.adapters.http_client import Client, hidden
from art_od.estimators.adapters.predict_function import OpaqueDetector, check_pixels
from art_od.estimators.adapters.services import SERVICES
from art_od.estimators.capabilities import Pass
from art_od.estimators.checkpoints import read_class_names
from art_od.estimators.exported.class_names import COCO

_USUAL_VARIABLE = "ART_OD_TOKEN"
_SECRET = re.compile(r"key$|token|secret|password|^sig(nature)?$|^code$", re.IGNORECASE)
_OTHER = "(the service's other labels)"
_MOST_RETRIES = 20


class EndpointPass(Pass):
    def predictions(self) -> list[Detections]:
        found = self.detector.parsed([self.detector.ask(image) for image in self.images], len(self.images))
        check_pixels(found, self.size, self.detector.name)
        return found


class EndpointDetector(OpaqueDetector):
    pass_type = EndpointPass
    has_own_threshold = True

    def __init__(self, client: Client, api: str, token_env: str, class_names: Sequence[str] | None) -> None:
        super().__init__(nn.Module(), class_names=class_names or COCO, name=client.url)
        self._client, self._api, self._token_env, self._has_names = client, api, token_env, bool(class_names)

    def settings(self) -> dict[str, Any]:
        return {"url": self._client.url, "api": self._api}

    def prompted(self, class_names: Sequence[str]) -> "EndpointDetector":
        """A service does not list its classes, so the data's stand for them unless the user has named them."""
        return self if self._has_names else self.with_changes(class_names=(*class_names, _OTHER))

    def ask(self, image: Tensor) -> dict[str, Any]:
        levels, png = (image.detach() * 255).round().clamp(0, 255).byte().cpu(), io.BytesIO()
        Image.fromarray(levels.permute(1, 2, 0).numpy()).save(png, "PNG", compress_level=1)
        service, token = SERVICES[self._api], _token(self._token_env)
        request = service.request(png.getvalue(), token)
        for name in parse_qs(urlsplit(self._client.url).query):  # The user's own settings win.
            request.get("params", {}).pop(name, None)
        reply = self._client.post(token=token, **request)
        try:
            found = service.read(reply)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise UsageError(
                f"{self._client.url}: its reply is not {service.reply} ({hidden(one_line(error), token)}); "
                f"api= takes {', '.join(SERVICES)}"
            ) from None
        labels = self._labels([hidden(str(label), token) for label, _, _ in found])
        return {"labels": labels, "scores": [each[1] for each in found], "boxes": [each[2] for each in found]}

    def _labels(self, given: list[str]) -> list[int]:
        names, labels = self.class_names, []
        for name, label in zip(given, match_classes(given, names).tolist(), strict=True):
            number = re.fullmatch(r"(?:LABEL_)?(\d{1,9})", name)  # From a model that was served without its names.
            if label < 0 and number and self._has_names and int(number[1]) < len(names):
                label = int(number[1])
            elif label < 0 and not number and names[-1] == _OTHER:
                label = len(names) - 1
            elif label < 0:
                raise UsageError(f"{self._client.url} gave the label {name[:60]!r}; name all its classes with classes=")
            labels.append(label)
        return labels


def load(
    target: str,
    *,
    api: str = "huggingface",
    classes: str | Path | Sequence[str] | None = None,
    token_env: str | None = None,
    timeout: float = 30,
    retries: int = 4,
    rate: float | None = None,
) -> EndpointDetector:
    """A service that takes an image over HTTP, in Hugging Face's, Roboflow's or TorchServe's protocol."""
    _check_address(target)
    if api not in SERVICES:
        raise unknown_name("api", api, SERVICES)
    if not (0 < timeout <= 3600 and 0 <= retries <= _MOST_RETRIES and (rate is None or rate >= 0.001)):
        raise UsageError(f"timeout takes up to 3600 s, retries 0 to {_MOST_RETRIES}, and rate 0.001 a second or more")
    if token_env is not None and not _token(token_env):
        raise UsageError("token_env= must name an environment variable that is set; never give the token itself")
    client = Client(target, timeout=timeout, retries=retries, rate=rate)
    names = None if classes is None else read_class_names(classes)
    return EndpointDetector(client, api, token_env or _USUAL_VARIABLE, names)


def _check_address(url: str) -> None:
    """The address names the rows, so a secret in it would be stored. No message repeats it."""
    try:
        parts = urlsplit(url)
        is_web = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_web = False
    if not is_web:
        raise UsageError("endpoint: takes an address that starts with http:// or https://")
    if "@" in parts.netloc or any(map(_SECRET.search, parse_qs(parts.query))):
        raise UsageError(
            f"the endpoint's address holds a secret, which results would show; put it in {_USUAL_VARIABLE} instead"
        )


def _token(variable: str) -> str:
    """Read when it is used, so that no copy of the detector holds it."""
    token = os.environ.get(variable, "").strip()
    if not (token.isascii() and token.isprintable()):
        raise UsageError(f"the token in {variable} holds a character that HTTP does not allow")
    return token
