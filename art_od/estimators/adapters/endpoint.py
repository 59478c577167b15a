"""`endpoint:URL`: a detector behind HTTP, of which only the predictions can be seen."""

import io
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from PIL import Image
from torch import Tensor, nn

from art_od.core.addresses import is_marked
from art_od.core.classes import match_classes
from art_od.core.detections import Detections
from art_od.core.errors import UsageError, one_line, unknown_name
from art_od.estimators.adapters.http_client import Client, Refusal, quoted
from art_od.estimators.adapters.predict_function import OpaqueDetector, check_pixels
from art_od.estimators.adapters.services import LOWEST_SCORE, SERVICES
from art_od.estimators.capabilities import Pass
from art_od.estimators.checkpoints import read_class_names
from art_od.estimators.exported.class_names import COCO

_USUAL_VARIABLE = "ART_OD_TOKEN"
_NO_TOKEN = "none"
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

    def __init__(self, client: Client, api: str, token_env: str | None, class_names: Sequence[str] | None) -> None:
        super().__init__(nn.Module(), class_names=class_names or COCO, name=client.name)
        self._client, self._api, self._token_env, self._has_names = client, api, token_env, bool(class_names)
        self._accepted: str | None = None
        """The protocol that the service has answered."""

    def settings(self) -> dict[str, Any]:
        asked = {"threshold": LOWEST_SCORE} if self._api == "huggingface" else {}
        return {"url": self._client.name, "api": self._api, **asked}

    @property
    def usual_token_goes_to(self) -> str | None:
        """The server that is sent `ART_OD_TOKEN` without the user having said so."""
        if self._token_env is not None or not _token(None):
            return None
        parts = urlsplit(self._client.url)
        return f"{parts.scheme}://{parts.netloc}".lower()

    def prompted(self, class_names: Sequence[str]) -> "EndpointDetector":
        """A service does not list its classes, so the data's stand for them unless the user has named them."""
        return self if self._has_names else self.with_changes(class_names=(*class_names, _OTHER))

    def ask(self, image: Tensor) -> dict[str, Any]:
        levels, png = (image.detach() * 255).round().clamp(0, 255).byte().cpu(), io.BytesIO()
        Image.fromarray(levels.permute(1, 2, 0).numpy()).save(png, "PNG", compress_level=1)
        token = _token(self._token_env)
        is_secret = bool(token) or self._client.name != self._client.url
        reply, service = self._post(png.getvalue(), token, is_secret), SERVICES[self._api]
        try:
            found = [(str(label), float(score), [*map(float, box)]) for label, score, box in service.read(reply)]
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            problem = quoted(one_line(error), is_secret)
        else:
            labels = self._labels([label for label, _, _ in found], is_secret)
            return {"labels": labels, "scores": [each[1] for each in found], "boxes": [each[2] for each in found]}
        raise UsageError(
            f"{self._client.name}: its reply is not {service.reply}: {problem}; api= takes {', '.join(SERVICES)}"
        )

    def _post(self, png: bytes, token: str, is_secret: bool) -> Any:
        """The first reply settles the form of the requests, so that all images are scored alike."""
        settings = dict(parse_qsl(urlsplit(self._client.url).query))
        api = self._accepted or self._api
        try:
            reply = self._client.post(SERVICES[api].request(png, token, settings), is_secret=is_secret)
        except Refusal:
            if self._accepted or not (plainer := SERVICES[api].plainer):
                raise
            api = plainer
            reply = self._client.post(SERVICES[api].request(png, token, settings), is_secret=is_secret)
        self._accepted = api
        return reply

    def _labels(self, given: list[str], is_secret: bool) -> list[int]:
        names, labels = self.class_names, []
        for name, label in zip(given, match_classes(given, names).tolist(), strict=True):
            number = re.fullmatch(r"(?:LABEL_)?(\d{1,9})", name)  # From a model that was served without its names.
            if label < 0 and number and self._has_names and int(number[1]) < len(names):
                label = int(number[1])
            elif label < 0 and not number and names[-1] == _OTHER:
                label = len(names) - 1
            elif label < 0:
                shown = quoted(repr(name), is_secret)
                raise UsageError(f"{self._client.name} gave the label {shown}; name all its classes with classes=")
            labels.append(label)
        return labels


def load(
    target: str,
    *,
    api: str = "huggingface",
    classes: str | Path | Sequence[str] | None = None,
    token_env: str | None = None,
    timeout: float = 30,
    retries: int | None = None,
    rate: float | None = None,
) -> EndpointDetector:
    """A service that takes an image over HTTP, in Hugging Face's, Roboflow's or TorchServe's protocol."""
    _check_address(target)
    if api not in SERVICES:
        raise unknown_name("api", api, SERVICES)
    if not (0 < timeout <= 3600 and 0 <= (retries or 0) <= _MOST_RETRIES and (rate is None or rate >= 0.001)):
        raise UsageError(f"timeout takes up to 3600 s, retries 0 to {_MOST_RETRIES}, and rate 0.001 a second or more")
    if token_env not in (None, _NO_TOKEN) and not _token(token_env):
        raise UsageError("token_env= must name an environment variable that is set; never give the token itself")
    client = Client(target, timeout=timeout, retries=retries, rate=rate)
    names = None if classes is None else read_class_names(classes)
    return EndpointDetector(client, api, token_env, names)


def check_one_recipient(detectors: Iterable[object]) -> None:
    """For all the detectors of a run. One token cannot be meant for two servers, unless the user says so."""
    servers = {each.usual_token_goes_to for each in detectors if isinstance(each, EndpointDetector)}
    if len(named := sorted(filter(None, servers))) > 1:
        raise UsageError(
            f"{_USUAL_VARIABLE} would be sent to {' and '.join(named)}; "
            f"give each endpoint ,token_env=VARIABLE or ,token_env={_NO_TOKEN}"
        )


def _check_address(url: str) -> None:
    """No message repeats it."""
    try:
        parts = urlsplit(url)
        is_web = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_web = False
    if not is_web:
        raise UsageError("endpoint: takes an address that starts with http:// or https://")
    if "@" in url.partition("//")[2].partition("/")[0]:  # A `#` or `?` in a password would end the host early.
        raise UsageError(f"the endpoint's address holds a login, which is not sent; put a token in {_USUAL_VARIABLE}")
    if is_marked(url):
        raise UsageError("this is an endpoint's address as results show it; give the whole address")


def _token(variable: str | None) -> str:
    """Read when it is used, so that no copy of the detector holds it."""
    if variable == _NO_TOKEN:
        return ""
    variable = _USUAL_VARIABLE if variable is None else variable
    token = os.environ.get(variable, "").strip()
    if not (token.isascii() and token.isprintable()):
        raise UsageError(f"the token in {variable} holds a character that HTTP does not allow")
    return token
