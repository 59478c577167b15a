"""Writing files so that an interruption loses nothing."""

import os
from pathlib import Path


def write_atomically(path: Path, data: bytes) -> None:
    """Whatever happens meanwhile, `path` is whole: the old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(".partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
