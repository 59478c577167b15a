"""Web addresses as they may be written down: with only those parts that are known to hold no secret."""

import functools
import hashlib
import re

_HARMLESS = re.compile(r"(confidence|threshold|overlap|max_detections)=\d{0,4}(\.\d{1,6})?|format=json")
_MARK = re.compile(r"hidden-[0-9a-f]{6}")
_START = r"(https?:/+|endpoint:(?!https?:/))"  # An endpoint's may be mistyped.
_NO_OPTION = r"(?!,\s*[A-Za-z_][\w-]*\s*=)"
_IN_TEXT = re.compile(rf"{_START}((?:{_NO_OPTION}\S)+)", re.IGNORECASE)
_IN_SPEC = re.compile(rf"{_START}((?:{_NO_OPTION}.)+)", re.IGNORECASE | re.DOTALL)


def public_spec(spec: str) -> str:
    """A spec, an argument or an address, with a mark in place of all that its address may keep secret.

    The mark tells addresses apart that differ only there. The host, the path and a few numeric settings stay.
    """
    return _IN_SPEC.sub(_public, spec)


def public_text(text: str) -> str:
    """The same for each address in prose, where a space ends it."""
    return _IN_TEXT.sub(_public, text)


def is_marked(address: str) -> bool:
    """Whether something has been taken out of it."""
    return bool(_MARK.fullmatch(re.split("[?&]", address)[-1]))


def _public(match: re.Match[str]) -> str:
    address = match[2].rstrip(":;,.)'\"")  # These belong to the sentence around it.
    place, *parts = re.split("[?&#;]", address)
    login = ""
    if "@" in address.partition("/")[0]:  # A password may hold any of those characters.
        login = address.partition("/")[0].rpartition("@")[0]
        place, *parts = re.split("[?&#;]", address[len(login) + 1 :])
    shown = [part for part in parts if _HARMLESS.fullmatch(part) or _MARK.fullmatch(part)]
    hidden = [part for part in (login, *parts) if part and part not in shown]
    if not hidden:
        return match[0]
    return f"{match[1]}{place}?{'&'.join([*shown, _mark('&'.join(hidden))])}{match[2][len(address) :]}"


@functools.lru_cache(256)
def _mark(hidden: str) -> str:
    """Short, and slow to work out, so that it is of no use for guessing."""
    return "hidden-" + hashlib.pbkdf2_hmac("sha256", hidden.encode(errors="replace"), b"art-od", 100_000, 3).hex()
