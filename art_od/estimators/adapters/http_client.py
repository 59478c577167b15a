"""Posting to a service within limits, and keeping its token out of every message."""

import json
import logging
import re
import time
from functools import cached_property
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import HTTPError
from urllib3.util import Retry

from art_od.core.errors import UsageError, one_line

LARGEST_REPLY = 10 * 2**20
LONGEST_WAIT = 120
_PASSING_FAULTS = (429, *range(500, 600))


def _without_keys(record: logging.LogRecord) -> bool:
    if "api_key=" in (message := record.getMessage()):
        record.msg, record.args = re.sub(r"api_key=[^&\s'\"]*", "api_key=***", message), ()
    return True


# These log each address, and Roboflow takes its key there.
for _name in ("urllib3.connectionpool", "urllib3.connection", "urllib3.util.retry"):
    logging.getLogger(_name).addFilter(_without_keys)


class Client:
    """`rate` is the most requests a second, retries included."""

    def __init__(self, url: str, *, timeout: float, retries: int, rate: float | None) -> None:
        self.url, self._timeout, self._retries, self._gap = url, timeout, retries, 1 / rate if rate else 0
        self._last_start = -float("inf")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_session"}

    def post(self, *, token: str, **request: Any) -> Any:
        """The JSON of the reply."""
        try:
            status, content = self._exchange(request)
            if status != 200:
                raise UsageError(f"it answered {status}{self._meaning(status)}: {_excerpt(content, token)}")
            try:
                return json.loads(content)
            except (ValueError, RecursionError):
                raise UsageError(f"its reply is not JSON: {_excerpt(content, token)}") from None
        except (UsageError, requests.RequestException, HTTPError) as error:
            cause = getattr(error.args[0], "reason", error) if error.args else error
            problem = hidden(one_line(cause), token)
        raise UsageError(f"{self.url}: {problem}")  # Out here, it has no cause whose text may hold the token.

    @cached_property
    def _session(self) -> requests.Session:
        client = self

        class PacedRetry(Retry):
            def sleep(self, response: Any = None) -> None:
                super().sleep(response)
                client._wait_for_turn()

        retry = PacedRetry(
            total=self._retries,
            status_forcelist=_PASSING_FAULTS,
            allowed_methods=None,
            backoff_factor=0.5,
            backoff_max=LONGEST_WAIT,
            retry_after_max=LONGEST_WAIT,
            raise_on_status=False,
        )
        session = requests.Session()
        session.mount(f"{self.url.partition(':')[0].lower()}://", HTTPAdapter(max_retries=retry))
        session.auth = lambda request: request  # Or a login from `.netrc` would replace the token.
        return session

    def _exchange(self, request: dict[str, Any]) -> tuple[int, bytes]:
        self._wait_for_turn()
        options: dict[str, Any] = {"timeout": self._timeout, "stream": True, "allow_redirects": False}
        with self._session.post(self.url, **request, **options) as reply:
            content, deadline = bytearray(), time.monotonic() + self._timeout
            while part := reply.raw.read1(2**16, decode_content=True):
                content += part
                if len(content) > LARGEST_REPLY:
                    raise UsageError(f"its reply is larger than {LARGEST_REPLY // 2**20} MB, which is the limit")
                if time.monotonic() > deadline:
                    raise UsageError(f"its reply timed out after {self._timeout:g} s; timeout= allows longer")
            return reply.status_code, bytes(content)

    def _wait_for_turn(self) -> None:
        time.sleep(max(0, self._last_start + self._gap - time.monotonic()))
        self._last_start = time.monotonic()

    def _meaning(self, status: int) -> str:
        if status in _PASSING_FAULTS:
            return f" after {self._retries} retries"
        if status in (401, 403):
            return " (the token comes from the environment variable that token_env= names, by default ART_OD_TOKEN)"
        return " (redirects are not followed; give the final address)" * (300 <= status < 400)


def hidden(text: str, token: str) -> str:
    text = re.sub(r"api_key=[^&\s'\"]*", "api_key=***", text)
    return text.replace(token, "***") if token else text


def _excerpt(content: bytes, token: str) -> str:
    return " ".join(hidden(content.decode(errors="replace"), token)[:200].split())
