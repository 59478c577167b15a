"""The errors that a user is meant to read."""

import difflib
import re
import traceback
from collections.abc import Iterable
from importlib import import_module
from types import ModuleType

FAULTS = (Exception, SystemExit)
"""What other people's code may raise without ending our work. Ctrl-C is not among them."""


class UsageError(ValueError):
    """A mistake in the input. The message is one line that names the file or option, and the cause.

    Example:
        try:
            load_dataset("no-such-folder")
        except UsageError as error:
            print(error)
    """


class WorkFailed(Exception):
    """A model or an attack raised. That fails its rows, unlike an error in reading data or writing results."""

    def __init__(self, message: str, trace: str = "", tag: object = None) -> None:
        super().__init__(message)
        self.trace, self.tag = trace, tag

    @classmethod
    def of(cls, error: BaseException, tag: object = None) -> "WorkFailed":
        trace = error.trace if isinstance(error, cls) else "".join(traceback.format_exception(error))
        return cls(one_line(error), trace, tag)


class ProtocolViolation(RuntimeError):
    """An attack broke a rule of the protocol. Its row fails, and the other rows go on."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a name that does not exist, suggesting the nearest one that does."""
    choices = sorted(known)
    if nearest := difflib.get_close_matches(name, choices, n=1, cutoff=0.5):
        return UsageError(f"unknown {kind} {name!r}; did you mean {nearest[0]!r}?")
    return UsageError(f"unknown {kind} {name!r}; choose from: {abridged(choices, 30) or '(none)'}")


def abridged(names: list[str], most: int = 8) -> str:
    """The first few names, and a count of the rest."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def printable(text: str) -> str:
    """A file name that is not UTF-8 holds characters that no file or terminal takes; they become escapes."""
    return text.encode(errors="backslashreplace").decode()


def one_line(error: BaseException) -> str:
    """An exception as one line. Ours speak for themselves; others get their type."""
    text = printable(" ".join(str(error).split()))
    if isinstance(error, SystemExit):
        return f"SystemExit: the code called sys.exit({text})"
    if isinstance(error, UsageError | ProtocolViolation | WorkFailed):
        return text
    return f"{type(error).__name__}: {text[:300]}".removesuffix(": ")


def import_extra(module: str, *, extra: str) -> ModuleType:
    """Import an optional package, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"the package {error.name!r} is not installed; in the art-od checkout run: pip install '.[{extra}]'"
        ) from error
    except ImportError as error:
        if not re.search(r"lib(GL|glib|gthread|xcb)", str(error)):
            raise
        raise UsageError(
            f"{module} needs OpenCV, which lacks a system library ({error}); "
            "on Debian run: apt install libgl1 libglib2.0-0"
        ) from error
