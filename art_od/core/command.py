"""The command line that is being run, for reports to name."""

from contextvars import ContextVar

COMMAND: ContextVar[str | None] = ContextVar("command", default=None)
"""`None` in a Python program."""
