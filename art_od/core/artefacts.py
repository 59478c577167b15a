"""What training leaves behind, as safetensors: loading one runs no code."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from art_od.core.errors import UsageError, one_line
from art_od.core.files import is_lfs_pointer, lfs_advice, write_atomically

FORMAT = 1
FilePath = str | os.PathLike[str]


@dataclass(frozen=True)
class Artefact:
    role: str
    """`attack`, `defence` or `detector`."""
    name: str
    tensors: Mapping[str, Tensor]
    settings: dict[str, Any] = field(default_factory=dict)

    def save(self, path: FilePath) -> None:
        tensors = {key: value.detach().cpu().contiguous().clone() for key, value in self.tensors.items()}
        marks = {"format": str(FORMAT), self.role: self.name}
        write_atomically(
            Path(path), save(tensors, {**marks, "settings": json.dumps(self.settings)} if self.settings else marks)
        )

    @classmethod
    def load(cls, path: FilePath, *names: str) -> "Artefact":
        """The file's content, which must be one of `names`."""
        if is_lfs_pointer(Path(path).expanduser()):
            raise UsageError(lfs_advice(Path(path)))
        try:
            with safe_open(Path(path).expanduser(), "pt") as file:
                marks = dict(file.metadata() or {})
                version, settings = marks.pop("format", ""), json.loads(marks.pop("settings", "{}"))
                if version.isdigit() and int(version) > FORMAT:
                    raise UsageError(f"{path}: this art-od reads format {FORMAT}, not {version}; upgrade it")
                role, name = next(iter(marks.items()), ("", "something else"))
                if version != str(FORMAT) or name not in names:
                    raise UsageError(f"{path}: expected a file that holds {' or '.join(names)}, not {name}")
                return cls(role, name, {key: file.get_tensor(key) for key in file.keys()}, settings)  # noqa: SIM118
        except (OSError, SafetensorError, json.JSONDecodeError) as error:
            raise UsageError(f"{path}: cannot read this as {' or '.join(names)}: {one_line(error)}") from error
