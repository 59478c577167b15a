"""Posting to a service within limits. Where a request holds a secret, no message quotes what came back."""

import json
import logging
import math
import time
from contextvars import ContextVar
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import Any

import requests
from urllib3.exceptions import HTTPError
from urllib3.exceptions import TimeoutError as ReadTimeout

from art_od.core.addresses import public_spec
from art_od.core.errors import UsageError

LARGEST_REPLY = 10 * 2**20
LONGEST_WAIT = 120
_LONGEST_BACKOFF = 20
_PASSING_FAULTS = (408, 429, *range(500, 600))
_NOT_READY = (429, 502, 503, 504)
_USUAL_RETRIES = 4
_RETRIES_UNTIL_READY = 14  # Over three minutes, in which a service that was scaled to zero can start.

_IS_POSTING: ContextVar[bool] = ContextVar("is_posting", default=False)
for _name in ("connectionpool", "connection", "response", "util.retry"):  # These log addresses and headers.
    logging.getLogger(f"urllib3.{_name}").addFilter(lambda _: not _IS_POSTING.get())


class Refusal(UsageError):
    """The service took the request for a malformed one."""


class _Failure(Exception):
    """Of one attempt. `problem` is in our own words, and `content` is the service's."""

    def __init__(
        self, problem: str, *, may_pass: bool, status: int = 0, content: bytes = b"", wait: float | None = None
    ) -> None:
        self.problem, self.may_pass, self.status, self.content, self.wait = problem, may_pass, status, content, wait


class Client:
    """`rate` is the most requests a second, retries included. Without `retries`, their number depends on the fault."""

    def __init__(self, url: str, *, timeout: float, retries: int | None, rate: float | None) -> None:
        self.url = url
        self.name = public_spec(url)
        self._timeout, self._retries, self._gap = timeout, retries, 1 / rate if rate else 0
        self._last_start = -math.inf

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_session"}

    def post(self, request: dict[str, Any], *, is_secret: bool) -> Any:
        """The JSON of the reply. `is_secret` says whether the request holds something that the reply could repeat."""
        retries = 0
        while True:
            try:
                return self._attempt(request)
            except _Failure as error:
                failure = error
            usual = _RETRIES_UNTIL_READY if failure.status in _NOT_READY else _USUAL_RETRIES
            if not failure.may_pass or retries >= (usual if self._retries is None else self._retries):
                break
            time.sleep(failure.wait or min(2**retries / 2, _LONGEST_BACKOFF))
            retries += 1
        message = f"{self.name}: {failure.problem}" + f" after {retries} retries" * bool(retries)
        if failure.content:
            message += f": {quoted(failure.content.decode(errors='replace'), is_secret)}"
        # Out here it has no cause, whose text a traceback would show.
        raise (Refusal if failure.status in (400, 415, 422) else UsageError)(message)

    def _attempt(self, request: dict[str, Any]) -> Any:
        time.sleep(max(0, self._last_start + self._gap - time.monotonic()))
        self._last_start = time.monotonic()
        posting = _IS_POSTING.set(True)
        try:
            status, wait, content = self._exchange(request)
        except (OSError, HTTPError, ValueError) as error:  # Those of `requests` are among the first.
            raise _connection_failure(error) from None
        finally:
            _IS_POSTING.reset(posting)
        if status != 200:
            problem = f"it answered {status}{_advice(status)}"
            raise _Failure(problem, may_pass=status in _PASSING_FAULTS, status=status, content=content, wait=wait)
        try:
            return json.loads(content)
        except (ValueError, RecursionError):
            is_cut = content.lstrip()[:1] in (b"", b"[", b"{")  # A reply need not state its length.
            raise _Failure("its reply is not JSON", may_pass=is_cut, content=content) from None

    @cached_property
    def _session(self) -> requests.Session:
        session = requests.Session()
        session.auth = lambda request: request  # Or a login from `.netrc` would replace the token.
        return session

    def _exchange(self, request: dict[str, Any]) -> tuple[int, float | None, bytes]:
        options: dict[str, Any] = {"timeout": self._timeout, "stream": True, "allow_redirects": False}
        with self._session.post(self.url, **request, **options) as reply:
            content, deadline = bytearray(), time.monotonic() + self._timeout
            while part := reply.raw.read1(2**16, decode_content=True):
                content += part
                if len(content) > LARGEST_REPLY:
                    problem = f"its reply is larger than {LARGEST_REPLY // 2**20} MB, which is the limit"
                    raise _Failure(problem, may_pass=False)
                if time.monotonic() > deadline:
                    raise TimeoutError
            return reply.status_code, _seconds_to_wait(reply.headers.get("Retry-After", "")), bytes(content)


def quoted(text: str, is_secret: bool) -> str:
    """A service's words. A secret may come back in any spelling, so no search for it would do."""
    if is_secret:
        return "(not shown, since it could repeat the token or the address)"
    return " ".join(text[:200].split())


def _connection_failure(error: BaseException) -> _Failure:
    """The libraries' own messages repeat the address, and what the service sent."""
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    if system := next((each for each in causes if isinstance(each, OSError) and each.strerror), None):
        return _Failure(f"the connection failed ({system.strerror})", may_pass=not isinstance(system, ValueError))
    if isinstance(error, TimeoutError | ReadTimeout | requests.Timeout):
        return _Failure("it timed out (timeout= allows longer)", may_pass=True)
    if isinstance(error, ValueError):
        return _Failure(f"no request could be made of its address ({type(error).__name__})", may_pass=False)
    return _Failure(f"the connection broke ({type(causes[-1]).__name__})", may_pass=True)


def _seconds_to_wait(header: str) -> float | None:
    """`Retry-After` is a number of seconds, or a date."""
    try:
        seconds = float(header)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(header).timestamp() - time.time()
        except (ValueError, OverflowError):
            return None
    return min(seconds, LONGEST_WAIT) if seconds > 0 else None


def _advice(status: int) -> str:
    if status in (401, 403):
        return " (the token comes from the environment variable that token_env= names, by default ART_OD_TOKEN)"
    return " (redirects are not followed; give the final address)" * (300 <= status < 400)
