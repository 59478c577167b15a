"""Writing files so that an interruption loses nothing, and naming them."""

import json
import os
import re
import shutil
import tempfile
import uuid
import weakref
from pathlib import Path
from typing import Any

from art_od.core.addresses import public_spec
from art_od.core.errors import printable

PARTIAL = ".partial"
_LFS_START = b"version https://git-lfs.github.com/spec/"


def write_atomically(path: Path, data: bytes | str) -> None:
    """Whatever happens meanwhile, `path` is whole: the old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            file.write(printable(data).encode() if isinstance(data, str) else data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    write_atomically(path, json.dumps(content, indent=1, allow_nan=False))


def is_lfs_pointer(path: Path) -> bool:
    """Whether `path` is the few lines of text that Git LFS leaves in place of a file that was not fetched."""
    try:
        return path.is_file() and path.stat().st_size < 1024 and path.read_bytes().startswith(_LFS_START)
    except (OSError, ValueError):  # Any option of a spec may be tried as a path.
        return False


def lfs_advice(path: Path) -> str:
    return f"{path} is only a Git LFS pointer; run `git lfs pull`, or give actions/checkout `lfs: true`"


def slug(label: str) -> str:
    """The end of a label, as a short and safe part of a file name."""
    head, _, options = public_spec(label).partition(",")
    last = re.split(r"[/\\]", head.rstrip("/\\"))[-1]
    return re.sub(r"[^A-Za-z0-9.]+", "-", f"{last} {options}").strip("-.")[:40] or "unnamed"


class Scratch:
    """A temporary folder, which is deleted once nothing refers to this, or at the latest when Python ends."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="art-od-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)
